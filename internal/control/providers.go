package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// SetProvider adds a provider, or replaces one and forgets its back-off and what was measured. It refuses to strand a machine or a group.
func (c *Controller) SetProvider(ctx context.Context, p state.Provider) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if cluster := state.ClusterOf(tx.View); cluster.Mark == "" {
			cluster.Mark = fmt.Sprintf("%s-%s-4%.3s-a%.3s-%s", randomHex(4), randomHex(2), randomHex(2), randomHex(2), randomHex(6))
			state.Clusters.Put(tx, cluster)
		}
		old := state.Providers.Get(tx.View, p.Key())
		for _, m := range state.MachinesByProvider.Find(tx.View, p.Key()) {
			lacksHost := p.Spec.SSH != nil && (p.Spec.Dir != old.Spec.Dir || !slices.ContainsFunc(p.Spec.SSH.Hosts, func(h api.SSHHost) bool { return h.Address == m.Host }))
			// A cloud's other region would not find the machine, and that counts as deleted.
			moved := p.Spec.Exec != nil && old.Spec.Region != "" && p.Spec.Region != old.Spec.Region
			if lacksHost || moved || (p.Spec.SSH == nil) != (m.Host == "") {
				return api.Problemf(http.StatusConflict, "the machine %s could no longer be deleted%s; keep its host, the kind, the region and the dir until it has gone", m.Name, because(true, m.Host))
			}
		}
		state.Providers.Put(tx, p)
		c.event(tx, api.EventProviderChanged, "", p.Object(), "is set")
		return checkGroups(tx.View)
	})
}

// RemoveProvider forgets one that has no machine, and that no group needs.
func (c *Controller) RemoveProvider(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		p, err := state.FindProvider(tx.View, name)
		if err != nil {
			return err
		}
		if machines := state.MachinesByProvider.Find(tx.View, name); len(machines) > 0 {
			return api.Problemf(http.StatusConflict, "%s still has machines, such as %s; take it out of the blueprints' groups first", name, machines[0].Name)
		}
		state.Providers.Delete(tx, name)
		delete(c.listed, name)
		c.event(tx, api.EventProviderChanged, "", p.Object(), "is removed")
		return checkGroups(tx.View)
	})
}

func checkGroups(v *store.View) error {
	for _, blueprint := range state.BlueprintsWithMachines.Find(v, state.Yes) {
		for _, fault := range machineFaults(v, blueprint.Spec) {
			if fault.Path[2] != "partition" {
				return api.Problemf(http.StatusConflict, "the blueprint %s needs the provider as it is, for %s; change that first", blueprint.Key(), fault.Location())
			}
		}
	}
	return nil
}

// ForgetMachine drops the record of a machine that its provider cannot delete.
func (c *Controller) ForgetMachine(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		switch m := state.Machines.Get(tx.View, name); {
		case m == nil:
			return api.Problemf(http.StatusNotFound, "there is no machine %.80q; `hostler machine ls` lists those that exist", name)
		case !isDeleting(m):
			return api.Problemf(http.StatusConflict, "%s is %s, and only one that is deleting can be forgotten; `hostler node rm` has a machine deleted", name, m.State)
		default:
			state.Machines.Delete(tx, name)
			c.machineEvent(tx, m, api.EventMachineDeleted, "is forgotten, and may still exist")
			return nil
		}
	})
}

// ProviderStatus says how a provider stands.
func ProviderStatus(v *store.View, p *state.Provider) api.ProviderStatus {
	status := api.ProviderStatus{Provider: p.Spec, Machines: state.MachinesByProvider.Count(v, p.Key()), Failures: p.Failures, RetryAt: p.RetryAt(), Problem: cmp.Or(p.Problem, p.SweepProblem)}
	if state.RestoreOf(v).Open() {
		status.Problem = restoreIsOpen
	} else if status.Machines >= p.Spec.Quota {
		status.Problem = cmp.Or(status.Problem, "it is at its quota")
	}
	return status
}

// MachineStatus says how a machine stands. Only a cluster admin is shown what its provider has said.
func MachineStatus(v *store.View, m *state.Machine, forAdmin bool) api.MachineStatus {
	status := api.MachineStatus{Name: m.Name, Tenant: m.Group.Tenant, Provider: m.Provider, Size: m.Size, Host: m.Host, State: m.State, Reason: m.Reason, Created: m.Created}
	if m.Group.Blueprint != "" {
		status.Group = m.Group.Name()
	}
	switch {
	case m.Failures > 0 && forAdmin:
		status.Reason = "it cannot be deleted: " + m.Problem
	case m.Failures > 0:
		status.Reason = "it cannot be deleted: " + deletionFailure(m)
	case isDeleting(m):
	case m.Dead:
		status.Reason = "it is dead, and stays" + because(true, cmp.Or(holdOn(v, m.Name), "an instance has not had its reschedule_after, or has no other place yet"))
	case m.State == api.MachineDraining:
		status.Reason = cmp.Or(holdOn(v, m.Name), fmt.Sprintf("%s; instances that have yet to leave: %d", m.Reason, workOn(v, m.Name)))
	}
	return status
}
