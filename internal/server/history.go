package server

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// About is the parameters that pick events.
type About struct {
	Scope
	Ref string `query:"ref" doc:"Only those about a blueprint, a service or an instance, which may be gone by now."`
}

type (
	eventsRequest struct {
		About
		Paging
	}
	followEventsRequest struct {
		About
		After  uint64 `query:"after" doc:"Start after the event with this sequence number. Default: with the oldest that is kept."`
		Resume uint64 `header:"Last-Event-ID"`
	}
)

func (l *Leader) addHistoryRoutes() {
	answer(l, route("GET /v1/events", "list-events", "List events, oldest first"), l.listEvents)
	stream(l, streaming[api.Event](l, eventStreamType, route("GET /v1/events/stream", "follow-events", "Stream events as they happen")), l.followEvents)
	answer(l, route("GET /v1/operations", "list-operations", "List operations, oldest first"),
		func(ctx context.Context, in *operationsRequest) (api.Page[api.Operation], error) {
			caller, covers := callerOf(ctx), in.covers(ctx)
			return read(l, func(v *store.View) (api.Page[api.Operation], error) {
				operations := slices.DeleteFunc(state.Operations.All(v), func(o *state.Operation) bool {
					return !covers(cmp.Or(o.Holder, o.Tenant)) || !caller.Has(api.RoleViewer, o.Owner())
				})
				return page(in.Paging, in.pick(operations), (*state.Operation).Key, func(o *state.Operation) api.Operation { return o.Operation })
			})
		})
	answer(l, route("GET /v1/operations/{id}", "get-operation", "An operation"), func(_ context.Context, in *ByID) (api.Operation, error) {
		operation, err := l.findOperation(in.ID)
		if err != nil {
			return api.Operation{}, err
		}
		return operation.Operation, nil
	})
	stream(l, streaming[api.Operation](l, eventStreamType, route("GET /v1/operations/{id}/stream", "follow-operation", "Stream an operation each time it changes, until it ends")), l.followOperation)
}

// concerns goes by names, so that it works for objects that are gone.
func (a About) concerns(event *state.Event) bool {
	ref, isNamed := strings.CutPrefix(a.Ref, event.Tenant+":")
	if !isNamed && event.Tenant != "" && event.Tenant != a.Tenant {
		return false
	}
	workload, _, _ := api.SplitInstanceName(event.Object)
	return ref == "" || ref == event.Object || ref == event.Instance || strings.HasPrefix(event.Object, ref+"/") ||
		event.Instance != "" && ref == workload
}

func eventsAbout(v *store.View, about About) []*state.Event {
	return slices.DeleteFunc(state.Events.All(v), func(event *state.Event) bool { return !about.concerns(event) })
}

func (l *Leader) listEvents(ctx context.Context, in *eventsRequest) (api.Page[api.Event], error) {
	caller := callerOf(ctx)
	return read(l, func(v *store.View) (api.Page[api.Event], error) {
		events := slices.DeleteFunc(eventsAbout(v, in.About), func(event *state.Event) bool { return !caller.Has(api.RoleViewer, event.Tenant) })
		if len(events) == 0 && in.Ref != "" && (!strings.HasPrefix(in.Ref, "node:") || !caller.IsAdmin()) {
			_, err := decideRef(v, caller, api.RoleViewer, in.Tenant, in.Ref)
			if err == nil {
				_, err = state.Resolve(v, in.Tenant, in.Ref)
			}
			if err != nil {
				return api.Page[api.Event]{}, err
			}
		}
		return page(in.Paging, events, (*state.Event).Key, func(event *state.Event) api.Event { return event.Event })
	})
}

// eventsAfter returns the events that follow a sequence number.
func eventsAfter(v *store.View, sequence uint64) (events []*state.Event) {
	if state.Events.Get(v, state.EventKey(sequence)) == nil { // pruned, so the next may be too
		return slices.DeleteFunc(state.Events.All(v), func(event *state.Event) bool { return event.Sequence <= sequence })
	}
	for {
		sequence++
		event := state.Events.Get(v, state.EventKey(sequence))
		if event == nil {
			return events
		}
		events = append(events, event)
	}
}

func (l *Leader) followEvents(ctx context.Context, in *followEventsRequest) (http.HandlerFunc, error) {
	return func(w http.ResponseWriter, _ *http.Request) {
		events, last := openEventStream[api.Event](w), max(in.After, in.Resume)
		_ = l.Store.Changed.Until(ctx, func() bool {
			var news []*state.Event
			l.Store.Read(func(v *store.View) { news = eventsAfter(v, last) })
			for _, event := range news {
				if last = event.Sequence; in.concerns(event) && callerOf(ctx).Has(api.RoleViewer, event.Tenant) {
					events.send(strconv.FormatUint(last, 10), event.Event)
				}
			}
			return false
		})
	}, nil
}

func (l *Leader) findOperation(id string) (*state.Operation, error) {
	return read(l, func(v *store.View) (*state.Operation, error) {
		if operation := state.Operations.Get(v, id); operation != nil {
			return operation, nil
		}
		return nil, noOperation(id)
	})
}

func noOperation(id string) error {
	return api.Problemf(http.StatusNotFound, "there is no operation %.80q; `hostler operation ls` lists those that are kept", id)
}

func (l *Leader) followOperation(ctx context.Context, in *ByID) (http.HandlerFunc, error) {
	_, err := l.findOperation(in.ID)
	return func(w http.ResponseWriter, _ *http.Request) {
		events := openEventStream[api.Operation](w)
		var sent *state.Operation
		_ = l.Store.Changed.Until(ctx, func() bool {
			operation, err := l.findOperation(in.ID)
			if err == nil && operation != sent { // a changed row is a new one
				sent = operation
				events.send("", operation.Operation)
			}
			return err != nil || operation.State != api.OperationRunning
		})
	}, err
}
