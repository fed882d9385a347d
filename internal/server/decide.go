package server

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A question is what a request names in its path and its parameters.
type question struct {
	// tenant is the caller's own unless the request names another.
	tenant, id, ref string
	// ofLease says that the path has id where a lease's belongs.
	ofLease bool
}

// A finding is what a request turns out to be about.
type finding struct{ tenant, object string }

// A hidden refusal looks to its caller like the answer for what does not exist.
type hidden struct{ error }

func (h hidden) Unwrap() error { return h.error }

// lacks returns the refusal that names a role. It is the same whether or not the tenant exists.
func lacks(caller api.Caller, role api.Role, tenant string) error {
	needed, giver := "the role "+string(role), "a cluster admin"
	if tenant != "" && role != api.RoleAdmin {
		giver = "an owner of that tenant"
		needed += " on " + string([]rune(tenant)[:min(len([]rune(tenant)), 600)])
	}
	held := make([]string, len(caller.Roles))
	for i, binding := range caller.Roles {
		held[i] = binding.String()
	}
	return api.Problemf(http.StatusForbidden, "this needs %s, and %s is %s; ask %s", needed, caller.Name, cmp.Or(strings.Join(held, ", "), "left with none"), giver)
}

func demand(caller api.Caller, role api.Role, tenant string) error {
	if caller.Has(role, tenant) {
		return nil
	}
	if tenant == "" {
		role = api.RoleAdmin
	}
	return lacks(caller, role, tenant)
}

// decide returns an error unless the rule lets the caller in.
func (r rule) decide(v *store.View, caller api.Caller, q question) (finding, error) {
	switch {
	case caller.MetricsOnly && !r.scraped:
		return finding{}, api.Problemf(http.StatusForbidden, "%s is good only for /metrics and /v1/discovery; use another token", caller.Name)
	case r.over == overNothing || r.over == overCaller:
		return finding{}, nil
	case r.over == overAny && !caller.HasAnywhere(r.role):
		return finding{}, lacks(caller, r.role, "")
	case !caller.Sees(q.tenant):
		return finding{}, lacks(caller, r.role, q.tenant)
	}
	switch r.over {
	case overAny:
		return finding{}, nil
	case overTenant:
		if r.narrowed && caller.Has(api.RoleLeaser, q.tenant) {
			return finding{tenant: q.tenant}, nil
		}
		switch lease := leaseNamed(v, q.ref); {
		case !r.leased:
		case lease != nil && isLeaser(caller, lease):
			return finding{lease.Tenant, lease.ID}, nil
		case !api.IsLeaseID(q.ref) || caller.Has(r.role, q.tenant):
		case lease == nil: // a leaser that has mistyped an ID lacks no role
			return finding{tenant: q.tenant}, state.NoLease(q.ref)
		case !caller.Sees(lease.Tenant):
			return finding{tenant: q.tenant}, hidden{state.NoLease(q.ref)}
		}
		return finding{tenant: q.tenant}, demand(caller, r.role, q.tenant)
	case overInstance:
		return r.decideInstance(v, caller, q)
	case overOperation:
		operation := state.Operations.Get(v, q.id)
		if operation == nil {
			return finding{}, nil
		}
		if !caller.Sees(operation.Owner()) {
			return finding{}, hidden{noOperation(q.id)}
		}
		if operation.By == caller.Name && caller.Has(api.RoleLeaser, operation.Owner()) { // it has paused or resumed a VM of its lease
			return finding{operation.Owner(), q.id}, nil
		}
		return finding{operation.Owner(), q.id}, demand(caller, r.role, operation.Owner())
	}
	return finding{}, api.Problemf(http.StatusForbidden, "no rule says who may use this route, so nobody may; this is a bug in Hostler, so please report it")
}

// leaseNamed returns the lease that has an ID, or that has had the instance with that ID.
func leaseNamed(v *store.View, id string) *state.Lease {
	if instance := state.Instances.Get(v, id); instance != nil {
		id = instance.Lease
	}
	return state.Leases.Get(v, id)
}

// isLeaser reports whether a caller has taken a lease, and still may.
func isLeaser(caller api.Caller, lease *state.Lease) bool {
	return lease.By == caller.Name && caller.Has(api.RoleLeaser, lease.Tenant)
}

// decideInstance counts a leased instance as its holder's: the pool's owner cannot look into it.
func (r rule) decideInstance(v *store.View, caller api.Caller, q question) (found finding, err error) {
	lease, instance := leaseNamed(v, q.id), state.Instances.Get(v, q.id)
	if lease == nil && instance == nil {
		instance = departedCulprit(v, q.id)
	}
	absent := state.NoInstance(q.id)
	if q.ofLease || api.IsLeaseID(q.id) {
		absent = state.NoLease(q.id)
	}
	switch {
	case instance != nil:
		found = finding{cmp.Or(instance.Holder, instance.Tenant), instance.Name()}
	case lease != nil:
		found = finding{lease.Tenant, lease.ID}
	case caller.IsAdmin():
		return finding{tenant: q.tenant}, nil
	case r.leased && caller.HasAnywhere(api.RoleLeaser) || caller.HasAnywhere(r.role):
		// Not left to the handler, whose other checks would tell this from what is hidden.
		return finding{tenant: q.tenant}, absent
	default:
		return finding{tenant: q.tenant}, lacks(caller, r.role, q.tenant)
	}
	switch {
	case r.leased && lease != nil && isLeaser(caller, lease):
		return found, nil
	case caller.Sees(found.tenant):
		return found, demand(caller, r.role, found.tenant)
	case instance != nil && caller.Has(api.RoleViewer, instance.Tenant):
		return finding{instance.Tenant, found.object}, api.Problemf(http.StatusForbidden, "%s is leased to another tenant, on which this needs the role %s; ask the holder of the lease", instance.Name(), r.role)
	case r.leased && caller.HasAnywhere(api.RoleLeaser) || caller.HasAnywhere(r.role):
		return finding{tenant: q.tenant}, hidden{absent}
	}
	return finding{tenant: q.tenant}, lacks(caller, r.role, q.tenant)
}

// decideRef refuses a reference that leaves the request's tenant for one on which the caller lacks the role.
// It must come before state.Resolve, whose errors tell what exists.
func decideRef(v *store.View, caller api.Caller, role api.Role, tenant, ref string) (string, error) {
	if other, rest, named := strings.Cut(ref, ":"); named {
		if err := demand(caller, role, other); err != nil {
			return tenant, err
		}
		tenant, ref = other, rest
	}
	lease, instance := leaseNamed(v, ref), state.Instances.Get(v, ref)
	switch {
	case lease != nil && role == api.RoleViewer && isLeaser(caller, lease), lease != nil && instance == nil && caller.Has(role, lease.Tenant):
		return lease.Tenant, nil
	case instance != nil && state.Blueprints.Get(v, link.BlueprintKey(tenant, ref)) == nil:
		for _, owner := range []string{instance.Holder, instance.Tenant} {
			if owner != "" && caller.Sees(owner) {
				return owner, demand(caller, role, owner)
			}
		}
		return tenant, hidden{state.NoBlueprint(v, tenant, ref)}
	case lease != nil && instance == nil:
		return tenant, hidden{state.NoLease(ref)}
	}
	return tenant, nil
}

// need refuses a request whose caller lacks a role on a tenant that its body names. The request is audited as that tenant's,
// and ends if the role is lost.
func need(ctx context.Context, role api.Role, tenant string) error {
	return visitOf(ctx).require(func(_ *store.View, caller api.Caller) (finding, error) {
		return finding{tenant: tenant}, demand(caller, role, tenant)
	})
}

// needRef is need, with the route's role, for a reference.
func needRef(ctx context.Context, tenant, ref string) error {
	visit := visitOf(ctx)
	return visit.require(func(v *store.View, caller api.Caller) (finding, error) {
		owner, err := decideRef(v, caller, visit.rule.role, tenant, ref)
		return finding{owner, ref}, err
	})
}
