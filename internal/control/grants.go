package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// mostDependants is how many an answer lists.
const mostDependants = 200

// ChangeGrants changes what a tenant and all below it may do. Unless it is forced, it refuses to take away what is in use.
func (c *Controller) ChangeGrants(ctx context.Context, tenant string, change api.GrantChange) (result api.GrantsChanged, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		v := tx.View
		if err := state.CheckTenant(v, tenant); err != nil {
			return err
		}
		old := state.OwnGrants(v, tenant)
		next, err := changedGrants(v, old, change)
		if err != nil {
			return err
		}
		if result = describeGrantChange(v, old, next); len(result.Changes) == 0 {
			return nil
		}
		before := dependants(v, tenant)
		state.Grants.Put(tx, state.TenantGrants{Grants: next})
		result.Stopped = slices.DeleteFunc(dependants(v, tenant), func(text string) bool {
			_, known := slices.BinarySearch(before, text)
			return known
		})
		if more := len(result.Stopped) - mostDependants; more > 0 {
			result.Stopped = append(result.Stopped[:mostDependants], fmt.Sprint("and ", more, " more"))
		}
		if len(result.Stopped) > 0 && !change.Force {
			problem := api.Problemf(http.StatusConflict, "this would take away what is in use, so nothing was changed; have these changed first, or stop them with --force")
			for _, text := range result.Stopped {
				problem.Errors = append(problem.Errors, api.ProblemDetail{Message: text})
			}
			return problem
		}
		c.event(tx, api.EventGrantsChanged, tenant, "grants", listed(result.Changes))
		return nil
	})
	return result, err
}

func changedGrants(v *store.View, g api.Grants, change api.GrantChange) (api.Grants, error) {
	given, givenErr := api.ParsePrivileges(change.Grant)
	taken, takenErr := api.ParsePrivileges(change.Revoke)
	if err := cmp.Or(givenErr, takenErr); err != nil {
		return g, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	if slices.ContainsFunc(change.Revoke, func(text string) bool { return strings.TrimSpace(text) == api.EveryPrivilege }) {
		taken = g.Privileges
	}
	for _, p := range taken {
		if slices.Contains(g.Privileges, p) {
			continue
		}
		if source := sourceOf(v, g.Tenant, p); source != "" {
			return g, api.Problemf(http.StatusConflict, "%s has %s through %s; revoke that, and grant what is to stay", g.Tenant, p, source)
		}
		return g, api.Problemf(http.StatusNotFound, "%s has no grant %s; `hostler tenant grants %[1]s` lists those that it has", g.Tenant, p)
	}
	given = append(given, slices.DeleteFunc(slices.Clone(g.Privileges), func(p api.Privilege) bool { return slices.Contains(taken, p) })...)
	slices.Sort(given)
	if g.Privileges, g.VMOnly = slices.Compact(given), *cmp.Or(change.VMOnly, &g.VMOnly); len(g.Privileges) > api.MaxGrants {
		return g, api.Problemf(http.StatusConflict, "%s would have %d grants, over the limit of %d; give wider ones", g.Tenant, len(g.Privileges), api.MaxGrants)
	}
	return g, nil
}

// sourceOf names a grant to a tenant, or to one above it, that covers a privilege, or returns "".
func sourceOf(v *store.View, tenant string, wanted api.Privilege) string {
	for ; tenant != "."; tenant = path.Dir(tenant) {
		for _, p := range state.OwnGrants(v, tenant).Privileges {
			if p.Covers(wanted) {
				return fmt.Sprintf("the grant %s to %s", p, tenant)
			}
		}
	}
	return ""
}

func describeGrantChange(v *store.View, old, next api.Grants) api.GrantsChanged {
	result, above := api.GrantsChanged{Changes: []string{}}, path.Dir(next.Tenant)
	for _, p := range old.Privileges {
		if slices.Contains(next.Privileges, p) {
			continue
		}
		result.Changes = append(result.Changes, "revoke "+string(p))
		if source := sourceOf(v, above, p); source != "" || next.Allows(p) {
			result.Warnings = append(result.Warnings, fmt.Sprintf("%s still has %s, through %s", next.Tenant, p, cmp.Or(source, "a wider grant")))
		}
	}
	for _, p := range next.Privileges {
		if !slices.Contains(old.Privileges, p) {
			result.Changes = append(result.Changes, "grant "+string(p))
		}
	}
	if old.VMOnly != next.VMOnly {
		result.Changes = append(result.Changes, "vm-only "+map[bool]string{true: "on", false: "off"}[next.VMOnly])
	}
	if !next.VMOnly && state.GrantsOf(v, above).VMOnly {
		result.Warnings = append(result.Warnings, next.Tenant+" runs only VMs, because a tenant above it does")
	}
	return result
}

// dependants describes, in order, all of a tenant and those below it that needs more than is granted.
func dependants(v *store.View, root string) (all []string) {
	j := newAssessor(v)
	add := func(tenant, name string, needs []api.Need) {
		for _, need := range j.grantsOf(tenant).Lacks(needs) {
			all = append(all, tenant+":"+name+": "+need.Explain())
		}
	}
	for _, b := range state.Blueprints.All(v) {
		if tenant := b.Spec.Tenant; api.Within(tenant, root) && !b.Deleting {
			add(tenant, b.Spec.Name, b.Spec.Needs(j.siteOf(tenant)))
		}
	}
	for _, instance := range state.Instances.All(v) {
		if !api.Within(instance.Tenant, root) || !isLive(instance) {
			continue
		}
		needs := state.Templates.Get(v, instance.Template).Needs()
		if b := state.Blueprints.Get(v, instance.BlueprintKey()); b != nil && !b.Deleting && b.Templates[instance.Workload.Workload] == instance.Template {
			needs = slices.DeleteFunc(needs, func(n api.Need) bool { return n.Privilege != api.PrivilegeUnconfined }) // its blueprint has the others
		} else if policy := state.Policies.Get(v, instance.BlueprintKey()); policy != nil && instance.Attached {
			needs = append(needs, api.RuleNeeds(policy.Rules, j.siteOf(instance.Tenant))...)
		}
		add(instance.Tenant, instance.Name(), needs)
	}
	for _, lease := range openLeases(v, root) {
		add(lease.Tenant, lease.ID, j.leaseNeeds(lease))
	}
	for _, network := range state.Networks.All(v) {
		if api.Within(network.Tenant, root) && network.Kept {
			add(network.Tenant, "network "+network.Name, j.siteOf(network.Tenant).Networks[network.Name].Needs())
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
