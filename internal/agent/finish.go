//go:build linux

package agent

import (
	"context"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

// finish reports an instance whose record says that it has finished. The leader gives its CPU, memory,
// devices and host ports to others on that word, so nothing of it may still run, or ever run again.
func (w *worker) finish(ctx context.Context) {
	for err := w.vacate(); err != nil; err = w.vacate() {
		w.report(link.Status{State: api.StateStopping, Reason: "cannot end it: " + err.Error()})
		if !wake.Sleep(ctx, 2*time.Second) {
			return
		}
	}
	if w.yields && !w.lastRunFailed() {
		if w.yield(ctx); ctx.Err() != nil {
			return
		}
	}
	status := link.Status{State: api.StateSucceeded, Yield: w.record.Yield, Refused: w.record.Refused, Reason: w.describeExit()}
	if w.failing = w.lastRunFailed(); w.failing {
		status.State = api.StateFailed
	}
	w.report(status)
}

func (w *worker) vacate() error {
	err := w.group.Destroy()
	if kind := w.agent.drivers[w.record.Kind]; err == nil && kind != nil {
		_ = kind.Ended(w.instance) // removal tries again, and reports a failure
	}
	return err
}

// rest is finish for an instance that stays for its logs. It gives up its links too, of which a bridge takes only so many.
func (w *worker) rest(ctx context.Context) {
	if w.finish(ctx); ctx.Err() == nil {
		_ = w.agent.host.Detach(w.instance.Network, w.record.Attachments) // removal tries again, and reports a failure
	}
}

func (w *worker) lastRunFailed() bool {
	return w.record.Unstarted != "" || w.record.TimedOut || w.record.LastExit.Code != 0 || w.stoppedAsUnhealthy()
}

func (w *worker) stoppedAsUnhealthy() bool {
	return !w.record.Unhealthy.IsZero() && w.record.Unhealthy.Equal(w.record.Judged)
}

func (w *worker) describeExit() string {
	switch exit, spec := w.record.LastExit, w.template.Load().Spec; {
	case w.record.Unstarted != "":
		return w.record.Unstarted
	case w.record.TimedOut:
		return "timed out after " + spec.Timeout.String()
	case w.stoppedAsUnhealthy():
		return "was stopped for failing its health check"
	case exit.Code < 0 && slices.ContainsFunc(w.currentBoot().Signs, func(sign api.Sign) bool { return sign.Name == api.SignKernelPanic }):
		return "ended with a kernel panic"
	case exit.OutOfMemory && spec.Memory > 0:
		return exit.String() + " at its limit of " + spec.Memory.String()
	}
	return w.record.LastExit.String()
}
