//go:build linux

package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// Restart back-off.
const (
	firstBackoff   = 250 * time.Millisecond
	longestBackoff = 30 * time.Second
	// stableAfter is how long a run must last to wipe out the failures before it.
	stableAfter = 10 * time.Second
	// failingAfter is how many short runs in a row make an instance count as failing.
	failingAfter = 4
)

// keepRunning starts or adopts the main process, and starts it again as its policy says.
func (w *worker) keepRunning(ctx context.Context, assignment link.Assignment) {
	defer func() { w.releaseMould() }()
	if assignment.Over && !w.record.Finished { // its end could not be saved, as on a full disk
		w.record.Finished, w.record.Unstarted = true, "its node has no record of how it ended"
	}
	for ; ctx.Err() == nil; w.resuming = false {
		if w.record.Finished {
			w.rest(ctx)
			return
		}
		process, err := w.inspect(ctx)
		adopted, idle := process.Running(), err == nil && !process.Running()
		if err == nil && w.resuming {
			w.instance.EndCommands(process.PID)
		}
		if adopted && w.agent.awaitNetwork(ctx) == nil {
			_ = w.attachLinks() // a failure is tried again, and reported for the node
		}
		if adopted {
			w.recallSecrets(ctx, assignment)
		}
		neverRan := process.PID == 0 && w.record.Restarts == 0 && (idle || !w.mayHaveRun)
		if idle {
			if !w.judgeExit(ctx, process) {
				continue
			}
			if w.resuming && w.failures == 0 {
				w.awaitEarlierServices(ctx, assignment)
			}
			process, err = w.start(ctx, assignment)
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			w.watchWithinTimeout(ctx, assignment, process, adopted)
			w.releaseMould()
			continue
		}
		w.failures++
		w.failing = true
		if w.template.Load().Spec.Restart == api.RestartNever && idle {
			w.record.Finished, w.record.Unstarted, w.record.Refused = true, "cannot start: "+err.Error(), neverRan
			_ = w.save() // a full disk may be the very cause
			continue
		}
		w.report(link.Status{State: api.StateStarting, Refused: neverRan, Reason: "cannot start: " + err.Error()})
		wake.Sleep(ctx, w.backoff())
	}
}

// inspect waits for a supervisor's word on an instance that has processes. To call that failing would have the leader replace it.
func (w *worker) inspect(ctx context.Context) (supervisor.Process, error) {
	for {
		process, err := w.agent.supervisor.Inspect(ctx, w.supervised())
		if err == nil || ctx.Err() != nil || len(w.group.Processes()) == 0 {
			return process, err
		}
		w.report(link.Status{State: api.StateRunning, Ready: w.isBalanced(), Reason: w.nameFullDisk(err).Error()})
		wake.Sleep(ctx, time.Second)
	}
}

func (w *worker) backoff() time.Duration {
	return min(firstBackoff<<min(w.failures-1, 10), longestBackoff)
}

// judgeExit applies the restart policy to a process that is not running, and waits
// out the back-off. It reports whether to start another.
func (w *worker) judgeExit(ctx context.Context, process supervisor.Process) bool {
	if process.PID != 0 {
		w.agent.setReady(ctx, w.instance.ID, false)
	}
	if w.record.TimedOut {
		w.record.Judged, w.record.Finished = process.Started, true
		if process.Exit != nil {
			w.record.LastExit = process.Exit
		}
		_ = w.save() // without it, a later agent comes to the same verdict
		return false
	}
	if process.Fenced && !process.Started.Equal(w.record.Judged) {
		w.record.Judged, w.record.Restarts = process.Started, w.record.Restarts+1
	}
	// What a reboot or a fence ended did not fail.
	exited := process.Exit != nil && !process.Started.Equal(w.record.Judged) && process.Boot == w.agent.kernel.BootID()
	if exited {
		w.record.Judged, w.record.LastExit = process.Started, w.withCause(*process.Exit)
		policy := w.template.Load().Spec.Restart
		w.record.Finished = policy == api.RestartNever || policy == api.RestartOnFailure && !w.lastRunFailed()
		if process.Exit.Time.Sub(process.Started) > stableAfter {
			w.failures = 0
		}
		if w.failures++; !w.record.Finished {
			w.record.Restarts++
		}
		_ = w.save()          // without it, a later agent judges the same exit again
		_ = w.group.Destroy() // children do not outlive the main process; start and remove insist on it
	}
	if w.pooled && process.PID != 0 && !w.record.Finished && !w.record.Cast.Equal(process.Started) {
		w.record.Finished, w.record.Unstarted = true, "its node has stopped it, or has restarted"
		_ = w.save() // without it, a later agent comes to the same verdict
	}
	if w.record.Finished {
		return false
	}
	if w.closeRun(process); exited {
		w.failing = w.failing || w.failures >= failingAfter
		w.report(link.Status{State: api.StateStarting, Reason: fmt.Sprintf("%s; restarting in %s", w.describeExit(), w.backoff())})
		return wake.Sleep(ctx, w.backoff())
	}
	return ctx.Err() == nil
}

// withCause adds what the driver and the cgroup know of an exit.
func (w *worker) withCause(exit api.Exit) *api.Exit {
	if machine := w.machine(); machine != nil {
		exit = machine.Outcome(w.instance, exit)
	}
	return w.withOOM(exit)
}

func (w *worker) withOOM(exit api.Exit) *api.Exit {
	exit.OutOfMemory = exit.Code != 0 && (exit.OutOfMemory || w.group.OOMKills() > 0)
	return &exit
}

// awaitEarlierServices keeps the order of after when a node comes back, which the leader kept when it placed them.
func (w *worker) awaitEarlierServices(ctx context.Context, assignment link.Assignment) {
	a := w.agent
	waitingFor := func() string {
		service := a.desired.Services[assignment.WorkloadKey()]
		for id, endpoint := range a.desired.Endpoints {
			if service == nil || endpoint.Leaving || endpoint.BlueprintKey() != service.BlueprintKey() || !slices.Contains(service.After, endpoint.Workload.Workload) {
				continue
			}
			if status := a.statuses[id]; a.workers[id] != nil && !status.Ready && status.State != api.StateSucceeded {
				return endpoint.Workload.Workload
			}
		}
		return ""
	}
	a.mu.Lock()
	name := waitingFor()
	a.mu.Unlock()
	if name != "" {
		w.report(link.Status{State: api.StateStarting, Reason: "waiting for " + name + " to be ready"})
		_ = a.await(ctx, func() bool { return waitingFor() == "" })
	}
}
