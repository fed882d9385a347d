package directory

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-ldap/ldap/v3"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// sharesPrefix starts the description that holds a tenant's shares. With standard attributes alone, no directory needs a new schema.
const sharesPrefix = "hostler:"

// Contents is all that is kept below the sync base.
type Contents struct {
	Tenants    map[string]Tenant
	Partitions map[string]bool
	Members    map[api.Member]bool
	// Unread holds the roles whose members are not known, because of a bad entry.
	Unread map[api.Binding]bool
	// Faults describes the bad entries.
	Faults []string
}

// A Tenant is what its entry says. Shares is nil if that has none, or is bad.
type Tenant struct {
	Shares *api.TenantSpec
	Bad    bool
}

// A reading turns entries into Contents.
type reading struct {
	Contents
	*Directory
	// names holds the member that each DN stands for, which may be none.
	names map[string]string
	// roles holds those that have a group, and strays the tenants that have a group of no role.
	roles  map[api.Binding]bool
	strays []string
}

// Contents reads the sync base. It returns an error rather than a part.
func (d *Directory) Contents() (Contents, error) {
	entries, err := d.search(d.settings.SyncBase, "(objectClass=*)", "description", "member")
	if err != nil {
		return Contents{}, err
	}
	r := reading{Directory: d, names: map[string]string{}, roles: map[api.Binding]bool{}, Contents: Contents{
		Tenants: map[string]Tenant{}, Partitions: map[string]bool{}, Members: map[api.Member]bool{}, Unread: map[api.Binding]bool{},
	}}
	for _, entry := range entries {
		if err := r.add(entry); err != nil {
			return Contents{}, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tenants)) {
		if _, found := r.Tenants[path.Dir(name)]; !found && strings.Contains(name, "/") {
			return Contents{}, fmt.Errorf("the answer is partial: it has the tenant %s, and not the one above it", name)
		}
	}
	for _, tenant := range r.strays { // the group may be one whose name has been misspelt
		for _, role := range api.Roles() {
			r.Unread[api.Bind(role, tenant)] = r.Unread[api.Bind(role, tenant)] || !r.roles[api.Bind(role, tenant)]
		}
	}
	slices.Sort(r.Faults)
	return r.Contents, nil
}

func (r *reading) fault(entry *ldap.Entry, format string, args ...any) {
	r.Faults = append(r.Faults, fmt.Sprintf("%.300s: %.600s", entry.DN, fmt.Sprintf(format, args...)))
}

// place returns the ou values from the sync base down to an entry, and the entry's cn if that names it.
func (r *reading) place(dn *ldap.DN) (units []string, cn string, ok bool) {
	for i, rdn := range slices.Backward(dn.RDNs[:len(dn.RDNs)-len(r.bases.sync.RDNs)]) {
		switch kind, value := strings.ToLower(rdn.Attributes[0].Type), strings.ToLower(rdn.Attributes[0].Value); {
		case len(rdn.Attributes) == 1 && kind == "ou":
			units = append(units, value)
		case len(rdn.Attributes) == 1 && kind == "cn" && i == 0:
			cn = value
		default:
			return nil, "", false
		}
	}
	return units, cn, true
}

func (r *reading) add(entry *ldap.Entry) error {
	dn := parseBase(entry.DN)
	if dn == nil || !within(dn, r.bases.sync) {
		return fmt.Errorf("the answer has %.300q, which is not below %s; spell sync_base as the directory does", entry.DN, r.settings.SyncBase)
	}
	units, cn, ok := r.place(dn)
	known := ok && len(units) > 0 && (units[0] == "tenants" || units[0] == "partitions" && len(units) <= 2 && cn == "")
	if ok && cn == "" && (len(units) == 0 || known && len(units) == 1) {
		return nil
	} else if !known || len(units) == 1 {
		r.fault(entry, "it is neither an ou below ou=tenants or ou=partitions, nor a group in a tenant; move it")
		return nil
	}
	name := strings.Join(units[1:], "/")
	err := api.CheckTenantName(name)
	if strings.Count(name, "/") != len(units)-2 {
		err = errors.New("a name has a slash in it; put one ou into the other")
	} else if units[0] == "tenants" && units[1] == api.DefaultTenant {
		err = errors.New("the tenant default starts with every grant, so only the cluster's admin shapes it; choose another name")
	}
	switch {
	case err != nil:
		r.fault(entry, "%v", err)
	case units[0] == "partitions":
		r.Partitions[name] = true
	case cn != "":
		return r.addMembers(entry, api.Binding{Role: api.Role(cn), Tenant: name})
	default:
		shares, err := sharesIn(entry.GetEqualFoldAttributeValues("description"))
		if r.Tenants[name] = (Tenant{Shares: shares, Bad: err != nil}); err != nil {
			r.fault(entry, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	return nil
}

func sharesIn(descriptions []string) (shares *api.TenantSpec, err error) {
	for _, text := range descriptions {
		text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
		switch ours := strings.HasPrefix(strings.ToLower(text), sharesPrefix); {
		case ours && shares != nil:
			return nil, fmt.Errorf("two descriptions start with %q; join them", sharesPrefix)
		case ours:
			spec, err := blueprint.ReadShares(text[len(sharesPrefix):], "description")
			if shares = &spec; err != nil {
				return nil, err
			}
		case strings.Contains(text, "{"): // a limit must not be lost to a slip in the prefix
			return nil, fmt.Errorf("the description %.80q looks like shares; start it with %q, or take the braces out", text, sharesPrefix)
		}
	}
	return shares, nil
}

func (r *reading) addMembers(entry *ldap.Entry, binding api.Binding) error {
	if !slices.Contains(api.Roles(), binding.Role) || binding.Role == api.RoleAdmin {
		r.fault(entry, "a group in a tenant is named viewer, leaser, deployer or owner; rename it")
		r.strays = append(r.strays, binding.Tenant)
		return nil
	}
	r.roles[binding] = true
	// Active Directory gives a long list in ranges.
	if slices.ContainsFunc(entry.Attributes, func(a *ldap.EntryAttribute) bool { return strings.HasPrefix(strings.ToLower(a.Name), "member;") }) {
		r.fault(entry, "it has more members than the server gives at once; put them into a group, and make that the member")
		r.Unread[binding] = true
		return nil
	}
	for _, dn := range entry.GetEqualFoldAttributeValues("member") {
		if dn == "" || strings.EqualFold(dn, entry.DN) { // a groupOfNames cannot be empty, so people put these in
			continue
		}
		name, err := r.memberName(dn)
		switch {
		case err != nil:
			return err
		case name == "":
			r.fault(entry, "the member %s is no person below user_base and no group below group_base; remove it", dn)
			// Where no group at all can be seen, this one may be hidden rather than gone.
			if r.groupName(dn) != "" && !within(parseBase(dn), r.bases.users) && r.checkGroups() != nil {
				r.Unread[binding] = true
			}
		case api.CheckMemberName(name) != nil:
			r.fault(entry, "the member %s: %v", dn, api.CheckMemberName(name))
		case len(r.Members) >= maxEntries:
			return fmt.Errorf("%s has more than %d memberships; give roles to groups", r.settings.SyncBase, maxEntries)
		default:
			r.Members[api.Member{Name: name, Binding: binding, Source: api.MethodLDAP}] = true
		}
	}
	return nil
}

// memberName returns the user or the group that a DN is, spelt as a sign-in spells it.
func (r *reading) memberName(text string) (string, error) {
	if name, asked := r.names[text]; asked {
		return name, nil
	}
	r.names[text] = ""
	if dn := parseBase(text); dn != nil && within(dn, r.bases.users) {
		person, err := r.entry(text, r.settings.UserFilter, r.settings.UserAttribute)
		if err != nil {
			return "", err
		} else if person != nil && r.nameOf(person) != "" {
			r.names[text] = api.UserPrefix + r.nameOf(person)
		}
	}
	if r.names[text] == "" && r.groupName(text) != "" {
		group, err := r.entry(text, r.settings.GroupFilter, noAttributes)
		if err != nil {
			return "", err
		} else if group != nil {
			r.names[text] = api.GroupPrefix + r.groupName(group.DN)
		}
	}
	return r.names[text], nil
}
