package state

import (
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// Issuers has one row, from when it is first needed.
var Issuers = store.NewTable[Issuer](Schema, "issuer")

// An Issuer signs the workloads' tokens.
type Issuer struct {
	URL     string     `json:"url"`
	Signing SigningKey `json:"signing"`
	// Next is published before it signs, so that a verifier's copy of the keys has it by then.
	Next    SigningKey   `json:"next"`
	Retired []SigningKey `json:"retired,omitempty"`
}

// A SigningKey has no private part once it is retired.
type SigningKey struct {
	Public  api.IssuerKey `json:"public"`
	Sealed  []byte        `json:"sealed,omitempty"`
	Created time.Time     `json:"created"`
	Until   time.Time     `json:"until,omitzero"`
}

// Label is the name to which the key is sealed.
func (k SigningKey) Label() string { return "the signing key " + k.Public.ID }

// Key implements store.Row.
func (Issuer) Key() string { return "issuer" }

// IssuerOf returns the issuer, or nil.
func IssuerOf(v *store.View) *Issuer { return Issuers.Get(v, Issuer{}.Key()) }

// Lingering returns the retired keys whose tokens may still be valid.
func (i Issuer) Lingering(now time.Time) []SigningKey {
	return slices.DeleteFunc(slices.Clone(i.Retired), func(k SigningKey) bool { return k.Until.Before(now) })
}

// Published returns the keys that verifiers are given: the next, the signing one, and then the retired.
func (i Issuer) Published(now time.Time) []SigningKey {
	return append([]SigningKey{i.Next, i.Signing}, i.Lingering(now)...)
}
