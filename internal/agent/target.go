//go:build linux

package agent

import (
	"context"
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
)

// A target is an instance as a request found it. It uses only what its worker never changes.
type target struct {
	worker     *worker
	assignment link.Assignment
	status     link.Status
}

// find waits a moment, because a request can overtake the assignment that it is about.
func (a *Agent) find(ctx context.Context, id string) (t target, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if a.await(ctx, func() bool {
		assignment, w := a.desired.Assignments[id], a.workers[id]
		if assignment != nil && w != nil {
			t = target{w, *assignment, a.statuses[id]}
		}
		return t.status.State != "" // an agent that has just started may not know it yet
	}) != nil && t.worker == nil {
		return t, api.Problemf(http.StatusNotFound, "the instance %s is not on this node any more; `hostler ps` shows what has become of it", id)
	}
	return t, nil
}

func (t target) driver() driver.Driver {
	return t.worker.agent.drivers[t.worker.template.Load().Spec.Kind]
}

// requireKept refuses to add to the directory of an instance that is being removed. The caller holds giving.
func (t target) requireKept() error {
	if t.worker.removing {
		return api.Problemf(http.StatusConflict, "%s is being removed; `hostler ps` shows whether another takes its place", t.assignment.Name())
	}
	return nil
}

func (t target) requireRunning() error {
	if t.status.PID == 0 {
		return api.Problemf(http.StatusConflict, "%s is not running; `hostler why %[1]s` says why", t.assignment.Name())
	}
	return t.requireUnpaused()
}

func (t target) requireUnpaused() error {
	if t.status.State == api.StatePaused {
		return api.Problemf(http.StatusConflict, "%s is paused; `hostler vm resume %[1]s` has it go on", t.assignment.Name())
	}
	return nil
}
