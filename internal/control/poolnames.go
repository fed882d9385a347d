package control

import (
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// livePool returns the pool of a key, or nil if there is none that leases can have.
func livePool(v *store.View, key string) *state.Service {
	if pool := state.Services.Get(v, key); pool != nil && pool.Stock != nil && !pool.Deleting {
		return pool
	}
	return nil
}

// PoolsOf returns the pools that a tenant can name without their tenant: its own, then those above it, then the default tenant's.
func PoolsOf(v *store.View, tenant string) (pools []*state.Service) {
	all := state.Pools.Find(v, state.Yes)
	for _, owner := range state.Lineage(tenant) {
		for _, pool := range all {
			if pool.Tenant == owner && !pool.Deleting {
				pools = append(pools, pool)
			}
		}
	}
	return pools
}

// poolAmong returns the first owner's that has one of the name, or nil.
func poolAmong(v *store.View, owners []string, name string) *state.Service {
	for _, owner := range owners {
		if pool := livePool(v, link.BlueprintKey(owner, name)); pool != nil {
			return pool
		}
	}
	return nil
}

func findPool(v *store.View, tenant, ref string) (*state.Service, error) {
	owners, name := state.Lineage(tenant), ref
	if owner, rest, named := strings.Cut(ref, ":"); named {
		owners, name = []string{owner}, rest
	}
	if pool := poolAmong(v, owners, name); pool != nil {
		return pool, nil
	}
	var known []string
	for _, pool := range state.Pools.Find(v, state.Yes) {
		switch {
		case !slices.Contains(owners, pool.Tenant) && !slices.Contains(state.Lineage(tenant), pool.Tenant) && !api.Within(pool.Tenant, tenant):
		case pool.Name() == name || pool.Workload.Workload == name || pool.Blueprint == name:
			meant := nameFor(tenant, pool.Workload)
			if poolAmong(v, state.Lineage(tenant), pool.Name()) == pool {
				meant = pool.Name()
			}
			return nil, api.Problemf(http.StatusUnprocessableEntity, "there is no pool %.80q; did you mean %q?", ref, meant)
		case slices.Contains(owners, pool.Tenant):
			known = append(known, pool.Name())
		}
	}
	advice := "the tenant " + owners[0] + " has none, so declare it under pools in a blueprint, or pick another tenant with --tenant"
	if len(known) > 0 {
		advice = api.Suggest(name, known)
	}
	return nil, api.Problemf(http.StatusUnprocessableEntity, "there is no pool %.80q; %s", ref, advice)
}

// nameFor spells a workload so that a tenant finds it.
func nameFor(tenant string, workload link.Workload) string {
	return strings.TrimPrefix(workload.WorkloadKey(), tenant+":")
}

// mayLend reports whether a tenant may hold an instance of an owner's template. With a ticket or an identity, it could act as the owner.
func mayLend(v *store.View, owner, template, holder string) bool {
	return owner == holder || !state.Templates.Get(v, template).Spec.UsesCredentials()
}

func checkLending(v *store.View, pool *state.Service, holder string) error {
	if mayLend(v, pool.Tenant, pool.Template, holder) {
		return nil
	}
	return api.Problemf(http.StatusForbidden, "the pool %s has a ticket or an identity of the tenant %s, so no other can lease from it; declare a pool in %s", pool.Name(), pool.Tenant, holder)
}
