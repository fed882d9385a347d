package control

import (
	"context"
	"net/http"
	"path"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// CreateTenant makes a tenant, and those above it, unless they exist.
func (c *Controller) CreateTenant(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		for ; name != "." && name != api.DefaultTenant; name = path.Dir(name) {
			state.Tenants.Put(tx, state.Tenant{Name: name})
		}
		return nil
	})
}

// RemoveTenant removes a tenant that owns nothing.
func (c *Controller) RemoveTenant(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		var owned string
		switch v := tx.View; {
		case name == api.DefaultTenant:
			return api.Problemf(http.StatusUnprocessableEntity, "the default tenant cannot be removed")
		case slices.ContainsFunc(state.Tenants.All(v), func(t *state.Tenant) bool { return path.Dir(t.Name) == name }):
			owned = "tenants below it"
		case slices.ContainsFunc(state.Blueprints.All(v), func(b *state.Blueprint) bool { return b.Spec.Tenant == name }):
			owned = "blueprints"
		case slices.ContainsFunc(state.Instances.All(v), func(i *state.Instance) bool { return i.Tenant == name }):
			owned = "instances"
		case slices.ContainsFunc(state.Networks.All(v), func(n *state.Network) bool { return n.Tenant == name }):
			owned = "networks"
		case slices.ContainsFunc(state.Images.All(v), func(i *state.Image) bool { return i.Tenant == name }):
			owned = "images"
		default:
			err := state.CheckTenant(v, name)
			state.Tenants.Delete(tx, name)
			return err
		}
		return api.Problemf(http.StatusConflict, "the tenant %s still has %s; remove those first", name, owned)
	})
}
