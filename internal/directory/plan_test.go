package directory

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-ldap/ldap/v3"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
)

func reserving(cores map[string]float64) Contents {
	c := Contents{Tenants: map[string]Tenant{}}
	for name, cpu := range cores {
		c.Tenants[name] = Tenant{Shares: &api.TenantSpec{Share: api.Share{Reserve: api.Quota{CPU: &cpu}}}}
	}
	return c
}

// follow returns the cluster after a plan's additions and changes.
func follow(t rapid.TB, c Contents, old Cluster) (Cluster, Plan) {
	t.Helper()
	plan, err := c.Plan(old, false)
	if err != nil {
		t.Fatal(err)
	}
	return Cluster{plan.Tenancy, plan.Mirrored, slices.Concat(old.Members, plan.NewMembers)}, plan
}

func TestOnlyTheEntryThatOverbooksIsLeftOut(t *testing.T) {
	old, _ := follow(t, reserving(map[string]float64{"eng": 10, "eng/a": 4, "eng/b": 4, "ops": 1}), Cluster{})
	for culprit, cores := range map[string]map[string]float64{
		"eng/a": {"eng": 10, "eng/a": 9, "eng/b": 3, "ops": 2},
		"eng/b": {"eng": 11, "eng/a": 4, "eng/b": 9, "ops": 2},
		"eng":   {"eng": 5, "eng/a": 4, "eng/b": 3, "ops": 2},
	} {
		next, plan := follow(t, reserving(cores), old)
		if len(plan.Faults) != 1 || !strings.Contains(plan.Faults[0], "tenant "+culprit+" is not followed") {
			t.Errorf("%s: %q", culprit, plan.Faults)
		}
		cores[culprit] = *old.Tenancy.Tenants[culprit].Reserve.CPU
		for name, want := range cores {
			if got := *next.Tenancy.Tenants[name].Reserve.CPU; got != want {
				t.Errorf("%s: %s reserves %v, want %v", culprit, name, got, want)
			}
		}
	}
}

func TestAnyContentsGiveAValidTenancyThatSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var cluster Cluster
		for range 4 {
			c := Contents{Tenants: map[string]Tenant{}, Partitions: map[string]bool{}}
			if rapid.Bool().Draw(t, "gpu") {
				c.Partitions["gpu"] = true
			}
			for _, name := range []string{"a", "a/x", "a/x/p", "a/x/q", "a/y", "a/z", "b"} {
				if _, above := c.Tenants[path.Dir(name)]; !above && len(name) > 1 {
					continue
				}
				share := api.Share{Reserve: api.Quota{CPU: new(float64(rapid.IntRange(0, 9).Draw(t, "cpu")))}}
				switch rapid.IntRange(0, 7).Draw(t, name) {
				case 0:
				case 1:
					c.Tenants[name] = Tenant{Bad: true}
				case 2:
					c.Tenants[name] = Tenant{}
				case 3:
					c.Tenants[name] = Tenant{Shares: &api.TenantSpec{Partitions: map[string]api.Share{"gpu": share}}}
				default:
					c.Tenants[name] = Tenant{Shares: &api.TenantSpec{Share: share}}
				}
			}
			for round, settled := 0, false; !settled; round++ {
				next, plan := follow(t, c, cluster)
				if faults := next.Tenancy.ValidateWhole(); len(faults) > 0 || round > len(c.Tenants)+1 {
					t.Fatalf("round %d: %v", round, faults)
				}
				for name, tenant := range c.Tenants {
					if tenant.Bad && (!reflect.DeepEqual(next.Tenancy.Tenants[name], cluster.Tenancy.Tenants[name]) || slices.Contains(plan.GoneTenants, name)) {
						t.Fatalf("the bad entry %s has had an effect", name)
					}
				}
				cluster, settled = next, reflect.DeepEqual(next, cluster)
			}
		}
	})
}

func TestManyRemovalsAreHeld(t *testing.T) {
	contents := func(tenants, members int, shares bool) Contents {
		c := Contents{Tenants: map[string]Tenant{}, Members: map[api.Member]bool{}}
		for i := range tenants {
			if c.Tenants[fmt.Sprint("t", i)] = (Tenant{}); shares {
				c.Tenants[fmt.Sprint("t", i)] = Tenant{Shares: &api.TenantSpec{Share: api.Share{Weight: 2}}}
			}
		}
		for i := range members {
			c.Members[api.Member{Name: fmt.Sprint("user:", i), Binding: api.Bind(api.RoleViewer, "t0")}] = true
		}
		return c
	}
	old, _ := follow(t, contents(30, 30, true), Cluster{})
	for want, c := range map[string]Contents{
		"15 tenants, 15 members, 0 held": contents(15, 15, true),
		"0 tenants, 0 members, 1 held":   contents(14, 29, true),
		"0 tenants, 0 members, 2 held":   contents(29, 14, false),
		"1 tenants, 1 members, 1 held":   contents(29, 29, false),
	} {
		next, plan := follow(t, c, old)
		if got := fmt.Sprintf("%d tenants, %d members, %d held", len(plan.GoneTenants), len(plan.GoneMembers), len(plan.Held)); got != want || next.Tenancy.Tenants["t0"].Weight != 2 {
			t.Errorf("got %s and the weight %v, want %s", got, next.Tenancy.Tenants["t0"].Weight, want)
		}
	}
}

func TestSharesInDescriptions(t *testing.T) {
	for text, want := range map[string]string{
		"The web team":                                  "none",
		"\ufeff Hostler:\t{weight: 2} \r\n":             "2",
		"prose|hostler: weight: 3":                      "3",
		"hostlr: {weight: 2}":                           "looks like shares",
		"hostler: {weigth: 2}":                          `did you mean "weight"`,
		"hostler: {weight: 2}|hostler: {rank: 1}":       "join them",
		"hostler: {reserve: {cpu: 2}, limit: {cpu: 1}}": "above the limit",
	} {
		got := "none"
		if shares, err := sharesIn(strings.Split(text, "|")); err != nil {
			got = err.Error()
		} else if shares != nil {
			got = fmt.Sprint(shares.Weight)
		}
		if got != want && (len(want) < 5 || !strings.Contains(got, want)) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestMembersInRangesAreNotTakenForNone(t *testing.T) {
	r, binding := reading{Contents: Contents{Unread: map[api.Binding]bool{}}, roles: map[api.Binding]bool{}}, api.Bind(api.RoleOwner, "eng")
	err := r.addMembers(ldap.NewEntry("cn=owner,ou=eng", map[string][]string{"member": nil, "member;range=0-1499": {"cn=alice"}}), binding)
	if err != nil || !r.Unread[binding] || len(r.Faults) != 1 {
		t.Errorf("got %v and %+v", err, r.Contents)
	}
}

func TestTheDefaultsOfEachKindAreWellFormed(t *testing.T) {
	for _, kind := range []string{api.OpenLDAP, api.FreeIPA, api.ActiveDirectory} {
		if faults := Check(api.LDAP{Kind: kind, URLs: []string{"ldaps://ldap.example.com"}, UserBase: "DC=example, DC=com"}.WithDefaults()); len(faults) > 0 {
			t.Errorf("%s: %v", kind, faults)
		}
	}
}
