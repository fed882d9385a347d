package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// pointingElsewhere has a list that is empty name the tenants that have work, or an admin would take the cluster for idle.
func pointingElsewhere[T any](a *app, list func(*client.Client, context.Context) ([]T, error)) func(*client.Client, context.Context) ([]T, error) {
	return func(c *client.Client, ctx context.Context) ([]T, error) {
		items, err := list(c, ctx)
		if err != nil || len(items) > 0 || a.tenant != "" || a.format != formatText {
			return items, err
		}
		// What fails here costs only the remark.
		caller, _ := c.WhoAmI(ctx)
		if !caller.HasAnywhere(api.RoleViewer) { // or the audit log would get a refusal
			return items, nil
		}
		tenants, _ := c.Tenants(ctx)
		own := cmp.Or(c.Tenant, caller.Tenant)
		if busy := busyBeside(own, tenants); own != "" && busy != "" {
			note("the tenant %s has none; --tenant picks another, and these have work: %s", own, busy)
		}
		return items, nil
	}
}

func busyBeside(own string, tenants []api.Tenant) string {
	const most = 5
	var names []string
	for _, tenant := range tenants {
		if !api.Within(own, tenant.Name) && slices.ContainsFunc(tenant.Use, func(use api.Use) bool { return use.Running+use.Pending > 0 }) {
			names = append(names, tenant.Name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "…")
	}
	return strings.Join(names, ", ")
}
