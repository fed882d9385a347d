package link_test

import (
	"encoding/json"
	"testing"

	"github.com/hostler/hostler/internal/link"
)

func TestWhatANewerLeaderAddsIsNotDroppedInSilence(t *testing.T) {
	var delta link.Delta
	if err := json.Unmarshal([]byte(`{"generation": 7,
		"templates": {"plain": {"spec": {"image": "a"}}, "new": {"spec": {"image": "b", "health": {"grpc": true}}}, "gone": null},
		"assignments": {"plain": {"id": "plain"}, "new": {"id": "new", "numa": 1}},
		"policies": {
			"plain": {"rules": [{"from": ["a"], "to": ["b"]}]},
			"rule": {"rules": [{"from": ["a"], "to": ["b"], "hours": "9-17"}, {"from": ["c"], "to": ["d"]}]},
			"whole": {"rules": [{"from": ["a"], "to": ["b"]}], "deny": ["b"]}}}`), &delta); err != nil {
		t.Fatal(err)
	}
	if _, removed := delta.Templates["gone"]; delta.Unknown == "" || delta.Generation != 7 || !removed || delta.Templates["new"].Spec.Image != "b" {
		t.Errorf("the delta is %+v", delta)
	}
	got := [...]string{delta.Templates["plain"].Unknown, delta.Templates["new"].Unknown, delta.Assignments["plain"].Unknown, delta.Assignments["new"].Unknown}
	if got != [...]string{"", `"grpc"`, "", `"numa"`} {
		t.Errorf("the unknown keys are %q", got)
	}
	plain, rule, whole := delta.Policies["plain"].Rules, delta.Policies["rule"].Rules, delta.Policies["whole"].Rules
	if len(plain) != 1 || len(rule) != 1 || rule[0].From[0] != "c" || len(whole) != 0 {
		t.Errorf("the rules are %v, %v and %v", plain, rule, whole)
	}
}
