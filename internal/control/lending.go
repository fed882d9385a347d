package control

import (
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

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
