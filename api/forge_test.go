package api_test

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
)

func TestAClaimsPatternMatchesAsItsRegularExpressionDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, value := rapid.StringMatching(`[ab/*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab/]{0,6}`).Draw(t, "value")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(value)
		rule := api.ForgeRule{Claims: map[string][]string{"sub": {pattern}}}
		if got := rule.Matches(func(string) []string { return []string{value} }); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
		if rule.Matches(func(string) []string { return nil }) {
			t.Fatal("a claim that is missing has matched")
		}
	})
}

func TestAForgesRuleMustSayWhoseTheJobIs(t *testing.T) {
	for claim, valid := range map[string]bool{
		"repository=acme/web": true, "repository=acme/*": true, "sub=repo:acme/*:ref:refs/heads/main": true, "namespace_id=7": true,
		"ref=refs/heads/main": false, "iss=https://forge.example.com": false, "repository=*": false, "repository=*/web": false,
		"repository_owner=acme*": false, "sub=repo:*": false, "repository=acme/web,*": false, "repository=": false,
		"sub=project_path:acme/web:*": true, "sub=repository_owner_id:7:*": true, "sub=environment:production": false, "sub=ref:refs/heads/*": false, "sub=repo:acme*:ref:refs/heads/main": false,
	} {
		name, values, _ := strings.Cut(claim, "=")
		rule := api.ForgeRule{Name: "web", Tenant: "eng", Claims: map[string][]string{name: strings.Split(values, ",")}}
		forge := api.Forge{Issuer: api.Issuer{URL: "https://forge.example.com"}, Audience: "hostler", Rules: []api.ForgeRule{rule}}
		if faults := (api.Forges{Forges: []api.Forge{forge}}).Validate(); (len(faults) == 0) != valid {
			t.Errorf("%s has the faults %v", claim, faults)
		}
	}
}
