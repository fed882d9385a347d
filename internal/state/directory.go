package state

import (
	"cmp"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// The tables of the company's directory. Each has at most one row.
var (
	LDAPSettings     = store.NewTable[LDAP](Schema, "ldap")
	KerberosSettings = store.NewTable[Kerberos](Schema, "kerberos")
	Mirrors          = store.NewTable[Mirrored](Schema, "mirrored")
)

// LDAP is the directory's settings. Their password is only in Sealed.
type LDAP struct {
	api.LDAP
	Sealed []byte `json:"sealed,omitempty"`
}

// Key implements store.Row.
func (LDAP) Key() string { return api.MethodLDAP }

// Kerberos is the settings of that method. Their keytab is only in Sealed.
type Kerberos struct {
	api.Kerberos
	Sealed []byte `json:"sealed"`
}

// Key implements store.Row.
func (Kerberos) Key() string { return api.MethodKerberos }

// Mirrored names, in order, what of the tenancy is the directory's.
type Mirrored struct {
	// Tenants and Partitions are those that the mirror has made, and so may remove.
	Tenants    []string `json:"tenants,omitempty"`
	Partitions []string `json:"partitions,omitempty"`
	// Shares holds the tenants whose shares the directory gives, whoever has made them.
	Shares []string `json:"shares,omitempty"`
}

// Key implements store.Row.
func (Mirrored) Key() string { return api.MethodLDAP }

// MirroredOf returns what is the directory's, which may be nothing.
func MirroredOf(v *store.View) Mirrored { return *cmp.Or(Mirrors.Get(v, api.MethodLDAP), &Mirrored{}) }

// Mirroring reports whether tenants are kept in a directory at present.
func Mirroring(v *store.View) bool {
	return cmp.Or(LDAPSettings.Get(v, api.MethodLDAP), &LDAP{}).SyncBase != ""
}
