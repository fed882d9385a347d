package directory

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-ldap/ldap/v3"

	"github.com/hostler/hostler/api"
)

// ErrRefused is the one answer to an unknown name and to a wrong password.
var ErrRefused = errors.New("the user name or the password is wrong")

const (
	// maxNesting is how many levels of groups in groups are followed.
	maxNesting = 8
	// refusalTakes covers the hashing of a password, which would tell that the name exists.
	refusalTakes = 200 * time.Millisecond
)

// A Person is someone whom the directory knows.
type Person struct {
	// Name is in the directory's own spelling.
	Name   string
	Groups []string
}

// equals is the only way in which a value gets into a filter.
func equals(attribute, value string) string {
	return "(" + attribute + "=" + ldap.EscapeFilter(value) + ")"
}

func both(filter, other string) string { return "(&" + filter + other + ")" }

// nameOf returns a person's one name. Of several, only that in the DN can count, or one person would be two users.
func (d *Directory) nameOf(entry *ldap.Entry) string {
	names := entry.GetEqualFoldAttributeValues(d.settings.UserAttribute)
	if len(names) == 1 {
		return names[0]
	}
	if dn := parseBase(entry.DN); dn != nil {
		for _, part := range dn.RDNs[0].Attributes {
			if at := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, part.Value) }); at >= 0 && strings.EqualFold(part.Type, d.settings.UserAttribute) {
				return names[at]
			}
		}
	}
	return ""
}

// find returns the entry of the one person with a name, or nil. Its error may be errReferred.
func (d *Directory) find(name string) (*ldap.Entry, error) {
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, nil
	}
	entries, err := d.search(d.settings.UserBase, both(d.settings.UserFilter, equals(d.settings.UserAttribute, name)), d.settings.UserAttribute)
	if len(entries) != 1 || d.nameOf(entries[0]) == "" {
		return nil, err
	}
	if own := d.nameOf(entries[0]); own != name && len(entries[0].GetEqualFoldAttributeValues(d.settings.UserAttribute)) > 1 {
		return d.find(own) // an alias must not get round the check that the name is only one person's
	}
	return entries[0], err
}

// unlessReferred is for a sign-in, which can do with what this server knows.
func unlessReferred(err error) error {
	if errors.Is(err, errReferred) {
		return nil
	}
	return err
}

// Authenticate checks a password that has come from an address. It fails with ErrRefused, with a TooManyGuesses, or because the directory does.
func (d *Directory) Authenticate(name, password, from string, guesses *Guesses) (Person, error) {
	// To LDAP, a bind with no password is an anonymous one, and succeeds. Some servers end a password at a NUL.
	if password == "" || strings.Contains(password, "\x00") {
		return Person{}, ErrRefused
	}
	entry, err := d.find(name)
	if unlessReferred(err) != nil {
		return Person{}, err
	}
	// An unknown name costs a bind too, so that it takes about as long.
	dn := "cn=" + rand.Text() + "," + d.settings.UserBase
	if entry != nil {
		dn, name = entry.DN, d.nameOf(entry)
	}
	giveBack, err := guesses.take(name, from)
	if err != nil {
		return Person{}, err
	}
	judged := time.After(refusalTakes)
	if err := d.conn.Bind(dn, password); err != nil && !isRefusal(err) {
		giveBack(false)
		return Person{}, fmt.Errorf("cannot check the password: %w", plain(err))
	} else if err != nil || entry == nil {
		<-judged
		return Person{}, ErrRefused
	}
	giveBack(true)
	if err := d.bindSearcher(); err != nil {
		return Person{}, err
	}
	person, err := d.describe(entry)
	return person, unlessReferred(err)
}

// isRefusal knows the ways in which servers say that a password is wrong, or an account locked.
func isRefusal(err error) bool {
	return ldap.IsErrorAnyOf(err, ldap.LDAPResultInvalidCredentials, ldap.LDAPResultInappropriateAuthentication, ldap.LDAPResultNoSuchObject,
		ldap.LDAPResultInsufficientAccessRights, ldap.LDAPResultUnwillingToPerform, ldap.LDAPResultConstraintViolation)
}

// Lookup describes a person who has proved their name in another way. The name is empty if there is no such person.
func (d *Directory) Lookup(name string) (Person, error) {
	person, err := d.lookup(name)
	return person, unlessReferred(err)
}

func (d *Directory) lookup(name string) (Person, error) {
	entry, partly := d.find(name)
	if entry == nil {
		return Person{}, partly
	}
	person, err := d.describe(entry)
	if err != nil {
		return person, err
	}
	return person, partly
}

// People describes several by the names given, and leaves out those who are gone. Since that takes rights away, it accepts
// no partial answer, nor, with expectGroups, a directory that shows no groups at all.
func (d *Directory) People(names []string, expectGroups bool) (map[string]Person, error) {
	people, grouped := map[string]Person{}, false
	for _, name := range names {
		person, err := d.lookup(name)
		if err != nil {
			return nil, err
		}
		if person.Name != "" {
			people[name], grouped = person, grouped || len(person.Groups) > 0
		}
	}
	if expectGroups && !grouped {
		return people, d.checkGroups()
	}
	return people, nil
}

// Probe returns an error unless the settings find people, and the other bases exist.
func (d *Directory) Probe() error {
	if err := d.checkPeople(); err != nil {
		return err
	}
	for _, base := range []string{d.settings.GroupBase, d.settings.SyncBase} {
		if base == "" {
			continue
		}
		if found, err := d.entry(base, "(objectClass=*)", noAttributes); err != nil {
			return err
		} else if found == nil {
			return fmt.Errorf("the search account sees no entry %s", base)
		}
	}
	return nil
}

// expect refuses an answer with nothing in it, which more often comes of a fault than of a wish.
func (d *Directory) expect(what, base, filter string) error {
	found, err := d.holdsAny(base, filter)
	if err == nil && !found {
		return fmt.Errorf("the search account sees no %s below %s that match %s", what, base, filter)
	}
	return err
}

func (d *Directory) checkPeople() error {
	return d.expect("people", d.settings.UserBase, both(d.settings.UserFilter, "("+d.settings.UserAttribute+"=*)"))
}

func (d *Directory) checkGroups() error {
	if d.bases.groups == nil {
		return nil
	}
	return d.expect("groups", d.settings.GroupBase, both(d.settings.GroupFilter, "(|(member=*)(uniqueMember=*)(memberUid=*))"))
}

// groupName returns the value that a group's DN starts with, or nothing for a group that does not count.
// Those of the sync are left out, since every tenant has its own with the same few names.
func (d *Directory) groupName(text string) string {
	dn := parseBase(text)
	if dn == nil || !within(dn, d.bases.groups) || within(dn, d.bases.sync) {
		return ""
	}
	return dn.RDNs[0].Attributes[0].Value
}

// describe adds a person's groups. Its error may be errReferred.
func (d *Directory) describe(entry *ldap.Entry) (person Person, err error) {
	person.Name = d.nameOf(entry)
	var groups []string
	if d.bases.groups != nil {
		groups, err = d.searchGroups(entry.DN, person.Name)
	}
	for _, dn := range groups {
		if name := d.groupName(dn); api.CheckMemberName(api.GroupPrefix+name) == nil {
			person.Groups = append(person.Groups, name)
		}
	}
	slices.Sort(person.Groups)
	person.Groups = slices.Compact(person.Groups)
	return person, err
}

// searchGroups returns the DNs of the groups that hold a person, and of those that hold these.
func (d *Directory) searchGroups(dn, name string) (groups []string, partly error) {
	holding := func(dn string) string { return equals("member", dn) + equals("uniqueMember", dn) }
	seen, wanted := map[string]bool{}, holding(dn)+equals("memberUid", name)
	for level := 0; level < maxNesting && wanted != ""; level++ {
		entries, err := d.search(d.settings.GroupBase, both(d.settings.GroupFilter, "(|"+wanted+")"), noAttributes)
		if unlessReferred(err) != nil {
			return nil, err
		} else if err != nil {
			partly = err
		}
		wanted = ""
		for _, entry := range entries {
			if !seen[entry.DN] {
				seen[entry.DN], groups, wanted = true, append(groups, entry.DN), wanted+holding(entry.DN)
			}
		}
	}
	return groups, partly
}
