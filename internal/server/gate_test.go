package server

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

func TestFirstMessage(t *testing.T) {
	frame := func(flags byte, payload []byte) []byte {
		out := []byte{flags, 0x80 | byte(len(payload))}
		if len(payload) > 125 {
			out = []byte{flags, 0x80 | 126, byte(len(payload) >> 8), byte(len(payload))}
		}
		mask := []byte{1, 2, 3, 4}
		out = append(out, mask...)
		for i, b := range payload {
			out = append(out, b^mask[i%4])
		}
		return out
	}
	long := bytes.Repeat([]byte("x"), 300)
	data := bytes.Join([][]byte{frame(0x02, []byte("ab")), frame(0x89, []byte("ping")), frame(0x80, long)}, nil)
	for n := range len(data) {
		if _, whole := firstMessage(data[:n]); whole {
			t.Fatalf("%d of %d bytes are taken for all", n, len(data))
		}
	}
	if message, whole := firstMessage(append(data, frame(0x82, []byte("next"))...)); !whole || string(message) != "ab"+string(long) {
		t.Errorf("got %q, %v", message, whole)
	}
	if _, whole := firstMessage(append([]byte{0x82, 0xff}, bytes.Repeat([]byte{0xff}, 20)...)); whole {
		t.Error("a frame of the largest length is taken for whole")
	}
}
