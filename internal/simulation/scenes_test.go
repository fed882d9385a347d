//go:build linux

package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A scene is a course of faults that is too rare to be left to the seeds.

func TestAJobStaysFinishedThoughItsNodeCouldNotRecordThat(t *testing.T) {
	playSeed(t, 1, newAuthority(t), func(w *world) {
		fail := func(step string) {
			for _, n := range w.nodes {
				w.change(func() { n.failing = step })
			}
		}
		fail("write record.json")
		w.users.apply("ci", variant{version: 2, count: 2})
		w.pass(time.Minute)
		w.terms()[0].Store.Read(func(v *store.View) {
			if !slices.ContainsFunc(state.InstancesOf(v, "default:ci/batch"), func(i *state.Instance) bool { return !i.Ended.IsZero() && i.Status.Refused }) {
				t.Error("no instance of the job has failed to start")
			}
		})
		fail("")
		for _, n := range w.nodes {
			n.kill(time.Second, false, func() {})
		}
	})
}
