package server

import (
	"context"
	"fmt"
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type (
	rollbackRequest struct {
		Deleting
		Name string `path:"name"`
		Body api.RollbackRequest
	}
	historyRequest struct {
		Scope
		Paging
		Name string `path:"name"`
	}
	promoteRequest struct {
		Changing
		Body api.PromoteRequest
	}
)

func (in *rollbackRequest) named() (string, string) { return in.Tenant, in.Name }
func (in *promoteRequest) named() (string, string)  { return in.Tenant, in.Body.Ref }

func (l *Leader) addRolloutRoutes() {
	answer(l, route("GET /v1/blueprints/{name}/history", "history", "List a blueprint's last versions, oldest first"), l.history)
	answer(l, withStatus(http.StatusAccepted, route("POST /v1/blueprints/{name}/rollback", "rollback", "Roll a blueprint back to an earlier version")),
		func(ctx context.Context, in *rollbackRequest) (api.Operation, error) {
			return l.Control.Rollback(ctx, in.request(ctx), in.Name, in.Body.To)
		})
	answer(l, withStatus(http.StatusAccepted, route("POST /v1/promote", "promote", "Promote canaries, so that their rollouts go on")),
		func(ctx context.Context, in *promoteRequest) (api.Operation, error) {
			return l.Control.Promote(ctx, in.request(ctx), in.Body.Ref)
		})
}

func (l *Leader) history(ctx context.Context, in *historyRequest) (api.Page[api.Revision], error) {
	versions, err := l.Control.History(ctx, in.Tenant, in.Name)
	if err != nil {
		return api.Page[api.Revision]{}, err
	}
	return page(in.Paging, versions, func(r *api.Revision) string { return fmt.Sprintf("%012d", r.Version) }, func(r *api.Revision) api.Revision { return *r })
}

// departedCulprit returns what is known of an instance that has made an operation fail and is gone, or nil.
func departedCulprit(v *store.View, id string) *state.Instance {
	for _, operation := range state.Operations.All(v) {
		if operation.Culprit == id && operation.CulpritNode != "" {
			return &state.Instance{Assignment: link.Assignment{ID: id, Workload: link.Workload{Tenant: operation.Owner()}}, Node: operation.CulpritNode}
		}
	}
	return nil
}
