package api

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Limits on the settings for CI jobs.
const (
	maxForges      = 16
	maxForgeRules  = 500
	maxClaimValues = 64
)

// JobPrefix starts the name of a CI job as a Caller, which goes on with RULE/JOB.
const JobPrefix = "job:"

// Forges says which CI jobs may trade their forge's ID token for a leaser's token.
type Forges struct {
	Forges []Forge `json:"forges"`
}

// A Forge is GitHub, a GitLab or a Forgejo, which gives its jobs ID tokens.
type Forge struct {
	Issuer
	Audience string      `json:"audience" doc:"What a job must have asked its token for; best the cluster's own URL."`
	Rules    []ForgeRule `json:"rules" doc:"The first that matches counts."`
}

// A ForgeRule makes the jobs whose claims match it leasers of a tenant.
type ForgeRule struct {
	Name   string              `json:"name"`
	Claims map[string][]string `json:"claims" doc:"Each claim must match one of its values, in which * stands for any text."`
	Tenant string              `json:"tenant"`
	TTL    Duration            `json:"ttl,omitempty" doc:"How long the token lasts. Default: 1h."`
}

// Life returns how long the rule's tokens last.
func (r ForgeRule) Life() Duration { return cmp.Or(r.TTL, DefaultForgeTTL) }

// Matches reports whether a job meets the rule. Claim returns the values that the job has under a name.
func (r ForgeRule) Matches(claim func(name string) []string) bool {
	for name, patterns := range r.Claims {
		if !slices.ContainsFunc(claim(name), func(value string) bool {
			return slices.ContainsFunc(patterns, func(pattern string) bool { return matchesClaim(pattern, value) })
		}) {
			return false
		}
	}
	return len(r.Claims) > 0
}

func matchesClaim(pattern, value string) bool {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return pattern == value
	}
	rest, found := strings.CutPrefix(value, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if found {
			_, rest, found = strings.Cut(rest, part)
		}
	}
	return found && strings.HasSuffix(rest, parts[len(parts)-1])
}

// Tenants returns the tenants that the rules name.
func (f Forges) Tenants() (tenants []string) {
	for _, forge := range f.Forges {
		for _, rule := range forge.Rules {
			tenants = append(tenants, rule.Tenant)
		}
	}
	return tenants
}

// Validate returns every fault in the settings.
func (f Forges) Validate() []FieldError {
	var errs []FieldError
	list := field{errs: &errs}.at("forges")
	if len(f.Forges) == 0 {
		list.fail("name at least one forge; `hostler sign-in rm forge` turns the method off")
	}
	if rules := len(f.Tenants()); len(f.Forges) > maxForges || rules > maxForgeRules {
		list.fail("there are %d forges and %d rules; the limits are %d and %d", len(f.Forges), rules, maxForges, maxForgeRules)
		return errs
	}
	issuers, names := map[string]bool{}, map[string]bool{}
	for i, forge := range f.Forges {
		at := list.item(i)
		if forge.validate(at); issuers[forge.URL] {
			at.at("issuer").fail("an earlier forge has this issuer; put the rules of both in one")
		}
		issuers[forge.URL] = true
		at.at("audience").claimText(forge.Audience, "give the URL by which jobs know this cluster, like https://hostler.example.com:7460")
		if len(forge.Rules) == 0 {
			at.at("rules").fail("give at least one rule, like {name: web, claims: {repository: acme/web}, tenant: eng/ci}")
		}
		for j, rule := range forge.Rules {
			at := at.at("rules").item(j)
			if at.at("name").check(CheckLabel(rule.Name)) && names[rule.Name] {
				at.at("name").fail("an earlier rule is named %s; choose another name", rule.Name)
			}
			names[rule.Name] = true
			rule.validate(at)
		}
	}
	return errs
}

func (r ForgeRule) validate(f field) {
	f.at("tenant").check(CheckTenantName(r.Tenant))
	f.at("ttl").tokenLife(r.Life(), maxForgeTTL)
	values, pinned, claims := 0, false, f.at("claims")
	var premises []field
	for _, name := range slices.Sorted(maps.Keys(r.Claims)) {
		at, patterns := claims.at(name), r.Claims[name]
		if at.name().claimText(name, "name a claim"); len(patterns) == 0 {
			at.fail("give a value; without one no job would match")
		}
		for i, pattern := range patterns {
			at.item(i).claimText(pattern, "give a value")
		}
		values, premises = values+len(patterns), append(premises, at)
		pinned = pinned || !slices.ContainsFunc(patterns, func(pattern string) bool { return !pinsOwner(name, pattern) })
	}
	if values > maxClaimValues {
		claims.fail("there are %d values; the limit is %d, so split the rule", values, maxClaimValues)
	}
	if !pinned {
		claims.given(premises...).fail("anybody with a project on the forge could match; pin repository, repository_owner, project_path, namespace_path, " +
			"one of their IDs, or a sub that starts with one, to an exact value or to one like acme/*")
	}
}

// pinsOwner reports whether a claim's pattern says whose the job is. Any stranger can give a project
// a branch called main, or take the name acme-fans, which acme* matches.
func pinsOwner(claim, pattern string) bool {
	if claim == "sub" { // such as repo:acme/web:ref:refs/heads/main; on GitHub a project chooses what it is made of
		claim, pattern, _ = strings.Cut(pattern, ":")
		if pattern, _, _ = strings.Cut(pattern, ":"); claim == "repo" {
			claim = "repository"
		}
	}
	switch owner, _, _ := strings.Cut(pattern, "/"); claim {
	case "repository", "repository_id", "repository_owner", "repository_owner_id", "enterprise", "enterprise_id",
		"project_path", "project_id", "namespace_path", "namespace_id":
		return owner != "" && !strings.Contains(owner, "*")
	}
	return false
}
