package api

import (
	"cmp"
	"crypto/x509"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// The methods that ask the company's directory. MethodLDAP is also the Source of the members that are mirrored.
const (
	MethodLDAP     = "ldap"
	MethodKerberos = "kerberos"
)

// Defaults and limits of those methods.
const (
	DefaultDirectoryTTL = Duration(12 * time.Hour)
	DefaultSyncEvery    = Duration(5 * time.Minute)
	MaxPassword         = 1024
	MaxKeytab           = 256 << 10
	maxDirectoryTTL     = Duration(30 * 24 * time.Hour)
	maxSyncEvery        = Duration(24 * time.Hour)
)

// The kinds of directory, which differ in their defaults.
const (
	OpenLDAP        = "openldap"
	FreeIPA         = "freeipa"
	ActiveDirectory = "active-directory"
)

// LDAP says how people and tenants are found in a directory.
type LDAP struct {
	URLs          []string `json:"urls" doc:"Replicas, tried in order. ldap:// uses StartTLS."`
	Kind          string   `json:"kind,omitempty" doc:"openldap, freeipa or active-directory. It sets the defaults."`
	CA            string   `json:"ca,omitempty" doc:"The authority of the servers' certificates, as PEM. Default: the system's."`
	BindDN        string   `json:"bind_dn,omitempty" doc:"The account that searches. Default: anonymous."`
	BindPassword  string   `json:"bind_password,omitempty" doc:"Never shown. If it is left out, it stays as long as urls, ca and bind_dn do."`
	UserBase      string   `json:"user_base"`
	UserFilter    string   `json:"user_filter,omitempty"`
	UserAttribute string   `json:"user_attribute,omitempty" doc:"Holds a person's name."`
	GroupBase     string   `json:"group_base,omitempty" doc:"Without it, nobody has groups."`
	GroupFilter   string   `json:"group_filter,omitempty"`
	SyncBase      string   `json:"sync_base,omitempty" doc:"Holds ou=tenants and ou=partitions. Without it, nothing is mirrored."`
	SyncEvery     Duration `json:"sync_every,omitempty" doc:"Default: 5m."`
	TTL           Duration `json:"ttl,omitempty" doc:"How long a sign-in lasts. Default: 12h."`
}

// WithDefaults fills in what was left out.
func (l LDAP) WithDefaults() LDAP {
	attribute, people := "uid", "(objectClass=person)"
	switch l.Kind = cmp.Or(l.Kind, OpenLDAP); l.Kind { // these two keep the entry of an account that is disabled
	case FreeIPA:
		people = "(&(objectClass=person)(!(nsAccountLock=TRUE)))"
	case ActiveDirectory:
		attribute, people = "sAMAccountName", "(&(objectCategory=person)(objectClass=user)(!(userAccountControl:1.2.840.113556.1.4.803:=2)))"
	}
	l.UserAttribute, l.UserFilter = cmp.Or(l.UserAttribute, attribute), cmp.Or(l.UserFilter, people)
	l.GroupFilter = cmp.Or(l.GroupFilter, "(|(objectClass=groupOfNames)(objectClass=groupOfUniqueNames)(objectClass=posixGroup)(objectClass=group))")
	l.SyncEvery, l.TTL = cmp.Or(l.SyncEvery, DefaultSyncEvery), cmp.Or(l.TTL, DefaultDirectoryTTL)
	return l
}

// Validate returns the faults of settings that have their defaults. The server also checks the syntax of DNs and filters.
func (l LDAP) Validate() (errs []FieldError) {
	const mostURLs = 8
	root := field{errs: &errs}
	if len(l.URLs) == 0 || len(l.URLs) > mostURLs {
		root.at("urls").fail("give 1 to %d, like ldaps://ldap.example.com", mostURLs)
	}
	for i, address := range l.URLs {
		parsed, err := url.Parse(address)
		if err != nil || parsed.Scheme != "ldap" && parsed.Scheme != "ldaps" || parsed.Hostname() == "" || strings.TrimSuffix(address, "/") != parsed.Scheme+"://"+parsed.Host {
			root.at("urls").item(i).fail("write it like ldaps://ldap.example.com, or ldap://ldap.example.com for StartTLS, with no user and no path")
		}
	}
	oneOf(root.at("kind"), l.Kind, OpenLDAP, FreeIPA, ActiveDirectory)
	if l.CA != "" && (len(l.CA) > MaxIssuerCA || strings.Contains(l.CA, "PRIVATE KEY") || !x509.NewCertPool().AppendCertsFromPEM([]byte(l.CA))) {
		root.at("ca").fail("give the authority's certificate as PEM, of at most 64 KiB and without its key")
	}
	if l.BindDN != "" {
		root.at("bind_dn").claimText(l.BindDN, "")
	} else if l.BindPassword != "" {
		root.at("bind_dn").fail("it is missing; name the account whose password is given")
	}
	if len(l.BindPassword) > MaxPassword {
		root.at("bind_password").fail("it is over %d bytes long", MaxPassword)
	}
	root.at("user_base").claimText(l.UserBase, "say where the people are, like ou=people,dc=example,dc=com")
	if !regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,63}$`).MatchString(l.UserAttribute) {
		root.at("user_attribute").fail("%.80q is not the name of an attribute, like uid", l.UserAttribute)
	}
	root.at("sync_every").tokenLife(l.SyncEvery, maxSyncEvery)
	root.at("ttl").tokenLife(l.TTL, maxDirectoryTTL)
	return errs
}

// A PasswordSignIn is a person's name and password in the directory.
type PasswordSignIn struct {
	User     string `json:"user"`
	Password string `json:"password"`
}

// Kerberos says whose tickets are taken.
type Kerberos struct {
	Keytab   []byte   `json:"keytab,omitempty" doc:"Never shown. If it is left out, it stays. Only the keys of HTTP services are kept."`
	Services []string `json:"services,omitempty" readOnly:"true" doc:"The principals in the keytab."`
	Realm    string   `json:"realm,omitempty" doc:"That of the people. Default: that of the first service."`
	TTL      Duration `json:"ttl,omitempty" doc:"How long a sign-in lasts. Default: 12h."`
}

// Validate returns the settings' faults.
func (k Kerberos) Validate() (errs []FieldError) {
	root := field{errs: &errs}
	if len(k.Keytab) > MaxKeytab {
		root.at("keytab").fail("it is over 256 KiB; give one with only the cluster's principal")
	}
	if k.Realm != "" {
		root.at("realm").claimText(k.Realm, "")
	}
	root.at("ttl").tokenLife(cmp.Or(k.TTL, DefaultDirectoryTTL), maxDirectoryTTL)
	return errs
}

// A SyncState says how reading the directory has gone.
type SyncState string

// The states. A sync is incomplete if it has left some entries as they were, and held if it has not believed in its removals.
const (
	SyncPending    SyncState = "pending"
	SyncOK         SyncState = "ok"
	SyncIncomplete SyncState = "incomplete"
	SyncHeld       SyncState = "held"
	SyncFailed     SyncState = "failed"
)

// A DirectoryStatus describes the present leader's last sync, and what is mirrored.
type DirectoryStatus struct {
	State      SyncState `json:"state" enum:"pending,ok,incomplete,held,failed"`
	Tried      time.Time `json:"tried,omitzero"`
	Read       time.Time `json:"read,omitzero" doc:"The last sync that did not fail."`
	Problems   []string  `json:"problems,omitempty" doc:"The gravest first, and at most 100."`
	Changes    []string  `json:"changes,omitempty" doc:"At most 100."`
	Tenants    int       `json:"tenants"`
	Partitions int       `json:"partitions"`
	Members    int       `json:"members"`
}
