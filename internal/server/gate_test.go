package server

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
)

func TestEveryRouteHasARuleAndEveryRuleARoute(t *testing.T) {
	routed := map[string]bool{"describe": true}
	for pattern, action := range newLeader(t.Context(), Config{}).gate.actions {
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

func TestRateIsLimitedForEachCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := visits{accounts: map[string]*account{}}
		admitted := func(key string) (count int) {
			for ; ; count++ {
				leave, err := s.enter(&visit{}, key, credentialQuota)
				if leave(); err != nil {
					if problem := problemOf(err); problem.Status != http.StatusTooManyRequests || !problem.Retry {
						t.Fatalf("refused with %+v", problem)
					}
					return count
				}
			}
		}
		first, other := admitted("a"), admitted("b")
		time.Sleep(time.Second)
		if later := admitted("a"); first != 2000 || other != 2000 || later != 500 {
			t.Errorf("admitted %d at once, %d of another token, and %d a second later", first, other, later)
		}
	})
}
