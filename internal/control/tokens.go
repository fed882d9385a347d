package control

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const (
	// maxTenantTokens bounds those with a role on one tenant, and maxHolderTokens a person's sign-ins, of which the oldest gives way.
	maxTenantTokens = 10_000
	maxHolderTokens = 50
	// maxGroups bounds what is looked up for each request of a person.
	maxGroups = 2000
	// expiredKeptFor is how long a token's user is still told that it has expired, and not just that it is unknown.
	expiredKeptFor = time.Hour
)

// EnsureToken returns known if that is still the admin's token with the given name. Otherwise it
// makes a new one, and so revokes the old.
func (c *Controller) EnsureToken(ctx context.Context, name, known string) (token string, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		if token = known; known == "" || !holdsToken(tx.View, name, known) {
			token = auth.NewToken()
		}
		state.Tokens.Put(tx, state.Token{Hash: auth.HashToken(token), Token: api.Token{
			ID: name, Name: name, Tenant: api.DefaultTenant, Roles: []api.Binding{{Role: api.RoleAdmin}},
		}})
		return nil
	})
	return token, err
}

func holdsToken(v *store.View, name, token string) bool {
	stored := state.Tokens.Get(v, name)
	return stored != nil && stored.Hash == auth.HashToken(token)
}

// A Person is someone whom a directory has vouched for.
type Person struct {
	// User and Groups have no prefix. Via is the way of signing in, such as ldap.
	User   string
	Groups []string
	Via    string
}

// SignIn returns a token whose roles follow the members. It refuses a person who has none.
func (c *Controller) SignIn(ctx context.Context, person Person, ttl time.Duration) (api.Token, error) {
	name := api.UserPrefix + person.User
	if err := api.CheckMemberName(name); err != nil {
		return api.Token{}, api.Problemf(http.StatusUnauthorized, "the user's name will not do: %v", err)
	}
	groups := slices.Compact(slices.Sorted(slices.Values(person.Groups)))
	groups = slices.DeleteFunc(groups, func(group string) bool { return api.CheckMemberName(api.GroupPrefix+group) != nil })
	if len(groups) > maxGroups {
		return api.Token{}, api.Problemf(http.StatusForbidden, "%s is in %d groups, over the limit of %d; have the directory name fewer", name, len(groups), maxGroups)
	}
	return c.IssueToken(ctx, state.Token{Person: true, Groups: groups, Token: api.Token{Name: name, By: person.Via, Expires: now().Add(ttl)}})
}

// IssueToken gives a token its ID and its secret, and stores it.
func (c *Controller) IssueToken(ctx context.Context, token state.Token) (issued api.Token, err error) {
	secret := auth.NewToken()
	token.ID, token.Hash, token.Created = "token-"+randomHex(8), auth.HashToken(secret), now()
	token.Expires = token.Expires.UTC().Truncate(time.Millisecond)
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		if err := keepNamesApart(tx.View, token); err != nil {
			return err
		}
		sweepTokens(tx)
		if issued = token.Now(tx.View); len(issued.Roles) == 0 {
			return api.Problemf(http.StatusForbidden,
				"%s has no role, by name or by any of %d groups; an owner or the admin gives one with `hostler member add`", token.Name, len(token.Groups))
		}
		if err := makeRoomForToken(tx, issued); err != nil {
			return err
		}
		state.Tokens.Put(tx, token)
		return nil
	})
	if err != nil {
		return api.Token{}, err
	}
	issued.Token = secret
	return issued, nil
}

func makeRoomForToken(tx *store.Tx, token api.Token) error {
	if err := state.CheckTenant(tx.View, token.Tenant); err != nil {
		return err
	}
	switch others := state.TokensByHolder.Find(tx.View, token.Holder()); {
	case token.IsNamed() && len(others) > 0 && !others[0].Expired():
		return api.Problemf(http.StatusConflict, "%s has a token named %s; choose another name, or revoke that with `hostler token rm %[2]s`", token.Tenant, token.Name)
	case token.IsNamed() && len(others) > 0, len(others) >= maxHolderTokens:
		state.Tokens.Delete(tx, slices.MinFunc(others, func(a, b *state.Token) int { return a.Created.Compare(b.Created) }).ID)
	}
	if state.TokensByTenant.Count(tx.View, token.Tenant) >= maxTenantTokens {
		return api.Problemf(http.StatusTooManyRequests, "%s has %d tokens, which is the limit; revoke some, or make them last less long", token.Tenant, maxTenantTokens)
	}
	return nil
}

// sweepTokens deletes some that have long expired. Each new token takes many old ones away, so no loop is needed.
func sweepTokens(tx *store.Tx) {
	if hours := state.TokensByExpiry.Values(tx.View); len(hours) > 0 && hours[0] < state.ExpiryKey(now().Add(-expiredKeptFor)) {
		for _, token := range state.TokensByExpiry.Find(tx.View, hours[0]) {
			if !tx.HalfFull() {
				state.Tokens.Delete(tx, token.ID)
			}
		}
	}
}

// RevokeToken deletes a token, which ends its open requests too.
func (c *Controller) RevokeToken(ctx context.Context, id string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if token := state.Tokens.Get(tx.View, id); token != nil && token.Expires.IsZero() {
			return api.Problemf(http.StatusConflict, "%s is the token in a server's admin.json, which is the way back in; replace it with `hostler rotate admin`", token.Name)
		}
		state.Tokens.Delete(tx, id)
		return nil
	})
}

// dropTokens deletes the tokens of a tenant that is being removed, so that none works for a later one of its name.
// It reports whether there were few enough.
func dropTokens(tx *store.Tx, tenant string) bool {
	for _, token := range state.TokensByTenant.Find(tx.View, tenant) {
		if tx.HalfFull() {
			return false
		}
		state.Tokens.Delete(tx, token.ID)
	}
	return true
}
