package state

import (
	"reflect"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// The tables of ACME.
var (
	ACMESettings = store.NewTable[ACME](Schema, "acme")
	AccountFiles = store.NewTable[AccountFile](Schema, "acme-account")
	Certificates = store.NewTable[Certificate](Schema, "certificates")
)

// ServicesByHost is by the host of a route.
var ServicesByHost = Services.IndexEach(func(s *Service) (hosts []string) {
	for _, route := range s.Routes {
		hosts = append(hosts, route.Host)
	}
	return hosts
})

// TLSOf returns where a host's certificate comes from, and the service that says so, if any does.
func TLSOf(v *store.View, host string) (none api.RouteTLS, _ *Service) {
	for _, service := range ServicesByHost.Find(v, host) {
		for _, route := range service.Routes {
			if route.Host == host && route.TLS != none {
				return route.TLS, service
			}
		}
	}
	return none, nil
}

// RouteSecrets returns the secrets that the routes of one of the blueprint's services name.
func (b Blueprint) RouteSecrets(service string) (secrets map[string]Secret) {
	for _, name := range b.Spec.Services[service].RouteSecrets() {
		if secrets == nil {
			secrets = map[string]Secret{}
		}
		secrets[name] = b.Secrets[name]
	}
	return secrets
}

// SameRoutes reports whether two services have the same routes, with the same supplied certificates.
func (s *Service) SameRoutes(other *Service) bool {
	return slices.Equal(s.Routes, other.Routes) && reflect.DeepEqual(s.RouteSecrets, other.RouteSecrets)
}

// ACME is the one row that says where certificates are ordered.
type ACME struct {
	api.ACME
	// Serial counts the times that it was set, each of which makes what has failed try again.
	Serial int `json:"serial"`
}

// Key implements store.Row.
func (ACME) Key() string { return "settings" }

// ACMEOf returns the settings, or nil if there are none.
func ACMEOf(v *store.View) *ACME { return ACMESettings.Get(v, ACME{}.Key()) }

// An AccountFile is part of the cluster's account with an ACME service.
type AccountFile struct {
	Path   string `json:"path"`
	Sealed []byte `json:"sealed"`
}

// Key implements store.Row.
func (f AccountFile) Key() string { return f.Path }

// A Certificate is what ACME has given for a host, and how the order of the next one stands.
// It is kept until it expires, so that a route which comes back costs no order.
type Certificate struct {
	Host string `json:"host"`
	Issued
	Challenge link.Challenge `json:"challenge,omitzero"`
	Setback   Setback        `json:"setback,omitzero"`
}

// Issued is a certificate with its key.
type Issued struct {
	Directory string    `json:"directory,omitempty"`
	Chain     string    `json:"chain,omitempty"`
	SealedKey []byte    `json:"sealed_key,omitempty"`
	Renew     time.Time `json:"renew,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
}

// A Setback is the failure of the latest orders.
type Setback struct {
	Error string    `json:"error"`
	Count int       `json:"count"`
	Retry time.Time `json:"retry"`
	// Serial is that of the settings which they were tried with.
	Serial int `json:"serial"`
}

// Key implements store.Row.
func (c Certificate) Key() string { return c.Host }

// Due returns when the next order is.
func (c Certificate) Due(settings ACME) time.Time {
	switch {
	case c.Setback.Serial == settings.Serial:
		return c.Setback.Retry
	case c.Directory == settings.Directory:
		return c.Renew
	}
	return time.Time{}
}
