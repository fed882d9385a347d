package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// PlanRebalance returns the moves that Rebalance would make. The tables are held only while they are copied.
func PlanRebalance(s *store.Store, tenant string, request api.RebalanceRequest) (plan api.RebalancePlan, err error) {
	request = request.WithDefaults()
	if err := request.Check(); err != nil {
		return plan, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	var scratch *mirror
	var ask schedule.Clearance
	s.Read(func(v *store.View) {
		if ask, plan.Warnings, err = clearanceFor(v, tenant, request); err == nil {
			scratch = newMirror(v)
		}
	})
	if err != nil {
		return plan, err
	}
	var proposal schedule.Proposal
	if request.Free == "" && !request.FreeAny {
		proposal = scratch.Rebalance(now(), ask.Movable, ask.Most)
	} else {
		var obstacle string
		if proposal, obstacle = scratch.Free(now(), ask); obstacle != "" {
			return plan, api.Problemf(http.StatusConflict, "%s; nothing is moved, since a node is freed wholly or not at all", obstacle)
		}
		plan.Warnings = nil // those services are on other nodes
	}
	plan.Moves, plan.Frees, plan.Warnings = []api.Move{}, proposal.Frees, append(plan.Warnings, proposal.Unmended...)
	for _, m := range proposal.Moves {
		plan.Moves = append(plan.Moves, api.Move{Tenant: m.Task.Request.Tenant, Instance: m.Task.Name, From: m.Task.Node, To: m.To, Reason: m.Reason, InTurn: m.InTurn})
	}
	const mostWarnings = 20
	if surplus := len(plan.Warnings) - mostWarnings; surplus > 0 {
		plan.Warnings = append(plan.Warnings[:mostWarnings], fmt.Sprintf("and %d more like these; name a blueprint to see its own", surplus))
	}
	if proposal.More {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("more moves are needed than the limit of %d; rebalance again after these", ask.Most))
	}
	return plan, nil
}

// clearanceFor sorts the instances that a request is about by whether they can move, and warns of the services that are left out.
func clearanceFor(v *store.View, tenant string, request api.RebalanceRequest) (ask schedule.Clearance, warnings []string, err error) {
	ask = schedule.Clearance{Node: request.Free, Stuck: map[string]string{}, Most: request.MaxMoves}
	instances, err := instancesFor(v, tenant, request)
	unrest := map[string]string{}
	for _, instance := range instances {
		if !instance.HoldsRoom() || instance.Stop || instance.Pinned != "" || instance.Status.State.Finished() && !instance.Precious || instance.IsIdle() {
			continue
		}
		key := instance.WorkloadKey()
		service := state.Services.Get(v, key)
		if instance.Job || instance.Pooled || service == nil {
			ask.Stuck[instance.ID] = "is a job, a run or leased, and those never move"
			continue
		}
		if _, known := unrest[key]; !known {
			if unrest[key] = unrestOf(v, service); unrest[key] != "" {
				warnings = append(warnings, service.Name()+" is left as it is, because "+unrest[key])
			}
		}
		if why := immobility(v, instance, unrest[key]); why != "" {
			ask.Stuck[instance.ID] = why
		} else {
			ask.Movable = append(ask.Movable, instance.ID)
		}
	}
	slices.Sort(warnings)
	return ask, warnings, err
}

func instancesFor(v *store.View, tenant string, request api.RebalanceRequest) ([]*state.Instance, error) {
	switch {
	case request.Free != "":
		_, err := state.FindNode(v, request.Free)
		return state.InstancesByNode.Find(v, request.Free), err
	case request.Ref == "":
		return state.Instances.All(v), nil
	}
	target, err := state.Resolve(v, tenant, request.Ref)
	if err != nil {
		return nil, err
	}
	if target.Instance != nil {
		return nil, api.Problemf(http.StatusUnprocessableEntity, "%s is one instance; name a blueprint or a service, like %s", target.Name(), target.Workload.Name())
	}
	if service := state.Services.Get(v, target.WorkloadKey()); service != nil && (service.Batch != nil || service.Stock != nil || service.PerNode) {
		return nil, api.Problemf(http.StatusUnprocessableEntity, "%s is a job or a pool, or runs per node, and those never move; name another service, or the blueprint", target.Name())
	}
	return target.Instances(v), nil
}

// unrestOf says why none of a service's instances should move now, or "".
func unrestOf(v *store.View, service *state.Service) string {
	exclusive := state.Templates.Get(v, service.Template).Spec.Exclusive
	for _, instance := range state.ByName(state.InstancesByWorkload.Find(v, service.Key())) {
		switch {
		case instance.Lost:
		case service.Deleting || instance.Leaving || instance.Stop || !current(instance, service) || !service.Keeps(instance):
			return instance.Name() + " is being replaced or removed"
		case exclusive && !instance.Status.State.Finished() && (!instance.Ready() || onSilentNode(v, instance)):
			return instance.Name() + " does not serve, and an exclusive instance stops before it moves"
		}
	}
	return ""
}

// immobility says why a service's instance cannot move now, or "".
func immobility(v *store.View, instance *state.Instance, unrest string) string {
	switch node := state.Nodes.Get(v, instance.Node); {
	case node == nil || !node.Linked:
		return "is on a silent node"
	case unrest != "":
		return "has to wait, because " + unrest
	case node.Draining:
		return "is on a node that is being drained"
	case instance.Precious || instance.Migration.ID != "":
		return "is a VM with disks to keep, which `hostler vm migrate` moves"
	case len(instance.Volumes) > 0:
		return staysFor(v, instance)
	case !instance.Ready():
		return "is not ready"
	}
	return ""
}

// Rebalance plans, and starts the moves. A node that is to be freed is frozen, or it would fill up again.
func (c *Controller) Rebalance(ctx context.Context, request Request, rebalance api.RebalanceRequest) (api.Operation, error) {
	// A retry must find its first attempt, even if there is no plan by now.
	plan, unplanned := PlanRebalance(c.store, request.Tenant, rebalance)
	return c.start(ctx, request, api.OperationRebalance, state.Hash(rebalance), func(tx *store.Tx, operation *state.Operation) error {
		if running := state.OperationsRunning.Find(tx.View, state.RebalanceKey); len(running) > 0 {
			return api.Problemf(http.StatusConflict, "another rebalance is under way; try again after `hostler operation wait %s`", running[0].ID)
		}
		if unplanned != nil {
			return unplanned
		}
		operation.Target, operation.Moves, operation.Warnings = cmp.Or(rebalance.Ref, "cluster"), plan.Moves, plan.Warnings
		operation.Rebalance = state.Rebalance{Budget: rebalance.WithDefaults().Budget, Frees: plan.Frees}
		for i := range operation.Moves {
			operation.Moves[i].State = api.MoveWaiting
		}
		if plan.Frees == "" {
			return nil
		}
		node, err := state.FindNode(tx.View, plan.Frees)
		if operation.Target = "node:" + plan.Frees; err == nil && !node.Frozen {
			node.Frozen, operation.Rebalance.Froze = true, true
			state.Nodes.Put(tx, node)
			c.nodeEvent(tx, node.Name, api.EventNodeFrozen, "frozen, to be freed")
		}
		return err
	})
}
