package policy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
)

func TestAnAssertionEndsAtItsTenantsBorder(t *testing.T) {
	const offer, consent = `{from: api, to: "default:shop/api", ports: 443}`, `allow: [{from: "eng:tool/api", to: api, ports: 443-444}, {from: api, to: db, ports: 5432}], `
	exposed := declare(t, "tool", "publish: 80", "", "tenant: eng, allow: [{from: web, to: api, ports: 80}, "+offer+"]")
	silent := declare(t, "tool", "", "", "tenant: eng")
	const path, missing = "eng:tool/api -> api (443-444) -> db (5432)", "no path leads from eng:tool/api to api"
	for assertion, want := range map[string][2]string{
		`never: {from: outside, to: [db, "eng:tool/web"]}`:        {"", ""},
		`never: {from: "eng:tool/web", to: db}`:                   {"", ""},
		`never: {from: "eng:tool/api", to: db}`:                   {path, path},
		`always: {from: "eng:tool/api", to: api}`:                 {"", missing},
		`always: {from: "eng:tool/api", to: api, ports: 443-444}`: {missing + " on 444", missing + " on 443-444"},
	} {
		shop := declare(t, "shop", "", "", consent+"assert: {"+assertion+"}")
		for i, tool := range []api.Blueprint{exposed, silent} {
			faults, _ := policy.Cluster{Blueprints: []api.Blueprint{tool}, Nodes: oneNode}.Review(shop)
			wantFault(t, faults, want[i])
			if faults, warnings := (policy.Cluster{Blueprints: []api.Blueprint{shop, exposed}, Nodes: oneNode}).Review(tool); len(faults)+len(warnings) > 0 {
				t.Errorf("%s holds up another tenant: %v, %q", assertion, faults, warnings)
			}
		}
	}
}

func TestReachTellsATenantOnlyItsOwnSide(t *testing.T) {
	w := policy.WorldOf(read(t, shop, `{name: bank, tenant: ops, services: {api: {image: x, publish: 81}, safe: {image: x}},
		allow: [{from: ["eng:shop/web", safe], to: api, ports: 15-30}, {from: safe, to: "eng:shop/db", ports: 1}]}`))
	w.Endpoints = []link.Endpoint{{
		Workload:   link.Workload{Tenant: "ops", Blueprint: "bank", Workload: "safe"},
		Interfaces: []link.Interface{{Network: "default", Address: netip.MustParseAddr("10.1.0.5")}},
	}}
	const neither = "neither end is a workload of a tenant that you can view"
	for question, want := range map[string]string{
		"eng shop/web ops:bank/api 15":      "shop allows web to ops:bank/api on 10-20",
		"ops eng:shop/web bank/api 15":      "bank allows eng:shop/web, safe to api on 15-30",
		"eng shop/web ops:bank/api 14":      "a rule between tenants needs both to declare it, and ops:bank does not",
		"eng shop/web ops:bank/api 21":      "no rule allows",
		"eng ops:bank/safe shop/db 1":       "no rule allows",
		"eng ops:bank/absent shop/db 1":     "no rule allows",
		"eng ops:bank/safe ops:bank/api 15": neither,
		"eng outside ops:bank/api 81":       neither,
		"eng 10.1.0.5 outside 1":            "ask about a workload and another end",
		"eng shop/web shop/safe 1":          `no workload is named "shop/safe"`,
	} {
		words := strings.Fields(question)
		answer, err := w.Reach(policy.Question{Tenant: words[0], From: words[1], To: words[2], Port: words[3], Sees: api.SightOf(words[0])})
		if err != nil {
			answer.Reason = err.Error()
		}
		if !strings.HasPrefix(answer.Reason, want) || err != nil && strings.Contains(answer.Reason, "bank/safe") {
			t.Errorf("%s: got %q, want %q", question, answer.Reason, want)
		}
	}
}

// Whatever a tenant declares that has agreed on nothing with eng, eng gets the answers of a cluster without it.
func TestAStrangerChangesNoAnswer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		own, stranger := drawBlueprint(t, "eng:shop"), drawBlueprint(t, "ops:shop")
		// One of the two names nothing of the other.
		mute, other := &own, "ops:"
		if rapid.Bool().Draw(t, "the stranger is mute") {
			mute, other = &stranger, "eng:"
		}
		mute.Allow = slices.DeleteFunc(mute.Allow, func(r api.Rule) bool { return strings.Contains(r.String(), other) })
		ends := []string{"outside", "eng:shop/a", "eng:shop/b", "ops:shop/a", "ops:shop/c", "safe", "shop/c"}
		from, to := rapid.SampledFrom(ends).Draw(t, "from"), rapid.SampledFrom(ends).Draw(t, "to")
		claim := &api.Claim{From: []string{from}, To: []string{to}}
		own.Assert = []api.Assertion{{Never: claim}, {Always: claim}}
		stranger.Assert = own.Assert
		answers := func(all ...api.Blueprint) string {
			verdict, err := policy.WorldOf(all).Reach(policy.Question{Tenant: "eng", From: from, To: to, Port: "1", Sees: api.SightOf("eng")})
			faults, warnings := policy.Cluster{Blueprints: all}.Review(own)
			graph, _ := policy.TrafficIn(all, nil).Graph("eng", "")
			return fmt.Sprint(verdict.Reason, err, faults, warnings, graph)
		}
		if alone, beside := answers(own), answers(own, stranger); alone != beside {
			t.Fatalf("alone:\n%s\nbeside a stranger:\n%s", alone, beside)
		}
	})
}

func TestNoRuleHoldsBetweenPools(t *testing.T) {
	b := read(t, `{name: ci, tenant: eng, services: {web: {image: x}}, pools: {a: {image: x}, b: {image: x}}, allow: {from: [a, web], to: b, ports: 1}}`)
	for from, want := range map[string]string{"a": "only if they belong to one lease", "web": "but not to an instance that is lent to a tenant other than eng"} {
		answer, err := policy.WorldOf(b).Reach(policy.Question{Tenant: "eng", Blueprint: "ci", From: from, To: "b", Port: "1"})
		if err != nil || answer.Allowed != (from == "web") || !strings.Contains(answer.Reason, want) {
			t.Errorf("from %s: got %+v, %v", from, answer, err)
		}
	}
}
