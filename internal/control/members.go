package control

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// maxMembers bounds those that are added by hand to one tenant.
const maxMembers = 10_000

// AddMember gives a user or a group a role, besides those that it has.
func (c *Controller) AddMember(ctx context.Context, member api.Member) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if state.MembershipsByTenant.Count(tx.View, member.Tenant) >= maxMembers {
			return api.Problemf(http.StatusConflict, "%s has %d members, which is the limit; give roles to groups", member.Tenant, maxMembers)
		}
		if state.Memberships.Put(tx, state.Membership{Member: member}); member.Role == api.RoleAdmin {
			return nil
		}
		return state.CheckTenant(tx.View, member.Tenant)
	})
}

// RemoveMember takes from a user or a group one role on a tenant, or all that it has there if the role is empty.
func (c *Controller) RemoveMember(ctx context.Context, member api.Member) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		err := error(api.Problemf(http.StatusNotFound, "%s has no such role; `hostler member ls` lists the members", member.Name))
		for _, held := range state.MembershipsByName.Find(tx.View, member.Name) {
			switch {
			case held.Tenant != member.Tenant || member.Role != "" && held.Role != member.Role:
			case held.Source == "" || !state.Mirroring(tx.View):
				state.Memberships.Delete(tx, held.Key())
				err = nil
			case state.Memberships.Get(tx.View, state.Membership{Member: api.Member{Name: held.Name, Binding: held.Binding}}.Key()) == nil && err != nil:
				err = api.Problemf(http.StatusConflict, "%s is %s by the directory (%s); remove it there", held.Name, held.Binding, held.Source)
			}
		}
		return err
	})
}
