package server

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A tenantRequest has the name as a parameter, for it has slashes.
type tenantRequest struct {
	Name string `query:"name" required:"true"`
}

func (l *Leader) addTenantRoutes() {
	answer(l, route("GET /v1/tenants", "list-tenants", "List the tenants"), func(_ context.Context, in *Paging) (api.Page[api.Tenant], error) {
		return read(l, func(v *store.View) (api.Page[api.Tenant], error) {
			all := append(state.Tenants.All(v), &state.Tenant{Name: api.DefaultTenant})
			slices.SortFunc(all, func(a, b *state.Tenant) int { return strings.Compare(a.Name, b.Name) })
			return page(*in, all, (*state.Tenant).Key, func(t *state.Tenant) api.Tenant { return api.Tenant{Name: t.Name} })
		})
	})
	perform(l, route("POST /v1/tenants", "create-tenant", "Make a tenant, and those above it"), func(ctx context.Context, in *body[api.Tenant]) error {
		if err := api.CheckTenantName(in.Body.Name); err != nil {
			return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
		}
		return l.Control.CreateTenant(ctx, in.Body.Name)
	})
	perform(l, route("DELETE /v1/tenants", "remove-tenant", "Remove a tenant that owns nothing"),
		func(ctx context.Context, in *tenantRequest) error { return l.Control.RemoveTenant(ctx, in.Name) })
}
