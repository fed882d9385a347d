package control

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/directory"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// SetLDAP sets up the directory, or with nil turns it off. What is mirrored stays.
func (c *Controller) SetLDAP(ctx context.Context, settings *state.LDAP) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if settings == nil {
			state.LDAPSettings.Delete(tx, api.MethodLDAP)
		} else {
			state.LDAPSettings.Put(tx, *settings)
		}
		return nil
	})
}

// SetKerberos is SetLDAP for tickets.
func (c *Controller) SetKerberos(ctx context.Context, settings *state.Kerberos) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if settings == nil {
			state.KerberosSettings.Delete(tx, api.MethodKerberos)
		} else {
			state.KerberosSettings.Put(tx, *settings)
		}
		return nil
	})
}

// A MirrorChange is something that following the directory has done. Its tenant may be empty.
type MirrorChange struct{ Tenant, Text string }

// A MirrorResult says what MirrorDirectory has done, and as in a directory.Plan what it has left.
type MirrorResult struct {
	Changes      []MirrorChange
	Held, Faults []string
}

// MirrorDirectory makes tenants, partitions and members match the directory. Each step stands by itself, and the next call ends what one has begun.
func (c *Controller) MirrorDirectory(ctx context.Context, contents directory.Contents, force bool) (result MirrorResult, err error) {
	for again := true; again; {
		var plan directory.Plan
		var changes []string
		if err := c.store.Update(ctx, func(tx *store.Tx) (err error) {
			old := directory.Cluster{Tenancy: state.TenancyOf(tx.View), Mirrored: state.MirroredOf(tx.View), Members: MirroredMembers(tx.View)}
			if plan, err = contents.Plan(old, force); err != nil {
				return err
			}
			if changes = blueprint.DiffTenancy(old.Tenancy, plan.Tenancy); len(changes) > 0 {
				state.Tenancies.Put(tx, state.Tenancy{Tenancy: plan.Tenancy})
			}
			putMirrored(tx, plan.Mirrored)
			return nil
		}); err != nil {
			return result, err
		}
		for _, text := range changes {
			result.Changes = append(result.Changes, MirrorChange{Text: text})
		}
		result.Held, result.Faults = plan.Held, plan.Faults
		if err := c.mirrorMembers(ctx, plan, &result); err != nil {
			return result, err
		}
		before := len(result.Changes)
		if err := c.removeGone(ctx, plan, &result); err != nil {
			return result, err
		}
		// A tenant that has gone may have held a reservation which another entry wants.
		again = len(result.Changes) > before && len(plan.Faults) > len(contents.Faults)
	}
	return result, nil
}

// MirroredMembers returns those that the directory has given.
func MirroredMembers(v *store.View) (members []api.Member) {
	for _, m := range state.Memberships.All(v) {
		if m.Source == api.MethodLDAP {
			members = append(members, m.Member)
		}
	}
	return members
}

// rowsAtATime is what one transaction of the mirror writes.
const rowsAtATime = 100

func (c *Controller) mirrorMembers(ctx context.Context, plan directory.Plan, result *MirrorResult) error {
	each := func(members []api.Member, format string, write func(*store.Tx, state.Membership) error) error {
		for some := range slices.Chunk(members, rowsAtATime) {
			if err := c.store.Update(ctx, func(tx *store.Tx) (err error) {
				for i := 0; i < len(some) && err == nil; i++ {
					err = write(tx, state.Membership{Member: some[i]})
				}
				return err
			}); err != nil {
				return err
			}
			for _, member := range some {
				result.Changes = append(result.Changes, MirrorChange{member.Tenant, fmt.Sprintf(format, member.Name, member.Binding)})
			}
		}
		return nil
	}
	// Additions come first, so that one who is moved to another role keeps their open streams.
	if err := each(plan.NewMembers, "%s is now %s", func(tx *store.Tx, m state.Membership) error {
		state.Memberships.Put(tx, m)
		return state.CheckTenant(tx.View, m.Tenant)
	}); err != nil {
		return err
	}
	return each(plan.GoneMembers, "%s is no longer %s", func(tx *store.Tx, m state.Membership) error {
		state.Memberships.Delete(tx, m.Key())
		return nil
	})
}

func (c *Controller) removeGone(ctx context.Context, plan directory.Plan, result *MirrorResult) error {
	each := func(kind string, names []string, inUse func(*store.View, string) error, remove func(context.Context, string) error) (err error) {
		for _, name := range names {
			if c.store.Read(func(v *store.View) { err = inUse(v, name) }); err == nil {
				err = remove(ctx, name)
			}
			if _, refused := errors.AsType[*api.Problem](err); refused {
				result.Faults = append(result.Faults, fmt.Sprintf("the %s %s has left the directory, and is kept: %v", kind, name, err))
			} else if err != nil {
				return err
			} else {
				result.Changes = append(result.Changes, MirrorChange{Text: "remove the " + kind + " " + name})
			}
		}
		return nil
	}
	if err := each("tenant", plan.GoneTenants, hasTokens, c.RemoveTenant); err != nil {
		return err
	}
	return each("partition", plan.GonePartitions, hasShares, c.RemovePartition)
}

// hasTokens and hasShares refuse where a removal by hand would take things along that the mirror has not made.
func hasTokens(v *store.View, tenant string) error {
	for _, token := range state.TokensByTenant.Find(v, tenant) {
		if !token.Expired() {
			return api.Problemf(http.StatusConflict, "it still has the token %s; revoke that first", token.Name)
		}
	}
	return nil
}

func hasShares(v *store.View, partition string) error {
	tenancy := state.TenancyOf(v)
	for _, name := range tenancy.TenantNames() {
		if _, has := tenancy.Tenants[name].Partitions[partition]; has {
			return api.Problemf(http.StatusConflict, "the tenant %s has a share of it; remove that first", name)
		}
	}
	return nil
}

func putMirrored(tx *store.Tx, mirrored state.Mirrored) {
	old := state.MirroredOf(tx.View)
	if !slices.Equal(old.Tenants, mirrored.Tenants) || !slices.Equal(old.Partitions, mirrored.Partitions) || !slices.Equal(old.Shares, mirrored.Shares) {
		state.Mirrors.Put(tx, mirrored)
	}
}

// forgetMirrored follows a removal, so that what is later made by hand under the same name is not taken for the directory's.
func forgetMirrored(tx *store.Tx) {
	tenancy, old := state.TenancyOf(tx.View), state.MirroredOf(tx.View)
	existing := func(names []string, exists func(string) bool) (kept []string) {
		for _, name := range names {
			if exists(name) {
				kept = append(kept, name)
			}
		}
		return kept
	}
	putMirrored(tx, state.Mirrored{
		Tenants: existing(old.Tenants, tenancy.HasTenant), Partitions: existing(old.Partitions, tenancy.HasPartition), Shares: existing(old.Shares, tenancy.HasTenant),
	})
}

// refuseMirrored refuses a change by hand that the next sync would undo.
func refuseMirrored(v *store.View, old, next api.Tenancy) error {
	if !state.Mirroring(v) {
		return nil
	}
	for _, name := range state.MirroredOf(v).Shares {
		if a, b := old.Tenants[name], next.Tenants[name]; !reflect.DeepEqual(a.Share, b.Share) || !reflect.DeepEqual(a.Partitions, b.Partitions) {
			return api.Problemf(http.StatusConflict, "the shares of the tenant %s are kept in the directory; change them there", name)
		}
	}
	return nil
}

// FollowPeople gives some tokens the groups that their people have now, and revokes those of people who are not named.
func (c *Controller) FollowPeople(ctx context.Context, tokens []*state.Token, people map[string]directory.Person) (changes []MirrorChange, err error) {
	for some := range slices.Chunk(tokens, rowsAtATime) {
		var made []MirrorChange
		if err := c.store.Update(ctx, func(tx *store.Tx) error {
			for _, seen := range some {
				token := state.Tokens.Get(tx.View, seen.ID)
				if token == nil {
					continue
				}
				person, found := people[token.Name[len(api.UserPrefix):]]
				if !found {
					state.Tokens.Delete(tx, token.ID)
					made = append(made, MirrorChange{Text: fmt.Sprintf("revoke %s of %s, who has left the directory", token.ID, token.Name)})
				} else if groups := person.Groups[:min(len(person.Groups), maxGroups)]; !slices.Equal(token.Groups, groups) {
					next := *token
					next.Groups = groups
					state.Tokens.Put(tx, next)
					made = append(made, MirrorChange{Text: fmt.Sprintf("%s of %s now has the groups %.500s", token.ID, token.Name, fmt.Sprint(groups))})
				}
			}
			return nil
		}); err != nil {
			return changes, err
		}
		changes = append(changes, made...)
	}
	return changes, nil
}
