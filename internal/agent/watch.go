//go:build linux

package agent

import (
	"context"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/panics"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// watch reports on a running process until it exits or ctx ends.
func (w *worker) watch(ctx context.Context, assignment link.Assignment, process supervisor.Process, adopted bool) {
	alive, exited := context.WithCancel(ctx)
	supervised := w.supervised()
	var waiting sync.WaitGroup
	var anticipating sync.Once
	var reset time.Time
	defer func() {
		if waiting.Wait(); !reset.IsZero() {
			w.beginAfterReset(ctx, reset)
		}
	}()
	defer panics.Handle(w.fail) // or a panic would wait, above, for the process to end
	waiting.Go(w.guarded(func() {
		defer exited()
		_, _ = w.agent.supervisor.Wait(alive, supervised)
	}))
	machine := w.machine()
	if machine != nil && !w.attend(alive, assignment, process, &waiting) {
		return
	}
	waiting.Go(w.guarded(func() { w.keepCredentials(alive) }))
	if machine != nil {
		waiting.Go(w.guarded(func() {
			if machine.AwaitReset(alive, w.instance) {
				reset = time.Now()
				exited() // the caller finds that it still runs, and watches it afresh
			}
		}))
	}
	report := func(ready bool, reason string) {
		if ready && w.casting && w.cast(ctx, process) {
			<-alive.Done()
			return
		}
		if ready {
			w.failing = false
			anticipating.Do(func() { waiting.Go(w.guarded(func() { w.anticipate(alive, process.PID) })) })
		}
		if reason == "" && w.record.LastExit != nil {
			reason = "last run " + w.describeExit()
		} else if ready && w.unfit != nil {
			reason = w.unfit.Error()
		}
		if w.agent.setReady(alive, w.instance.ID, ready); alive.Err() == nil {
			w.report(link.Status{State: api.StateRunning, Ready: ready, Reason: reason, PID: process.PID, Started: process.Started})
		}
	}
	// An adopted instance keeps its place in the balancer until a check says otherwise.
	ready := adopted && w.isBalanced() && (machine == nil || w.currentBoot().Up)
	if report(ready, ""); machine != nil && !w.awaitUp(alive, report) || !w.runPrepare(alive, process, report) {
		return
	}
	if health := w.template.Load().Spec.Health; health != nil {
		if w.check(alive, *health, process, ready, report) {
			w.record.Unhealthy = process.Started
			_ = w.save()
			w.stopUnhealthy(alive)
		}
	} else if !ready && w.awaitSettled(alive, process) {
		report(true, "")
	}
}

// awaitSettled stands in for a health check. A program has started up when it
// stops working and waits, so one that fails while starting is never taken for
// ready, and one that starts quickly is not kept waiting. A busy one gets a second.
func (w *worker) awaitSettled(ctx context.Context, process supervisor.Process) bool {
	const window, longest = 5 * time.Millisecond, time.Second
	deadline := process.Started.Add(longest)
	if w.machine() != nil {
		return w.failures == 0 || wake.Sleep(ctx, longest) // its driver has waited for the same
	}
	if w.failures > 0 {
		return wake.Sleep(ctx, min(time.Until(deadline), longest)) // it has fooled us once
	}
	group := w.group
	for range longest / window {
		before, asleep := group.CPUTime(), group.Asleep()
		if !wake.Sleep(ctx, window) {
			return false
		}
		if asleep && group.Asleep() && group.CPUTime()-before < window/20 {
			return true
		}
	}
	// A process that has exited is not asleep either, and its exit is on its way.
	return ctx.Err() == nil
}
