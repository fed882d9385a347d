package state

import (
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// The tables of Kerberos for workloads.
var (
	Tickets      = store.NewTable[Ticket](Schema, "tickets")
	TicketRealms = store.NewTable[TicketRealm](Schema, "ticket-realms")
)

// TicketsByTenant is by owner.
var TicketsByTenant = Tickets.Index(func(t *Ticket) string { return t.Tenant })

// A TicketRealm is one whose tickets may be deposited.
type TicketRealm struct{ api.TicketRealm }

// Key implements store.Row.
func (r TicketRealm) Key() string { return r.Name }

// A Ticket is a tenant's deposit for one principal.
type Ticket struct {
	Tenant    string    `json:"tenant"`
	Principal string    `json:"principal"`
	By        string    `json:"by"`
	Deposited time.Time `json:"deposited"`
	// SealedKeytab is set if that is what was deposited.
	SealedKeytab []byte `json:"sealed_keytab,omitempty"`
	TicketCache
	// Retry is when to try again, after so many Failures in a row, of which Problem is the last.
	Retry    time.Time `json:"retry,omitzero"`
	Failures int       `json:"failures,omitempty"`
	Problem  string    `json:"problem,omitempty"`
	// Warned and Lapsed say that an event has told of the end that is near, and of the one that has come.
	Warned bool `json:"warned,omitempty"`
	Lapsed bool `json:"lapsed,omitempty"`
}

// A TicketCache is what each renewal replaces.
type TicketCache struct {
	// SealedCache is what instances are given. It cannot be renewed, so a copy is of use only until it expires.
	SealedCache []byte `json:"sealed_cache"`
	// SealedRenewable is the deposited ticket as it was last renewed. Like a keytab, it stays on the servers.
	SealedRenewable []byte `json:"sealed_renewable,omitempty"`
	// Obtained tells one from the next.
	Obtained time.Time `json:"obtained"`
	Expires  time.Time `json:"expires"`
	// Final is the end of all renewals, or zero with a keytab.
	Final time.Time `json:"final,omitzero"`
}

// TicketKey returns the key of a tenant's deposit.
func TicketKey(tenant, principal string) string { return tenant + ":" + principal }

// Key implements store.Row.
func (t Ticket) Key() string { return TicketKey(t.Tenant, t.Principal) }

// CacheLabel is the name to which SealedCache is sealed.
func (t Ticket) CacheLabel() string { return "the ticket " + t.Key() }

// RenewableLabel is the name to which SealedRenewable is sealed.
func (t Ticket) RenewableLabel() string { return "the deposited ticket " + t.Key() }

// KeytabLabel is the name to which SealedKeytab is sealed.
func (t Ticket) KeytabLabel() string { return "the keytab " + t.Key() }

// RenewAt returns when to go to the KDC next, or zero if that would be no use. Half of a ticket's life is left for tries that fail.
func (t Ticket) RenewAt() time.Time {
	switch {
	case t.SealedKeytab == nil && (t.Lapsed || !t.Final.After(t.Expires)):
		return time.Time{}
	case t.Failures > 0:
		return t.Retry
	}
	return t.Obtained.Add(max(t.Expires.Sub(t.Obtained)/2, time.Second))
}

// WarnAt returns when to warn of the final expiry, or zero: a day ahead, or for a short deposit after three quarters of it.
func (t Ticket) WarnAt() time.Time {
	if t.Final.IsZero() || t.Warned || t.Lapsed {
		return time.Time{}
	}
	return t.Final.Add(-min(24*time.Hour, t.Final.Sub(t.Deposited)/4))
}

// LapseAt returns when to say that it has expired, or zero if that has been said.
func (t Ticket) LapseAt() time.Time {
	if t.Lapsed {
		return time.Time{}
	}
	return t.Expires
}
