package server

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestEveryRouteHasARuleAndEveryRuleARoute(t *testing.T) {
	routed := map[string]bool{"describe": true}
	for pattern, action := range newLeader(t.Context(), Config{}).withRoutes().gate.actions {
		action = strings.TrimSuffix(action, inLease)
		if routed[action] = true; rules[action] == (rule{}) {
			t.Errorf("%s has no rule", pattern)
		}
	}
	for action := range rules {
		if !routed[action] {
			t.Errorf("the rule for %s has no route", action)
		}
	}
}

func TestARouteWithoutARuleIsRefusedToTheAdmin(t *testing.T) {
	_, err := rules["unheard-of"].decide(nil, api.Caller{Roles: []api.Binding{{Role: api.RoleAdmin}}}, question{tenant: api.DefaultTenant})
	if err == nil || problemOf(err).Status != http.StatusForbidden {
		t.Fatalf("got %v, want a refusal", err)
	}
}
