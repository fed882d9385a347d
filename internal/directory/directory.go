// Package directory reads an LDAP directory: who a person is, which groups they are in, and the tenants that are kept there.
package directory

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-ldap/ldap/v3"

	"github.com/hostler/hostler/api"
)

const (
	// connectTimeout is what one server gets to connect and bind, before the next is tried.
	connectTimeout = 5 * time.Second
	requestTimeout = 20 * time.Second
	// pageSize is what a stock OpenLDAP allows, and half of what Active Directory does.
	pageSize   = 500
	maxEntries = 100_000
	// noAttributes asks for entries' names alone.
	noAttributes = "1.1"
)

// A Directory is one connection, bound as the search account.
type Directory struct {
	settings api.LDAP
	bases    bases
	conn     *ldap.Conn
	release  func() bool
}

// bases holds the parsed DNs of the settings. Those that are not set are nil.
type bases struct{ users, groups, sync *ldap.DN }

// Check returns the faults of settings that have their defaults, with those in the syntax of their DNs and filters.
func Check(settings api.LDAP) []api.FieldError {
	faults := settings.Validate()
	for _, dn := range [][2]string{{"user_base", settings.UserBase}, {"group_base", settings.GroupBase}, {"sync_base", settings.SyncBase}} {
		if _, err := ldap.ParseDN(dn[1]); err != nil {
			faults = append(faults, api.FieldError{Path: []string{dn[0]}, Message: fmt.Sprintf("%.80q is not a DN; write it like ou=people,dc=example,dc=com", dn[1])})
		}
	}
	for _, filter := range [][2]string{{"user_filter", settings.UserFilter}, {"group_filter", settings.GroupFilter}} {
		if _, err := ldap.CompileFilter(filter[1]); filter[1] != "" && (err != nil || strings.Contains(filter[1], "%s")) {
			faults = append(faults, api.FieldError{Path: []string{filter[0]}, Message: fmt.Sprintf("%.80q is not a filter; write it like (objectClass=person), with no place for a name", filter[1])})
		}
	}
	if people, groups, kept := parseBase(settings.UserBase), parseBase(settings.GroupBase), parseBase(settings.SyncBase); people != nil && within(people, kept) || groups != nil && within(groups, kept) {
		faults = append(faults, api.FieldError{Path: []string{"sync_base"}, Message: "it holds the people or the groups; give the tenants a branch of their own, like ou=hostler,dc=example,dc=com"})
	}
	return faults
}

func parseBase(text string) *ldap.DN {
	if dn, err := ldap.ParseDN(text); err == nil && len(dn.RDNs) > 0 {
		return dn
	}
	return nil
}

func within(dn, base *ldap.DN) bool {
	return base != nil && (base.EqualFold(dn) || base.AncestorOfFold(dn))
}

// Open connects to the first server that takes the search account. The connection ends with ctx.
func Open(ctx context.Context, settings api.LDAP) (*Directory, error) {
	d := &Directory{settings: settings, bases: bases{parseBase(settings.UserBase), parseBase(settings.GroupBase), parseBase(settings.SyncBase)}}
	var failures []string
	for _, address := range settings.URLs {
		err := d.connect(ctx, address)
		if err == nil {
			return d, nil
		}
		failures = append(failures, fmt.Sprintf("%s: %v", address, err))
	}
	return nil, errors.New(strings.Join(failures, "; "))
}

func (d *Directory) connect(ctx context.Context, address string) error {
	parsed, err := url.Parse(address)
	if err != nil {
		return err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: parsed.Hostname()}
	if d.settings.CA != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(d.settings.CA))
	}
	direct, port := parsed.Scheme == "ldaps", ldap.DefaultLdapPort
	if direct {
		port = ldap.DefaultLdapsPort
	}
	attempt, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := (&net.Dialer{}).DialContext(attempt, "tcp", net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), port)))
	if err != nil {
		return err
	}
	// The library takes no contexts, but every call of it ends when the socket is closed.
	hangUp := func() { _ = socket.Close() }
	inTime := context.AfterFunc(attempt, hangUp)
	err = d.secure(socket, config, direct)
	if !inTime() {
		err = fmt.Errorf("no answer within %s", connectTimeout)
	}
	if err != nil {
		hangUp()
		return err
	}
	d.release = context.AfterFunc(ctx, hangUp)
	return nil
}

// secure sends the search account's password only once TLS is up.
func (d *Directory) secure(socket net.Conn, config *tls.Config, direct bool) error {
	if direct {
		secured := tls.Client(socket, config)
		if err := secured.Handshake(); err != nil {
			return fmt.Errorf("TLS failed: %w", err)
		}
		socket = secured
	}
	d.conn = ldap.NewConn(socket, direct)
	d.conn.SetTimeout(requestTimeout)
	d.conn.Start()
	var err error
	if !direct {
		if err = d.conn.StartTLS(config); err != nil {
			err = fmt.Errorf("StartTLS failed, and nothing is sent without it: %w", plain(err))
		}
	}
	if err == nil {
		err = d.bindSearcher()
	}
	if err != nil {
		_ = d.conn.Close()
	}
	return err
}

func (d *Directory) bindSearcher() error {
	_, err := d.conn.SimpleBind(&ldap.SimpleBindRequest{Username: d.settings.BindDN, Password: d.settings.BindPassword, AllowEmptyPassword: d.settings.BindDN == ""})
	if err != nil {
		return fmt.Errorf("cannot bind as the search account: %w", plain(err))
	}
	return nil
}

// Close ends the connection.
func (d *Directory) Close() {
	d.release()
	_ = d.conn.Close()
}

// A resultError is the library's error in plainer words.
type resultError struct{ cause *ldap.Error }

func (e resultError) Unwrap() error { return e.cause }

func (e resultError) Error() string {
	text := strings.ToLower(cmp.Or(ldap.LDAPResultCodeMap[e.cause.ResultCode], fmt.Sprint("result ", e.cause.ResultCode)))
	if e.cause.Err != nil && e.cause.Err.Error() != "" {
		text += fmt.Sprintf(" (%.300s)", e.cause.Err)
	}
	return text
}

func plain(err error) error {
	if cause, ok := errors.AsType[*ldap.Error](err); ok {
		return resultError{cause}
	}
	return err
}

// errReferred marks an answer that leaves a part of the tree to another server. Such a server is not given the password.
var errReferred = errors.New("the answer is partial, because it refers to another server")

// search returns all that matches below base, page by page. With errReferred it also returns what it has found.
func (d *Directory) search(base, filter string, attributes ...string) (entries []*ldap.Entry, err error) {
	paging := ldap.NewControlPaging(pageSize)
	request := &ldap.SearchRequest{BaseDN: base, Scope: ldap.ScopeWholeSubtree, Filter: filter, Attributes: attributes, Controls: []ldap.Control{paging}}
	for {
		page, failure := d.conn.Search(request)
		if ldap.IsErrorWithCode(failure, ldap.LDAPResultSizeLimitExceeded) {
			return nil, fmt.Errorf("the server cuts its answer for %s short, even in pages; raise the search account's size limit", base)
		} else if failure != nil {
			return nil, fmt.Errorf("cannot search %s: %w", base, plain(failure))
		}
		if entries = append(entries, page.Entries...); len(entries) > maxEntries {
			return nil, fmt.Errorf("%s has more than %d entries", base, maxEntries)
		}
		if referrals := slices.DeleteFunc(page.Referrals, holdsNoPeople); len(referrals) > 0 {
			err = fmt.Errorf("cannot search all of %s: %w, %.200s", base, errReferred, referrals[0])
		}
		next, _ := ldap.FindControl(page.Controls, ldap.ControlTypePaging).(*ldap.ControlPaging)
		if next == nil || len(next.Cookie) == 0 {
			return entries, err
		}
		paging.SetCookie(next.Cookie)
	}
}

// holdsNoPeople knows the referrals that Active Directory adds to every search of a whole domain.
func holdsNoPeople(referral string) bool {
	return slices.ContainsFunc([]string{"/dc=domaindnszones,", "/dc=forestdnszones,", "/cn=configuration,"}, func(part string) bool {
		return strings.Contains(strings.ToLower(referral), part)
	})
}

// entry returns the entry with a DN, or nil if there is none that matches.
func (d *Directory) entry(dn, filter string, attributes ...string) (*ldap.Entry, error) {
	found, err := d.conn.Search(&ldap.SearchRequest{BaseDN: dn, Scope: ldap.ScopeBaseObject, Filter: filter, Attributes: attributes})
	switch {
	case ldap.IsErrorWithCode(err, ldap.LDAPResultNoSuchObject), err == nil && len(found.Entries) == 0:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", dn, plain(err))
	}
	return found.Entries[0], nil
}

// holdsAny reports whether anything below base matches.
func (d *Directory) holdsAny(base, filter string) (bool, error) {
	found, err := d.conn.Search(&ldap.SearchRequest{BaseDN: base, Scope: ldap.ScopeWholeSubtree, Filter: filter, Attributes: []string{noAttributes}, SizeLimit: 1})
	if found != nil && len(found.Entries) > 0 {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("cannot search %s: %w", base, plain(err))
	}
	return false, nil
}
