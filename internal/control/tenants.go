package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"path"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// ApplyTenancy sets the tenants and partitions that a tenancy names, all or none. With dry, it only says what it would change.
func (c *Controller) ApplyTenancy(ctx context.Context, named api.Tenancy, dry bool) (api.TenancyChanges, error) {
	return c.changeTenancy(ctx, dry, func(*store.View, api.Tenancy) (api.Tenancy, error) { return named, nil })
}

// CreateTenant makes a tenant, and those above it. One that exists is left as it is, unless a share is given.
func (c *Controller) CreateTenant(ctx context.Context, name string, spec api.TenantSpec) (api.TenancyChanges, error) {
	return c.changeTenancy(ctx, false, func(_ *store.View, old api.Tenancy) (api.Tenancy, error) {
		named := api.Tenancy{Tenants: map[string]api.TenantSpec{name: spec}}
		if !old.HasTenant(name) {
			return named, nil
		}
		if (spec.Share != api.Share{} || len(spec.Partitions) > 0) && len(blueprint.DiffTenancy(old, old.Merged(named))) > 0 {
			return old, api.Problemf(http.StatusConflict, "the tenant %s exists, with another share; change that with `hostler tenant set`", name)
		}
		return api.Tenancy{}, nil
	})
}

// ChangeShare changes a tenant's share of one partition.
func (c *Controller) ChangeShare(ctx context.Context, name, partition string, change api.ShareChange) (api.TenancyChanges, error) {
	return c.changeTenancy(ctx, false, func(v *store.View, old api.Tenancy) (api.Tenancy, error) {
		spec := old.Tenants[name]
		return api.Tenancy{Tenants: map[string]api.TenantSpec{name: spec.With(partition, change.Applied(spec.In(partition)))}},
			cmp.Or(state.CheckTenant(v, name), state.CheckPartition(v, partition))
	})
}

// CreatePartition makes a partition, unless it exists.
func (c *Controller) CreatePartition(ctx context.Context, name string) (api.TenancyChanges, error) {
	return c.changeTenancy(ctx, false, func(_ *store.View, old api.Tenancy) (api.Tenancy, error) {
		return api.Tenancy{Partitions: map[string]api.PartitionSpec{name: old.Partitions[name]}}, nil
	})
}

func (c *Controller) changeTenancy(ctx context.Context, dry bool, named func(*store.View, api.Tenancy) (api.Tenancy, error)) (result api.TenancyChanges, err error) {
	var scratch *mirror
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		old := state.TenancyOf(tx.View)
		change, err := named(tx.View, old)
		if err != nil {
			return err
		}
		next := old.Merged(change)
		if faults := next.ValidateWhole(); len(faults) > 0 {
			return api.Invalid("the change of tenants", faults)
		}
		if err := refuseMirrored(tx.View, old, next); err != nil {
			return err
		}
		if result.Changes, result.Warnings = blueprint.DiffTenancy(old, next), c.overbooked(tx.View, next); !dry && len(result.Changes) > 0 {
			state.Tenancies.Put(tx, state.Tenancy{Tenancy: next})
			c.event(tx, api.EventTenancyChanged, "", "tenancy", result.Changes[0]+because(len(result.Changes) > 1, fmt.Sprint("the first of ", len(result.Changes), " changes")))
		} else if len(result.Changes) > 0 {
			scratch = newMirror(tx.View)
			scratch.SetTenancy(next)
		}
		return nil
	})
	if scratch != nil {
		for _, eviction := range scratch.Pass(now(), math.MaxInt).Evicted {
			result.Evictions = append(result.Evictions, evictionOf(eviction, api.SeesAll))
		}
	}
	return result, err
}

// overbooked warns of reservations that the nodes cannot all meet. They are taken all the same, for nodes may be on their way.
func (c *Controller) overbooked(v *store.View, tenancy api.Tenancy) (warnings []string) {
	for _, partition := range tenancy.PartitionNames() {
		var reserved [4]int64
		for name, spec := range tenancy.Tenants {
			amounts, _ := spec.In(partition).Reserve.Amounts()
			for r := 0; r < len(reserved) && path.Dir(name) == "."; r++ {
				reserved[r] += amounts[r]
			}
		}
		c.scheduling(v, func(m *mirror) {
			_, capacity, _ := m.Totals(partition)
			for r, name := range api.ResourceNames {
				if reserved[r] > capacity[r] {
					warnings = append(warnings, fmt.Sprintf("the tenants reserve %s=%s of the partition %s, and its nodes have %s, so not all of that can be guaranteed",
						name, api.SpellAmount(r, reserved[r]), partition, api.SpellAmount(r, capacity[r])))
				}
			}
		})
	}
	return warnings
}

// RemoveTenant removes a tenant that owns nothing.
func (c *Controller) RemoveTenant(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		var owned, how string
		switch v, tenancy := tx.View, state.TenancyOf(tx.View); {
		case name == api.DefaultTenant:
			return api.Problemf(http.StatusUnprocessableEntity, "the default tenant cannot be removed; name one of the others in `hostler tenant ls`")
		case !tenancy.HasTenant(name):
			return api.Problemf(http.StatusNotFound, "there is no tenant %q; `hostler tenant ls` lists those that exist", name)
		case slices.ContainsFunc(tenancy.TenantNames(), func(other string) bool { return path.Dir(other) == name }) && name != ".":
			owned, how = "tenants below it", "`hostler tenant ls` lists them"
		case slices.ContainsFunc(state.Blueprints.All(v), func(b *state.Blueprint) bool { return b.Spec.Tenant == name }):
			owned, how = "blueprints", "`hostler ps` shows them, and `hostler destroy` removes one"
		case slices.ContainsFunc(state.Instances.All(v), func(i *state.Instance) bool { return i.Tenant == name }):
			owned, how = "instances", "`hostler ps` lists them"
		case state.LeasesOpen.Count(v, name) > 0:
			owned, how = "leases", "`hostler lease ls` lists them, and `hostler release` ends one"
		case slices.ContainsFunc(state.Networks.All(v), func(n *state.Network) bool { return n.Tenant == name }):
			owned, how = "networks", "`hostler network ls` lists them"
		case slices.ContainsFunc(state.Images.All(v), func(i *state.Image) bool { return i.Tenant == name }):
			owned, how = "images", "`hostler image ls` lists them"
		case slices.ContainsFunc(state.Live(state.Volumes.All(v)), func(c *state.Volume) bool { return c.Tenant == name }):
			owned, how = "volumes", "`hostler volume ls` lists them"
		case len(tenantSecrets(v, name)) > 0:
			owned, how = "secrets", "`hostler secret ls` lists them"
		case state.TicketsByTenant.Count(v, name) > 0:
			owned, how = "tickets", "`hostler ticket ls` lists them"
		case state.WebhooksByTenant.Count(v, name) > 0:
			owned, how = "webhooks", "`hostler webhook ls` lists them"
		case slices.Contains(state.ForgesOf(v).Tenants(), name):
			owned, how = "rules for CI jobs", "`hostler sign-in show forge` lists them"
		case state.MembershipsByTenant.Count(v, name) > 0:
			owned, how = "members", "`hostler member ls` lists them"
		case !dropTokens(tx, name):
			owned, how = "tokens", "`hostler token ls` lists them"
		default:
			tenancy.Tenants = maps.Clone(tenancy.Tenants)
			delete(tenancy.Tenants, name)
			state.Grants.Delete(tx, name)
			state.Tenancies.Put(tx, state.Tenancy{Tenancy: tenancy})
			c.event(tx, api.EventTenancyChanged, "", "tenancy", "remove the tenant "+name)
			forgetMirrored(tx)
			return nil
		}
		return api.Problemf(http.StatusConflict, "the tenant %s still has %s; remove those first: with --tenant %[1]s, %[3]s", name, owned, how)
	})
}

// RemovePartition removes a partition that nothing is in, with the tenants' shares of it.
func (c *Controller) RemovePartition(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		v := tx.View
		if name == api.DefaultPartition {
			return api.Problemf(http.StatusUnprocessableEntity, "the default partition cannot be removed; name one of the others in `hostler partition ls`")
		}
		if !state.TenancyOf(v).HasPartition(name) {
			return api.Problemf(http.StatusNotFound, "there is no partition %q; `hostler partition ls` lists those that exist", name)
		}
		for _, node := range state.Members(v) {
			if node.Partition == name {
				return api.Problemf(http.StatusConflict, "the partition %s still has the node %s; move it with `hostler node set %[2]s --partition default`", name, node.Name)
			}
		}
		for _, b := range state.Blueprints.All(v) {
			for workload, spec := range b.Spec.Workloads() {
				if spec.Partition == name {
					return api.Problemf(http.StatusConflict, "the partition %s is used by %s; change or destroy that first", name, b.Workload(workload).WorkloadKey())
				}
			}
			for group, spec := range b.Spec.Machines {
				if spec.Partition == name { // its machines would be made, and then be refused
					return api.Problemf(http.StatusConflict, "the partition %s is used by the machines %s; change or destroy that first", name, b.Workload(group).WorkloadKey())
				}
			}
		}
		tenancy := state.TenancyOf(v).Merged(api.Tenancy{})
		delete(tenancy.Partitions, name)
		for tenant, spec := range tenancy.Tenants {
			tenancy.Tenants[tenant] = spec.With(name, api.Share{})
		}
		state.Tenancies.Put(tx, state.Tenancy{Tenancy: tenancy})
		c.event(tx, api.EventTenancyChanged, "", "tenancy", "remove the partition "+name)
		forgetMirrored(tx)
		return nil
	})
}
