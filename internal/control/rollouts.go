package control

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A tally is how far a service's rollout has come.
type tally struct {
	// steady counts the indexes whose holder is an old instance, or a new one that has proved itself.
	steady int
	// next is the old instance whose turn it is.
	next *state.Instance
	// understudies holds, by index, the old instances that serve until their successors have proved themselves.
	understudies map[int]*state.Instance
	// surging counts those, and the ones that are stopping.
	surging int
}

func tallyOf(instances []*state.Instance) tally {
	t := tally{understudies: map[int]*state.Instance{}}
	for _, instance := range instances {
		if instance.Surged && !instance.Lost {
			if t.surging++; !instance.Stop {
				t.understudies[instance.Index] = instance
			}
		}
	}
	return t
}

func rolloutOf(blueprint *state.Blueprint, name string) state.Rollout {
	spec, isService := blueprint.Spec.Services[name]
	if !isService {
		return state.Rollout{}
	}
	rollout := state.Rollout{Surge: spec.MaxSurge(), Unavailable: spec.Rollout.Unavailable, MinHealthy: spec.Rollout.MinHealthy, Canary: spec.Rollout.Canary}
	if blueprint.Promoted[name] == blueprint.Templates[name] {
		rollout.Canary = 0
	}
	return rollout
}

// atCanary reports whether a rollout has replaced all that it may before a promotion, and has more to replace.
func atCanary(v *store.View, service *state.Service) bool {
	if service.Rollout.Canary == 0 {
		return false
	}
	old := 0
	for _, instance := range state.InstancesByWorkload.Find(v, service.Key()) {
		if !instance.Leaving && !instance.Stop && service.Keeps(instance) && instance.Template != service.Template {
			old++
		}
	}
	return old > 0 && service.Count-old >= service.Rollout.Canary
}

// roll begins to replace one instance, if the bounds allow it. That wakes the service again, for the next.
func (p *pass) roll() {
	v, service, next := p.tx.View, &p.service, p.next
	if next == nil || p.waiting != "" || next.Status.Next != (link.Prefetched{Prefetch: next.Next}) || p.tx.Full() {
		return
	}
	replaces := next.Template != service.Template
	if replaces && atCanary(v, service) && !mustMove(v, next) {
		return
	}
	down := service.Count - p.steady
	for index := range p.understudies {
		holder := p.holders[index]
		if holder != nil && holder.Node == "" {
			return // its room is not counted yet
		}
		if holder == nil || !current(holder, service) || !proven(holder, service) {
			down--
		}
	}
	bound, surge := service.Rollout.Unavailable, service.Rollout.Surge
	unavailable := *cmp.Or(bound, new(0))
	if surge == 0 || !replaces || !maySurge(v, next) {
		unavailable = max(unavailable, 1)
	} else if p.surging < surge && down <= unavailable {
		misfit := p.c.surgeMisfit(v, next, service)
		if misfit == "" {
			leaving := *next
			leaving.Leaving, leaving.Surged = true, true
			state.Instances.Put(p.tx, leaving)
			state.Instances.Put(p.tx, pending(successor(v, service, next.Index, next), service, p.blueprint, ""))
			return
		}
		if p.surging == 0 && bound == nil {
			unavailable = 1
		} else if p.surging == 0 && unavailable == 0 {
			p.blocked = misfit
		}
	}
	if down >= unavailable {
		return
	}
	if why := p.c.replacementMisfit(v, next, service); why != "" {
		p.blocked = why
	} else {
		p.renew(next)
	}
}

// maySurge goes by what the old instance is, since its service speaks only for the new.
func maySurge(v *store.View, old *state.Instance) bool {
	return old.Served && !old.Precious && !isExclusive(v, old) && !old.Status.State.Finished() && !state.Templates.Get(v, old.Template).Spec.HostNetwork
}

// surgeBlock says why a rollout that may only surge cannot, or "". The record may be older than the service's version, so the scheduler is asked.
func (c *Controller) surgeBlock(v *store.View, old *state.Instance, service *state.Service) string {
	if bound := service.Rollout.Unavailable; service.Blocked == "" || bound == nil || *bound > 0 || old.Template == service.Template {
		return ""
	}
	return c.surgeMisfit(v, old, service)
}

// surgeMisfit says why a successor has no room beside an instance, or "". Nothing is evicted for so short a need.
func (c *Controller) surgeMisfit(v *store.View, old *state.Instance, service *state.Service) (misfit string) {
	leaving, b := *old, berthFor(v, old)
	if leaving.Leaving = true; len(old.Volumes) > 0 {
		b.node = old.Node
	}
	c.scheduling(v, func(m *mirror) {
		m.put(v, &leaving)
		m.Try(now(), func(trial *schedule.Trial) {
			_, misfit = trial.PlaceInFreeRoom(b.anchor(nextRequest(v, service, old.Pinned)))
		})
		m.put(v, old)
	})
	if misfit != "" {
		return old.Name() + " stays as it is, because a successor has no room beside it, and none may be unavailable: " + misfit
	}
	return ""
}

// skipCanaries lets a change that is no version, and so cannot be rolled back, go through. A canary that waits goes on waiting.
func skipCanaries(v *store.View, next *state.Blueprint) {
	next.Promoted = cloned(next.Promoted)
	for _, service := range state.ServicesByBlueprint.Find(v, next.Key()) {
		if name := service.Workload.Workload; !atCanary(v, service) {
			next.Promoted[name] = next.Templates[name]
		}
	}
}

// portWarnings names the services whose old instances would be sent traffic on a port that only the new version may listen on.
func portWarnings(old, next api.Blueprint) (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(next.Services)) {
		was, is := old.Services[name], next.Services[name]
		if slices.ContainsFunc(was.Publish, func(p api.Publish) bool {
			return slices.ContainsFunc(is.Publish, func(q api.Publish) bool { return p.Overlaps(q) && p.To != q.To })
		}) || slices.ContainsFunc(was.Routes, func(r api.Route) bool {
			return slices.ContainsFunc(is.Routes, func(s api.Route) bool { return r.Host == s.Host && r.Path == s.Path && r.Port != s.Port })
		}) {
			warnings = append(warnings, name+" gets its traffic on another port at once, in its old instances too; to drop none, first ship a version that listens on both")
		}
	}
	return warnings
}

// Promote has the rollouts of a blueprint, or of one service, go on past their canaries.
func (c *Controller) Promote(ctx context.Context, request Request, ref string) (api.Operation, error) {
	return c.start(ctx, request, api.OperationPromote, state.Hash(ref), func(tx *store.Tx, operation *state.Operation) error {
		target, blueprint, err := resolve(tx.View, operation, ref)
		if err != nil {
			return err
		}
		waiting := slices.DeleteFunc(state.ServicesByBlueprint.Find(tx.View, blueprint.Key()), func(s *state.Service) bool {
			return cmp.Or(operation.Workload, s.Workload.Workload) != s.Workload.Workload || !atCanary(tx.View, s)
		})
		if len(waiting) == 0 {
			return api.Problemf(http.StatusConflict, "no rollout of %s is waiting at its canary; `hostler why %[1]s` says where it stands", target.Name())
		}
		blueprint.Promoted = cloned(blueprint.Promoted)
		for _, service := range waiting {
			blueprint.Promoted[service.Workload.Workload] = service.Template
		}
		// It waits for all, since other services may have been waiting for this one.
		operation.Workload = ""
		c.supersede(tx, operation)
		operation.Version = reopenRevision(tx, blueprint.Key())
		putBlueprint(tx, blueprint)
		return nil
	})
}
