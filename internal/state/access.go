package state

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// The tables of who may do what, and of what they did.
var (
	Tokens      = store.NewTable[Token](Schema, "tokens")
	Memberships = store.NewTable[Membership](Schema, "memberships")
	Audit       = store.NewTable[AuditEntry](Schema, "audit")
)

// Their indexes.
var (
	TokensByHash   = Tokens.Index(func(t *Token) string { return t.Hash })
	TokensByHolder = Tokens.Index(func(t *Token) string { return t.Holder() })
	// TokensByTenant holds those with roles of their own.
	TokensByTenant = Tokens.Index(func(t *Token) string { return when(!t.Person, t.Tenant) })
	// TokensByExpiry is by the ExpiryKey of that time.
	TokensByExpiry = Tokens.Index(func(t *Token) string { return when(!t.Expires.IsZero(), ExpiryKey(t.Expires)) })

	MembershipsByName   = Memberships.Index(func(m *Membership) string { return m.Name })
	MembershipsByTenant = Memberships.Index(func(m *Membership) string { return m.Tenant })
)

// ExpiryKey spells the hour of a time, so that earlier ones sort first.
func ExpiryKey(t time.Time) string { return t.UTC().Format("2006010215") }

// A Token is a credential. Only the hash of its secret is stored.
type Token struct {
	api.Token
	Hash string `json:"hash"`
	// Person marks one whose roles are those of its name and its Groups among the members.
	Person bool     `json:"person,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

// Key implements store.Row.
func (t Token) Key() string { return t.ID }

// Expired reports whether the token's time is over.
func (t Token) Expired() bool { return !t.Expires.IsZero() && !time.Now().Before(t.Expires) }

// Now returns the token with the roles that it has at present.
func (t Token) Now(v *store.View) api.Token {
	if !t.Person {
		return t.Token
	}
	t.Roles = []api.Binding{}
	for _, name := range append([]string{t.Name}, prefixed(api.GroupPrefix, t.Groups)...) {
		if t.By != api.MethodOIDC && strings.HasPrefix(name, api.GroupPrefix+api.OIDCPrefix) {
			continue // a directory's group cannot pass for the provider's
		}
		for _, member := range MembershipsByName.Find(v, name) {
			if !slices.Contains(t.Roles, member.Binding) {
				t.Roles = append(t.Roles, member.Binding)
			}
		}
	}
	t.Tenant = api.Home(t.Roles)
	return t.Token
}

func prefixed(prefix string, names []string) (all []string) {
	for _, name := range names {
		all = append(all, prefix+name)
	}
	return all
}

// CallerOf returns whom the token with a hash stands for, or the problem for one that is not good.
// An expired one still has its name returned.
func CallerOf(v *store.View, hash string) (api.Caller, error) {
	if browser := Browsers.Get(v, hash); browser != nil && browser.OpenBy.IsZero() && !browser.Over() {
		caller, err := CallerOf(v, browser.Token)
		if caller.Expires.IsZero() || browser.Expires.Before(caller.Expires) {
			caller.Expires = browser.Expires
		}
		return caller, err
	}
	found := TokensByHash.Find(v, hash)
	if len(found) == 0 {
		return api.Caller{}, api.Problemf(http.StatusUnauthorized, "the token is not one of this cluster's, or has been revoked; sign in with `hostler login`, or ask for a new one")
	}
	token := found[0].Now(v)
	caller := api.Caller{Name: token.Holder(), TokenID: token.ID, Expires: token.Expires, MetricsOnly: token.MetricsOnly}
	if found[0].Expired() {
		return caller, api.Problemf(http.StatusUnauthorized, "the token expired at %s; sign in with `hostler login`, or ask for a new one", token.Expires.Format(time.RFC3339))
	}
	caller.Tenant, caller.Roles, caller.Groups = token.Tenant, token.Roles, found[0].Groups
	return caller, nil
}

// A Membership gives a user or a group one role.
type Membership struct{ api.Member }

// Key implements store.Row. One that a directory mirrors and the same made by hand are two.
func (m Membership) Key() string {
	return fmt.Sprintf("%s %s %s %s", m.Tenant, m.Role, m.Source, m.Name)
}

// An AuditEntry is one of those that are kept.
type AuditEntry struct{ api.AuditEntry }

// Key implements store.Row.
func (e AuditEntry) Key() string { return EventKey(e.Sequence) }
