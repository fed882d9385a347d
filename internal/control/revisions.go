package control

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// keptRevisions is how many a blueprint keeps, besides its last good one.
const keptRevisions = 10

// addRevision records a blueprint's next version. It is called before that is stored.
func (c *Controller) addRevision(tx *store.Tx, next state.Blueprint, changes []api.Change, restores int) {
	history := state.History(tx.View, next.Key())
	// One that has failed may have recovered since, and is then what there is to go back to.
	if len(history) > 0 && history[0].Outcome != api.OutcomeGood && restores == 0 && c.runsWell(tx.View, next.Spec) {
		history[0] = judge(tx, history[0], api.OutcomeGood, "")
	}
	good := slices.IndexFunc(history, func(r *state.Revision) bool { return r.Outcome == api.OutcomeGood })
	for at, old := range history {
		if at >= keptRevisions-1 && at != good {
			state.Revisions.Delete(tx, old.Key())
		} else if old.Outcome == api.OutcomeRolling || old.Outcome == api.OutcomeCanary {
			judge(tx, old, api.OutcomeSuperseded, "")
		}
	}
	own := cloned(next.Secrets)
	maps.DeleteFunc(own, func(_ string, secret state.Secret) bool { return secret.Blueprint == "" })
	state.Revisions.Put(tx, state.Revision{
		Revision: api.Revision{Version: next.Version, Time: next.Updated, Outcome: api.OutcomeRolling, Restores: restores, Changes: changes}, Spec: next.Spec, Images: next.Images, Secrets: own,
	})
}

// runsWell reports whether an operation on the stored blueprint of a spec's name would succeed now.
func (c *Controller) runsWell(v *store.View, spec api.Blueprint) bool {
	p := c.assess(v, &state.Operation{Operation: api.Operation{Tenant: spec.Tenant, Blueprint: spec.Name}})
	return p.waiting.cause+p.failure.cause == "" && len(p.canaries) == 0
}

// History returns a blueprint's versions, oldest first. The last is shown as good if it has recovered from a failure, as the next change would record it.
func (c *Controller) History(ctx context.Context, tenant, name string) (versions []*api.Revision, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error { // it writes nothing, but only a transaction may ask the scheduler
		blueprint, err := state.FindBlueprint(tx.View, tenant, name)
		if err != nil {
			return err
		}
		for at, stored := range slices.Backward(state.History(tx.View, blueprint.Key())) {
			version := stored.Revision
			if at == 0 && version.Outcome == api.OutcomeFailed && c.runsWell(tx.View, blueprint.Spec) {
				version.Outcome, version.Error = api.OutcomeGood, ""
			}
			versions = append(versions, &version)
		}
		return nil
	})
	return versions, err
}

// rescaleRevision keeps a failed rollout from taking back a count that was set before it.
func rescaleRevision(tx *store.Tx, blueprint, workload string, count int) {
	if history := state.History(tx.View, blueprint); len(history) > 0 {
		scaled := *history[0]
		scaled.Spec = scaled.Spec.WithCount(workload, count)
		state.Revisions.Put(tx, scaled)
	}
}

func judge(tx *store.Tx, revision *state.Revision, outcome api.Outcome, cause string) *state.Revision {
	judged := *revision
	judged.Outcome, judged.Error = outcome, cause
	state.Revisions.Put(tx, judged)
	return &judged
}

// reopenRevision returns the latest version, for an operation that is to judge it, or 0 if that has been found good.
func reopenRevision(tx *store.Tx, blueprint string) int {
	history := state.History(tx.View, blueprint)
	if len(history) == 0 || history[0].Outcome == api.OutcomeGood {
		return 0
	}
	return judge(tx, history[0], api.OutcomeRolling, "").Version
}

// conclude ends an operation, with a cause if it has failed. It judges the version that the operation has rolled out, and goes back from a bad one.
func (c *Controller) conclude(tx *store.Tx, operation state.Operation, p progress, cause string) {
	end, outcome := api.OperationFailed, api.OutcomeFailed
	if cause == "" {
		end, outcome = api.OperationSucceeded, api.OutcomeGood
	}
	if cause == "" && len(p.canaries) > 0 {
		operation.Canaries, outcome = p.canaries, api.OutcomeCanary
	}
	if culprit := state.Instances.Get(tx.View, operation.Culprit); culprit != nil {
		operation.CulpritNode = culprit.Node
	}
	if history := state.History(tx.View, operation.Subject()); len(history) > 0 && history[0].Version == operation.Version {
		judge(tx, history[0], outcome, cause)
		if target := lastGood(history); cause != "" && target != nil && history[0].Restores == 0 && operation.Kind != api.OperationRollback && c.hasBadRollout(tx.View, &operation, target, p) {
			back := newOperation(Request{Tenant: operation.Tenant}, api.OperationRollback)
			// It must not be among those that the rollback supersedes.
			operation.State = end
			state.Operations.Put(tx, operation)
			if err := c.restore(tx, Request{}, &back, target); err != nil {
				cause += fmt.Sprintf("; it cannot go back to version %d: %v", target.Version, err)
			} else {
				operation.Rollback = back.ID
				state.Operations.Put(tx, back)
			}
		}
	}
	c.endOperation(tx, operation, end, cause)
}

// lastGood returns the version to go back to, or nil. One rollback after another goes further back.
func lastGood(history []*state.Revision) *state.Revision {
	for _, revision := range history {
		if revision.Outcome == api.OutcomeGood && revision.Origin() < history[0].Origin() {
			return revision
		}
	}
	return nil
}

// hasBadRollout reports whether a service that differs from a good version is why an operation has failed. One that is merely slow is not.
func (c *Controller) hasBadRollout(v *store.View, operation *state.Operation, good *state.Revision, p progress) bool {
	blueprint, halfway := state.Blueprints.Get(v, operation.Subject()), operation.Started.Add(now().Sub(operation.Started)/2)
	if blueprint == nil || blueprint.Deleting || wasOvertaken(v, blueprint, good) {
		return false
	}
	for name, spec := range blueprint.Spec.Services {
		if spec.KeepsDisks() && good.Spec.Services[name].Disposable {
			return false // only its user may give up disks
		}
	}
	changes := diff(new(proposalOf(good).recordOver(v)), blueprint)
	// A service that is renamed has no old instances left to serve.
	renames := slices.ContainsFunc(changes, func(c api.Change) bool { return c.Action == api.ActionDelete })
	for _, change := range changes {
		spec, isService := blueprint.Spec.Services[change.Workload]
		service := state.Services.Get(v, blueprint.Workload(change.Workload).WorkloadKey())
		if !isService || service == nil || !spec.Rollout.RollsBack() || change.Action == api.ActionUpdate || change.Action == api.ActionCreate && !renames {
			continue
		}
		s := c.assessService(v, service, blueprint, "")
		// A VM that has no room stays as it is, and its user may want to migrate it.
		if s.failure.cause != "" || s.noRoom.cause != "" && !spec.KeepsDisks() || s.held.cause != "" && p.failure.cause != "" {
			return true
		}
		if p.failure.cause == "" && slices.ContainsFunc(state.InstancesByWorkload.Find(v, service.Key()), func(i *state.Instance) bool {
			return current(i, service) && !i.Held && !i.Stop && !i.Settled() && i.Created.Before(halfway)
		}) {
			return true
		}
	}
	return false
}

// Rollback makes an earlier version the blueprint's next: the given one, or with 0 the last good one.
func (c *Controller) Rollback(ctx context.Context, request Request, name string, to int) (api.Operation, error) {
	return c.start(ctx, request, api.OperationRollback, fmt.Sprint(name, "@", to), func(tx *store.Tx, operation *state.Operation) error {
		if _, _, err := resolve(tx.View, operation, name); err != nil {
			return err
		}
		if operation.Workload != "" {
			return api.Problemf(http.StatusUnprocessableEntity, "a blueprint goes back as a whole; name %s", operation.Blueprint)
		}
		history := state.History(tx.View, operation.Subject())
		target := lastGood(history)
		if at := slices.IndexFunc(history, func(r *state.Revision) bool { return r.Version == to }); at >= 0 {
			target = history[at]
		} else if to != 0 {
			return api.Problemf(http.StatusNotFound, "%s has no version %d; `hostler history %[1]s` lists those that it has", name, to)
		} else if target == nil {
			return api.Problemf(http.StatusConflict, "%s has no earlier version that was good; `hostler history %[1]s` lists those that --to can name", name)
		}
		return c.restore(tx, request, operation, target)
	})
}

// proposalOf does not have the jobs of a good version run again, for an old migration must not meet a new schema.
func proposalOf(r *state.Revision) Proposal {
	return Proposal{Spec: r.Spec, Pinned: r.Images, Secrets: r.Secrets, Restores: r.Origin(), Done: r.Outcome == api.OutcomeGood}
}

func (c *Controller) restore(tx *store.Tx, request Request, operation *state.Operation, target *state.Revision) error {
	operation.Restores = target.Origin()
	return c.adopt(tx, request, operation, proposalOf(target))
}
