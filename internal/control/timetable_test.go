package control

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// told returns the messages of the events that have a code.
func (w *world) told(code string) (messages []string) {
	w.settle()
	w.store.Read(func(v *store.View) {
		for _, event := range state.Events.All(v) {
			if event.Code == code {
				messages = append(messages, event.Message)
			}
		}
	})
	return messages
}

// doze lets time go by before the nodes act.
func (w *world) doze(d time.Duration) {
	time.Sleep(d)
	w.settle()
}

func (w *world) cronStatus() (status api.JobStatus) {
	w.store.Read(func(v *store.View) { status = JobStatus(v, state.Services.Get(v, "default:cron/tick")) })
	return status
}

// hourly applies cron/tick, and returns a moment after the hour. A bubble's clock starts at midnight.
func (w *world) hourly(keys string) {
	w.t.Helper()
	w.expect(w.submit("default", "cron", `jobs: {tick: {<<: *p, schedule: "@hourly", `+keys+`}}`), api.OperationSucceeded, "")
	w.doze(time.Second)
}

func TestATimetabledJobRunsAtItsTimesAndKeepsItsRuns(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.hourly("keep: 2, timezone: Asia/Tokyo")
		if status := w.cronStatus(); len(w.instances()) > 0 || status.State != api.StateScheduled || status.Next.Format(time.RFC3339) != "2000-01-01T10:00:00+09:00" {
			t.Fatalf("after the apply it is %+v", status)
		}
		for _, code := range []int{0, 1, 0, 0} {
			w.doze(time.Hour)
			w.want("running", len(w.at("cron/")), 1)
			w.exit(code, w.at("cron/")...)
		}
		w.want("two that succeeded and one that failed", len(w.instances()), 3)
		w.hourly("keep: 2, count: 2, env: {NEW: version}")
		w.want("running after another apply", len(w.at("cron/")), 0)
		if status := w.cronStatus(); status.State != api.StateSucceeded || status.Last.UTC().Hour() != 4 || status.Next.UTC().Hour() != 5 {
			t.Fatalf("between runs it is %+v", status)
		}
		w.doze(time.Hour)
		w.want("running the new version", len(w.at("cron/")), 2)
	})
}

func TestAChangeOfLeaderNeitherDoublesNorSkipsARun(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.hourly("")
		time.Sleep(time.Hour - time.Second + time.Millisecond) // the very moment at which it fires
		for range 3 {
			w.elect()
			w.settle()
			w.exit(0, w.at("cron/")...)
		}
		w.want("runs", len(w.instances()), 1)
		before := len(w.told("job.missed"))
		w.depose()
		time.Sleep(3*time.Hour + time.Minute)
		w.elect()
		if missed := w.told("job.missed")[before:]; len(missed) != 1 || !strings.Contains(missed[0], "3 runs from 2000-01-01T02:00:00Z on while the cluster had no leader") {
			t.Fatalf("the events are %q", missed)
		}
		w.exit(0, w.at("cron/")...)
		w.elect()
		w.settle()
		w.want("runs after the outage", len(w.instances()), 2)
	})
}

func TestOverlapPolicies(t *testing.T) {
	for policy, want := range map[api.Overlap][]int{api.OverlapWait: {2, 1, 1, 0}, api.OverlapSkip: {1, 0, 2, 0}, api.OverlapReplace: {3, 0, 0, 2}} {
		simulate(t, []string{"n1"}, func(w *world) {
			w.hourly("overlap: " + string(policy))
			runs := map[string]bool{}
			for range 3 {
				w.doze(time.Hour)
				w.want("running at once", len(w.at("cron/")), 1)
				runs[w.at("cron/")[0].ID] = true
			}
			w.exit(0, w.at("cron/")...)
			for _, owed := range w.at("cron/") {
				runs[owed.ID] = true
			}
			if got := []int{len(runs), len(w.told("job.delayed")), len(w.told("job.skipped")), len(w.told("job.replaced"))}; !slices.Equal(got, want) {
				t.Errorf("%s: the runs, delays, skips and replacements are %v, want %v", policy, got, want)
			}
		})
	}
}

func TestARestartRunsATimetabledJobNowAndTellsHowThatRunHasEnded(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.hourly("")
		w.doze(59 * time.Minute)
		restart, err := w.Restart(context.Background(), anyRequest, "cron/tick")
		w.must(err)
		w.settle()
		w.doze(2 * time.Minute)
		w.hourly("") // which neither waits for the run nor ends it
		w.expect(restart, api.OperationRunning, "")
		w.exit(3, w.at("cron/")...)
		w.expect(restart, api.OperationFailed, "exited with code 3")
		w.doze(verdictPatience + time.Second)
		w.want("the run that was owed", len(w.at("cron/")), 1)
	})
}

func TestATimetabledGangRunsAgainAfterFailingAndNotAtACountOfZero(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.hourly("gang: true, count: 2")
		for range 2 {
			w.doze(time.Hour)
			w.want("running", len(w.at("cron/")), 2)
			w.exit(1, w.at("cron/")[0])
			w.want("running after a failure", len(w.at("cron/")), 0)
		}
		w.hourly("gang: true, count: 0")
		w.doze(2 * time.Hour)
		w.hourly("gang: true, count: 2")
		w.want("runs", len(w.told("job.started")), 2)
		destroy, err := w.Destroy(context.Background(), anyRequest, "cron")
		w.must(err)
		w.settle()
		w.expect(destroy, api.OperationSucceeded, "")
	})
}
