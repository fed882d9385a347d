package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A Request is what all changes have in common.
type Request struct {
	Tenant string
	// By is the caller's name. ForTenant says that it may use what other callers have leased.
	By        string
	ForTenant bool
	// IdempotencyKey, if set, makes a retry return the first attempt's operation.
	IdempotencyKey string
	// Timeout is how long the operation may take. Zero is the default.
	Timeout api.Duration
	// DeleteDisks lets it remove VMs that are not disposable, and Cold has a drain move none while it runs.
	DeleteDisks, Cold bool
	// DeleteVolumes has a destroy take the blueprint's volumes along.
	DeleteVolumes bool
}

func newOperation(request Request, kind api.OperationKind) state.Operation {
	started := now()
	if request.IdempotencyKey != "" { // one tenant's keys say nothing of another's
		request.IdempotencyKey = request.Tenant + " " + request.IdempotencyKey
	}
	return state.Operation{IdempotencyKey: request.IdempotencyKey, Operation: api.Operation{
		ID: fmt.Sprintf("op-%011x%s", started.UnixMilli(), randomHex(5)), Kind: kind, Tenant: request.Tenant, By: request.By, State: api.OperationRunning,
		Started: started, Deadline: started.Add(cmp.Or(request.Timeout, api.DefaultOperationTimeout).Std()),
	}}
}

// start records a change and its operation in one transaction. The hash
// identifies the request's content, and change fills in the operation's subject.
func (c *Controller) start(ctx context.Context, request Request, kind api.OperationKind, hash string,
	change func(*store.Tx, *state.Operation) error,
) (api.Operation, error) {
	operation := newOperation(request, kind)
	if request.IdempotencyKey != "" {
		operation.RequestHash = string(kind) + ":" + hash
	}
	err := c.store.Update(ctx, func(tx *store.Tx) error {
		if earlier := state.OperationsByIdempotencyKey.Find(tx.View, operation.IdempotencyKey); len(earlier) > 0 {
			if earlier[0].RequestHash != operation.RequestHash {
				return api.Problemf(http.StatusUnprocessableEntity,
					"the Idempotency-Key was used for another request, which started %s; use a new key for each change", earlier[0].ID)
			}
			operation = *earlier[0]
			return nil
		}
		if err := change(tx, &operation); err != nil {
			return err
		}
		state.Operations.Put(tx, operation)
		return nil
	})
	return operation.Operation, err
}

// putBlueprint stores a changed record, which wakes its expansion.
func putBlueprint(tx *store.Tx, blueprint state.Blueprint) {
	blueprint.Serial++
	state.Blueprints.Put(tx, blueprint)
}

// supersede ends the operations that wait for a version of the blueprint that is no longer wanted.
func (c *Controller) supersede(tx *store.Tx, by *state.Operation) {
	for _, operation := range state.OperationsRunning.Find(tx.View, by.Subject()) {
		// A new count overrules only an earlier one of the same service.
		if !tx.HalfFull() && !isOnVM(operation) && (by.Kind != api.OperationScale || operation.Kind == by.Kind && operation.Target == by.Target) {
			c.endOperation(tx, *operation, api.OperationSuperseded, fmt.Sprintf("a newer %s (%s) has taken over", by.Kind, by.ID))
		}
	}
}

// resolve finds a request's target and its blueprint, and makes them the operation's subject.
func resolve(v *store.View, operation *state.Operation, ref string) (state.Target, state.Blueprint, error) {
	target, err := state.Resolve(v, operation.Tenant, ref)
	if err != nil {
		return target, state.Blueprint{}, err
	}
	if target.Lease != nil || target.Instance != nil && target.Instance.Pooled {
		return target, state.Blueprint{}, api.Problemf(http.StatusUnprocessableEntity, "%s belongs to the pool %s; name that, or end a lease with `hostler release`", target.Name(), target.Workload.Name())
	}
	operation.Tenant, operation.Blueprint, operation.Workload = target.Tenant, target.Blueprint, target.Workload.Workload
	operation.Target = target.Name()
	blueprint := state.Blueprints.Get(v, target.BlueprintKey())
	if ahead := state.Ahead(v, target.Instances(v)); len(ahead) > 0 && (blueprint == nil || operation.Kind == api.OperationScale || operation.Kind == api.OperationRestart) {
		return target, state.Blueprint{}, api.Problemf(http.StatusConflict, "%s %s", ahead[0].Name(), isAhead)
	}
	if blueprint == nil {
		return target, state.Blueprint{}, api.Problemf(http.StatusConflict, "%s belongs to a `hostler run`; end that command to remove it", target.Name())
	}
	_, declared := blueprint.Spec.Workload(operation.Workload)
	if operation.Kind != api.OperationDestroy && (blueprint.Deleting || operation.Workload != "" && !declared) {
		return target, *blueprint, api.Problemf(http.StatusConflict, "%s is being removed; apply its blueprint to bring it back", target.Name())
	}
	return target, *blueprint, nil
}

// Destroy stops and removes all that a blueprint holds.
func (c *Controller) Destroy(ctx context.Context, request Request, name string) (api.Operation, error) {
	return c.start(ctx, request, api.OperationDestroy, state.Hash(name), func(tx *store.Tx, operation *state.Operation) error {
		recall(tx, request, name)
		_, blueprint, err := resolve(tx.View, operation, name)
		if err != nil {
			return err
		}
		if operation.Workload != "" {
			return api.Problemf(http.StatusUnprocessableEntity, "%s is not a blueprint; to remove one service, delete it from the file and apply that", name)
		}
		operation.Changes = diff(&blueprint, &state.Blueprint{})
		operation.Warnings = append(Declared(tx.View).ReviewRemoval(blueprint.Spec), leaseWarnings(tx.View, &blueprint, api.Blueprint{})...)
		if overtake(tx, &blueprint) || !blueprint.Deleting {
			blueprint.Deleting = true
			if err := guardDisks(tx.View, request, blueprint); err != nil {
				return err
			}
			c.supersede(tx, operation)
			putBlueprint(tx, blueprint)
		}
		settleVolumes(tx, request, operation)
		return nil
	})
}

// Scale sets a service's count, until its blueprint is applied again.
func (c *Controller) Scale(ctx context.Context, request Request, scale api.ScaleRequest) (api.Operation, error) {
	return c.start(ctx, request, api.OperationScale, state.Hash(scale), func(tx *store.Tx, operation *state.Operation) error {
		target, old, err := resolve(tx.View, operation, scale.Ref)
		if err != nil {
			return err
		}
		if _, builds := old.Spec.BuiltBy(operation.Workload); operation.Workload == "" || target.Instance != nil || builds {
			return api.Problemf(http.StatusUnprocessableEntity, "%s is not a service or a job; name one, like %s/%s",
				scale.Ref, target.Blueprint, cmp.Or(operation.Workload, append(slices.Sorted(maps.Keys(old.Spec.Workloads())), "web")[0]))
		}
		if old.Spec.Services[operation.Workload].IsPerNode() {
			return api.Problemf(http.StatusUnprocessableEntity, "%s runs on every node that suits it; give it a count in its blueprint first", target.Name())
		}
		if old.Spec.Services[operation.Workload].Autoscale != nil {
			return api.Problemf(http.StatusUnprocessableEntity, `%s scales by itself; change its "autoscale"`, target.Name())
		}
		next := old
		next.Spec = old.Spec.WithCount(operation.Workload, scale.Count)
		if faults := append(next.Spec.Validate(), networkFaults(tx.View, next.Spec, api.SightOf(next.Spec.Tenant))...); len(faults) > 0 {
			return api.Problemf(http.StatusUnprocessableEntity, "%s", faults[0].Message)
		}
		if err := guardDisks(tx.View, request, next); err != nil {
			return err
		}
		if _, err := c.impossible(tx.View, next); err != nil {
			return err
		}
		if operation.Changes = diff(&old, &next); len(operation.Changes) > 0 {
			c.supersede(tx, operation)
			next.Version, next.Updated = next.Version+1, now()
			putBlueprint(tx, next)
			rescaleRevision(tx, next.Key(), operation.Workload, scale.Count)
		}
		return nil
	})
}

// Restart restarts instances in place: they keep their ID, address, log and files. A job that is named runs again.
func (c *Controller) Restart(ctx context.Context, request Request, ref string) (api.Operation, error) {
	return c.start(ctx, request, api.OperationRestart, state.Hash(ref), func(tx *store.Tx, operation *state.Operation) error {
		target, blueprint, err := resolve(tx.View, operation, ref)
		if err != nil {
			return err
		}
		if target.Instance != nil && target.Instance.Job {
			return api.Problemf(http.StatusUnprocessableEntity, "%s belongs to a job; `hostler restart %s` runs all of that again, and an apply the indexes that have failed", target.Name(), target.Workload.Name())
		}
		if target.Instance != nil && target.Instance.Migration.ID != "" {
			return api.Problemf(http.StatusConflict, "%s is on its way to %s; try again afterwards", target.Name(), target.Instance.Migration.To)
		}
		if target.Instance != nil {
			restart(tx, target.Instance, target.Instance.Epoch, blueprint.Attempt)
			operation.Instance = target.Instance.ID
			return nil
		}
		epochs := map[string]int{}
		for name, workload := range blueprint.Spec.Workloads() {
			if epochs[name] = blueprint.Epochs[name]; operation.Workload == name || operation.Workload == "" && workload.Batch == nil {
				epochs[name]++
			}
		}
		blueprint.Epochs = epochs
		putBlueprint(tx, blueprint)
		return nil
	})
}
