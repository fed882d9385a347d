//go:build linux

package agent

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/session"
	"github.com/hostler/hostler/internal/supervisor"
)

// watchWithinTimeout is watch, and stops a process that has run for as long as its template allows.
func (w *worker) watchWithinTimeout(ctx context.Context, assignment link.Assignment, process supervisor.Process, adopted bool) {
	timeout := w.template.Load().Spec.Timeout.Std()
	if timeout == 0 {
		w.watch(ctx, assignment, process, adopted)
		return
	}
	allowed, cancel := context.WithDeadline(ctx, process.Started.Add(timeout))
	defer cancel()
	if w.watch(allowed, assignment, process, adopted); allowed.Err() == nil || ctx.Err() != nil {
		return
	}
	if now, err := w.agent.supervisor.Inspect(ctx, w.supervised()); err == nil && !now.Running() {
		return // it has just made it
	}
	w.record.TimedOut = true // saved before the signal is sent
	_, _ = w.stop(ctx)
}

// limitAttached holds an attached instance's process to its timeout from now on. Once that
// has exited, the returned function ends the watch, and reports whether the time had run out.
func (w *worker) limitAttached(c *session.Child) (end func() (timedOut bool)) {
	timeout := w.template.Load().Spec.Timeout.Std()
	if timeout == 0 {
		return func() bool { return false }
	}
	var timedOut atomic.Bool
	signal := unix.Signal(w.record.StopSignal)
	stop := time.AfterFunc(timeout, func() {
		timedOut.Store(!c.Exited())
		c.Pass(signal)
	})
	kill := time.AfterFunc(timeout+w.record.StopGrace.Std(), func() { c.Signal(unix.SIGKILL) })
	return func() bool {
		stop.Stop()
		kill.Stop()
		return timedOut.Load()
	}
}
