package policy_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/policy"
)

var oneNode = []netip.Addr{netip.MustParseAddr("192.0.2.1")}

// declare reads a blueprint whose services are web, api and db. It takes further keys for web and db, and then for the whole.
func declare(t *testing.T, name, web, db, rest string) api.Blueprint {
	t.Helper()
	b := read(t, fmt.Sprintf("{name: %s, services: {web: {image: a, %s}, api: {image: a}, db: {image: a, %s}}, %s}", name, web, db, rest))[0]
	b.Tenant = cmp.Or(b.Tenant, "default")
	return b
}

func wantFault(t *testing.T, faults []api.FieldError, want string) {
	t.Helper()
	if want == "" && len(faults) > 0 || want != "" && (len(faults) != 1 || !strings.HasSuffix(faults[0].Message, want)) {
		t.Errorf("got %v, want %q", faults, want)
	}
}

func TestAssertions(t *testing.T) {
	const public, chain = `publish: "8080:80"`, "{from: web, to: api, ports: 8000}, {from: api, to: db, ports: [5432, 5433]}"
	for _, test := range []struct{ web, db, allow, assert, want string }{
		{public, "", chain, "never: {from: outside, to: db}", "outside -> web (80, published as 8080/tcp) -> api (8000) -> db (5432, 5433)"},
		{public, "", chain, "never: {from: outside, to: db, direct: true}", ""},
		{public, "", chain, "never: {from: outside, to: db, ports: [22, 5432/udp]}", ""},
		{public, "", chain, "never: {from: db, to: [web, api, db, outside]}", ""},
		{public, "networks: back", chain, "never: {from: outside, to: db}", ""},
		{public, "", chain, "only: {from: outside, to: db, through: api}", ""},
		{public, "", chain + ", {from: web, to: db, ports: all}", "only: {from: web, to: db, through: api}", "web -> db (all)"},
		{public, "", chain, "always: {from: [outside, web], to: [api, db]}", ""},
		{public, "", chain, "always: {from: web, to: db, direct: true}", "no path leads from web to db"},
		{public, "", chain, "always: {from: api, to: db, ports: 5432-5433}", ""},
		{public, "", chain, "always: {from: api, to: db, ports: 5430-5440}", "no path leads from api to db on 5430-5431, 5434-5440"},
		{public, "", "", "always: {from: outside, to: web, ports: [80, 8080]}", ""},

		{`publish: "127.0.0.1:8080:80"`, "", "", "never: {from: outside, to: web}", ""},
		{"publish: {port: 80, from: 10.0.0.0/8}", "", "", "never: {from: 172.16.0.0/12, to: web}", ""},
		{"publish: {port: 80, from: 10.0.0.0/8}", "", "", "never: {from: outside, to: web}", "outside -> web (80, published as 80/tcp)"},
		{"publish: {port: 80, from: 10.0.0.0/8}", "", "", "always: {from: outside, to: web}", "no path leads from outside to web"},
		{"routes: {host: shop.example.com, port: 81}", "", "", "never: {from: outside, to: web}", "outside -> web (81, route shop.example.com)"},
		{"", "", "{from: outside, to: db, ports: 22}", "never: {from: outside, to: db}", ""},
		{"", "floating: lan", "{from: 10.1.0.0/16, to: db, ports: 22}", "never: {from: 10.0.0.0/8, to: db}", "10.0.0.0/8 -> db (22, floating address)"},

		{"", "host_network: true", "", "never: {from: outside, to: db, ports: 22}", "outside -> db (all, host network)"},
		{"", "host_network: true", "", "never: {from: db, to: example.com}", "db -> example.com (all, host network)"},
		{"host_network: true", `publish: "127.0.0.1:5432:5432"`, "", "never: {from: outside, to: db}", "web (all, host network) -> db (5432, published as 127.0.0.1:5432/tcp)"},
		{"", public, "{from: web, to: 192.0.2.0/24, ports: 8080}", "never: {from: web, to: db}", "web -> db (80, published as 8080/tcp)"},
		{"", "host_network: true", "{from: web, to: 169.254.212.0/22, ports: 5432}", "never: {from: web, to: db}", "web -> db (5432, host network)"},
		{"host_network: true", public, "", "always: {from: web, to: [db, outside]}", ""},
		{"", public, "{from: web, to: 192.0.2.0/24, ports: 80}, {from: web, to: outside, ports: all}", "never: {from: web, to: db}", ""},

		{"", "", `{from: web, to: "*.example.com", ports: 443}`, "never: {from: web, to: outside}", "web -> outside (443)"},
		{"", "", `{from: web, to: "*.example.com", ports: 443}`, "always: {from: web, to: a.example.com}", ""},
		{"", "", "{from: web, to: a.example.com, ports: 443}", `never: {from: web, to: "*.example.com"}`, "web -> *.example.com (443)"},
		{"", "", "{from: web, to: outside, ports: 443}", "never: {from: web, to: [192.0.2.1, 169.254.0.0/16]}", ""},
	} {
		t.Run(test.assert, func(t *testing.T) {
			b := declare(t, "shop", test.web, test.db, fmt.Sprintf("allow: [%s], assert: [{%s}]", test.allow, test.assert))
			wantFault(t, policy.TrafficIn([]api.Blueprint{b}, oneNode).Check(b), test.want)
		})
	}
}

func TestBadAssertions(t *testing.T) {
	for assertion, want := range map[string]string{
		"":                                                          "the assertion is empty",
		"never: {from: web}":                                        `"to" is required`,
		"never: {from: web, to: wbe}":                               `did you mean "web"?`,
		"never: {from: a.com, to: web}":                             "a host name can only be a target",
		"never: {from: outside, to: a.com}":                         "needs only workloads on one side",
		"only: {from: outside, to: web}":                            `"through" is required`,
		"never: {from: web, to: web, ports: 0}":                     "is not a port",
		"never: {from: web, to: web, through: web}":                 `"through" goes with "only"`,
		"only: {from: web, to: web, through: outside}":              "only through workloads",
		"never: {from: web, to: web}, always: {from: web, to: web}": "has one of",
	} {
		_, err := blueprint.Read(strings.NewReader("{name: shop, services: {web: {image: a}}, assert: [{"+assertion+"}]}"), "shop.yaml", ".")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("{%s}: got %v, want only %q", assertion, err, want)
		}
	}
}

func TestAFileAloneIsJudgedByWhatItTells(t *testing.T) {
	const allow = "allow: [{from: web, to: billing/api, ports: 443}, {from: billing/api, to: db, ports: 5432}], "
	for assertion, want := range map[string]string{
		"never: {from: web, to: db}":                         "web -> billing/api (443) -> db (5432)",
		"always: {from: web, to: api}":                       "",
		"always: {from: api, to: billing/api, direct: true}": "",
		"always: {from: web, to: api, direct: true}":         "no path leads from web to api",
	} {
		b := declare(t, "shop", "", "", allow+"assert: {"+assertion+"}")
		wantFault(t, policy.TrafficOf([]api.Blueprint{b}).Check(b), want)
	}
}

func TestAnotherBlueprintsAssertions(t *testing.T) {
	shop := declare(t, "shop", "", "", "assert: [{never: {from: outside, to: db}}, {always: {from: web, to: billing/api}}]")
	const needed = "{from: shop/web, to: api, ports: 443}"
	billing := declare(t, "billing", "", "", "allow: ["+needed+"]")
	leaky := declare(t, "billing", "publish: 80", "", "allow: ["+needed+", {from: web, to: shop/db, ports: 5432}]")

	faults, warnings := policy.Cluster{}.Review(shop)
	if len(faults) > 0 || len(warnings) != 1 || !strings.Contains(warnings[0], "billing/api does not exist") {
		t.Errorf("before billing is there: %v, %q", faults, warnings)
	}
	cluster := policy.Cluster{Blueprints: []api.Blueprint{billing, shop}}
	faults, _ = cluster.Review(leaky)
	wantFault(t, faults, `"never outside to db" of shop: outside -> web (80, published as 80/tcp) -> shop/db (5432)`)
	faults, _ = cluster.Review(declare(t, "billing", "", "", ""))
	wantFault(t, faults, "no path leads from web to billing/api")

	broken := policy.Cluster{Blueprints: []api.Blueprint{leaky, shop}}
	faults, _ = broken.Review(shop)
	wantFault(t, faults, "outside -> billing/web (80, published as 80/tcp) -> db (5432, by a rule of billing)")
	if faults, warnings = broken.Review(declare(t, "bystander", "", "", "")); len(faults) > 0 || len(warnings) != 1 {
		t.Errorf("a bystander gets %v, %q", faults, warnings)
	}
	if warnings = cluster.ReviewRemoval(billing); len(warnings) != 1 || !strings.Contains(warnings[0], "always web to billing/api") {
		t.Errorf("destroying billing warns %q", warnings)
	}
}

// The naive twin asks reach about every pair.
func TestAssertionsAgreeWithReach(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e"}
	rapid.Check(t, func(t *rapid.T) {
		ends, port := rapid.SampledFrom(append([]string{"outside"}, names...)), rapid.SampledFrom([]string{"80", "81"})
		b := api.Blueprint{Name: "shop", Tenant: "default", Services: map[string]api.Service{}, Pools: map[string]api.Pool{}}
		for _, name := range names {
			template := api.Template{Networks: rapid.SampledFrom([][]string{nil, {"back"}, {"default", "back"}}).Draw(t, "networks")}
			switch rapid.IntRange(0, 3).Draw(t, "kind") {
			case 0:
				b.Pools[name] = api.Pool{Template: template}
			case 1:
				b.Services[name] = api.Service{Template: template, Publish: []api.Publish{{Port: 80}}}
			default:
				b.Services[name] = api.Service{Template: template}
			}
		}
		for range rapid.IntRange(0, 6).Draw(t, "rules") {
			b.Allow = append(b.Allow, api.Rule{From: rapid.SliceOfN(ends, 1, 3).Draw(t, "from"), To: rapid.SliceOfN(ends, 1, 3).Draw(t, "to"), Ports: []string{port.Draw(t, "port")}})
		}
		b = b.WithDefaults()
		world := policy.WorldOf([]api.Blueprint{b})
		allowed := func(from, to string, ports ...string) bool {
			return slices.ContainsFunc(ports, func(port string) bool {
				verdict, _ := world.Reach(policy.Question{Tenant: b.Tenant, Blueprint: b.Name, From: from, To: to, Port: port})
				return verdict.Allowed
			})
		}
		from, to, last, through := ends.Draw(t, "from"), ends.Draw(t, "to"), port.Draw(t, "last"), rapid.SampledFrom(names).Draw(t, "through")
		leads := func(avoided string) bool {
			reached := []string{from}
			for i := 0; i < len(reached) && from != avoided && to != avoided; i++ {
				if allowed(reached[i], to, last) {
					return true
				}
				for _, name := range names {
					if name != avoided && !slices.Contains(reached, name) && allowed(reached[i], name, "80", "81") {
						reached = append(reached, name)
					}
				}
			}
			return false
		}
		claim := api.Claim{From: []string{from}, To: []string{to}, Ports: []string{last}}
		direct, avoiding := claim, claim
		direct.Direct, avoiding.Through = true, []string{through}
		for assertion, holds := range map[api.Assertion]bool{
			{Never: &claim}: !leads(""), {Always: &claim}: leads(""), {Only: &avoiding}: !leads(through),
			{Never: &direct}: !allowed(from, to, last), {Always: &direct}: allowed(from, to, last),
		} {
			b.Assert = []api.Assertion{assertion}
			if faults := policy.TrafficIn([]api.Blueprint{b}, nil).Check(b); holds != (len(faults) == 0) {
				t.Fatalf("by reach %q is %v, and the faults are %v", assertion, holds, faults)
			}
		}
	})
}
