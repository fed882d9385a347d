//go:build linux

package agent

import (
	"context"
	"errors"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/supervisor"
)

// renewLease passes the leader's word on to the supervisor, which is what acts on its absence.
func (a *Agent) renewLease(clock time.Duration) {
	if err := a.supervisor.RenewLease(clock); err != nil {
		a.config.Log.Error("cannot record the node's lease; exclusive instances will stop", "error", err)
	}
	a.changed.Notify()
}

// fence returns nil for an instance that is not exclusive.
func (w *worker) fence() *supervisor.Fence {
	if w.template.Load() == nil || !w.template.Load().Spec.Exclusive {
		return nil
	}
	grace := w.template.Load().Spec.Grace()
	return &supervisor.Fence{
		Lease: w.agent.supervisor.LeasePath(), After: grace, Notice: min(w.record.StopGrace.Std(), grace/3), Signal: w.record.StopSignal, Cgroup: w.instance.Cgroup,
		Floating: w.floatingTag,
	}
}

// awaitLease returns once an exclusive instance may start. A lease comes after the assignments of its
// link, so an instance that the leader has given up is told to stop before it could start again.
func (w *worker) awaitLease(ctx context.Context) error {
	fence := w.fence()
	if fence != nil {
		w.awaitSoleRight(ctx, fence.After)
	}
	if fence == nil || w.agent.supervisor.Left(*fence) > 2*link.BeatEvery {
		return context.Cause(ctx)
	}
	w.report(link.Status{State: api.StateStarting, Reason: "waiting for a lease from the leader"})
	w.agent.beatBell.Ring()
	return errors.Join(w.agent.changed.Until(ctx, func() bool { return w.agent.supervisor.Left(*fence) > 2*link.BeatEvery }), context.Cause(ctx))
}

// fenceForLaunch ties a launch to the present lease. A later one may follow the news that the instance has been given up, however long its start has been under way.
func (w *worker) fenceForLaunch(ctx context.Context) (*supervisor.Fence, error) {
	fence := w.fence()
	if fence == nil {
		return nil, nil
	}
	fence.LaunchBy = w.agent.kernel.Clock() + w.agent.supervisor.Left(*fence)
	return fence, context.Cause(ctx)
}
