//go:build linux

package agent

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/linger"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// stop takes the instance out of its balancer and ends its main process. It fails only if ctx ends.
func (w *worker) stop(ctx context.Context) (supervisor.Process, error) {
	stopping := link.Status{State: api.StateStopping}
	if process, _ := w.agent.supervisor.Inspect(ctx, w.supervised()); process.Running() {
		stopping.PID, stopping.Started = process.PID, process.Started
	}
	w.report(stopping)
	if w.agent.setReady(ctx, w.instance.ID, false); stopping.PID != 0 && !w.pooled && !w.record.Judged.Equal(stopping.Started) {
		w.awaitClients(ctx, stopping.PID)
	}
	return w.terminate(ctx)
}

// awaitClients asks the node's connection tracking about a machine, whose sockets are in a kernel of its own.
func (w *worker) awaitClients(ctx context.Context, pid int) {
	if w.machine() == nil {
		linger.ForClientsOf(ctx, pid)
	} else if !w.hasty && w.record.Migration == "" {
		linger.ForClients(ctx, func() bool { return w.agent.host.HasClients(w.record.Attachments) })
	}
}

// terminate sends the stop signal, and SIGKILL when the grace period is over. It returns the process as it found it.
func (w *worker) terminate(ctx context.Context) (supervisor.Process, error) {
	keeper := w.agent.supervisor
	process, err := keeper.Inspect(ctx, w.supervised())
	if err != nil {
		return process, w.terminateUnsupervised(ctx)
	}
	if !process.Running() {
		return process, nil
	}
	machine, left := w.machine(), w.record.StopGrace.Std()
	if w.hasty || w.record.Migration != "" {
		left = 0
	}
	// An agent that takes over a stop sends no second signal, which many programs take as "now", and grants no more time.
	if !w.record.Judged.Equal(process.Started) || w.record.Signalled.Before(process.Started) {
		w.record.Judged = process.Started // we asked for this exit
		_ = w.save()
		if machine != nil || keeper.Signal(context.WithoutCancel(ctx), w.supervised(), w.record.StopSignal) == nil {
			w.record.Signalled = time.Now()
			_ = w.save()
		}
	}
	if w.record.Signalled.After(process.Started) {
		left -= max(time.Since(w.record.Signalled), 0)
	}
	grace, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	defer context.AfterFunc(w.hurried, cancel)()
	go w.guarded(func() { w.keepCredentials(grace) })()
	if machine != nil && left > 0 {
		signal := w.record.StopSignal
		go w.guarded(func() { machine.Shutdown(grace, w.instance, signal) })()
	}
	if _, err := keeper.Wait(grace, w.supervised()); err != nil && ctx.Err() == nil {
		if left > 0 {
			w.agent.config.Log.Warn("killing an instance that did not stop in time", "instance", w.instance.ID,
				"signal", api.SignalName(w.record.StopSignal), "grace", w.record.StopGrace)
		}
		_ = keeper.Signal(ctx, w.supervised(), sigKill)
	}
	if ctx.Err() != nil {
		return process, context.Cause(ctx)
	}
	if err := w.killAll(ctx); err != nil {
		return process, err
	}
	_, err = keeper.Wait(ctx, w.supervised())
	return process, err
}

// killAll returns once the instance has no process, children included. It fails only if ctx ends.
func (w *worker) killAll(ctx context.Context) error {
	for w.group.Destroy() != nil && len(w.group.Processes()) > 0 { // start and remove insist on the cgroup itself
		if !wake.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// terminateUnsupervised is terminate when no supervisor can be started, as on a full disk. All the instance's processes get the signal.
func (w *worker) terminateUnsupervised(ctx context.Context) error {
	if ctx.Err() == nil {
		w.group.Signal(w.record.StopSignal)
	}
	for began := time.Now(); ctx.Err() == nil; wake.Sleep(ctx, 50*time.Millisecond) {
		if len(w.group.Processes()) == 0 || time.Since(began) > w.record.StopGrace.Std() {
			return w.killAll(ctx)
		}
	}
	return context.Cause(ctx)
}

// release removes all that a stopped instance has outside its directory, and its mounts.
func (w *worker) release() error {
	if err := w.group.Destroy(); err != nil {
		return err
	}
	err := w.agent.host.Detach(w.instance.Network, w.record.Attachments)
	// Every driver is asked, because the record that names the kind may be lost.
	for _, kind := range w.agent.drivers {
		err = errors.Join(err, kind.Release(w.instance))
	}
	return errors.Join(err, w.agent.volumes.Unpin(w.instance.ID), w.agent.kernel.UnmountBelow(w.instance.Dir))
}

// remove stops the instance and deletes it, and tries until it has or ctx ends.
func (w *worker) remove(ctx context.Context, replaced bool) {
	w.agent.mu.Lock()
	orphaned := w.record.Precious && !w.condemned && (w.record.Migration == "" || w.agent.restore.undecided[w.instance.ID])
	status, spec := w.agent.statuses[w.instance.ID], w.template.Load()
	w.agent.mu.Unlock()
	failed := spec != nil && !w.pooled && (status.Failing || !status.Ready && spec.Spec.Restart != api.RestartNever || w.record.Restarts > 0)
	w.failing = false
	found, err := w.stop(ctx)
	if err != nil {
		return
	}
	if found.Running() && !w.pooled && namespace.Identity(w.instance.Network) != 0 {
		_ = namespace.InNet(w.instance.Network, func() error { linger.ForDelivery(ctx); return nil }) // one that has gone sends nothing
	}
	if failed {
		w.keepLog(failedLogs)
	} else if replaced {
		w.keepLog(replacedLogs)
	}
	w.giving.Lock()
	w.removing = true
	w.giving.Unlock()
	for {
		err := w.release()
		if err == nil && orphaned {
			err = w.setAside()
		}
		if err == nil {
			for _, name := range w.keptNames() {
				_ = w.forgetCommand(ctx, name) // it waits for the supervisor's last write; what is left goes next
			}
			err = w.agent.disk.RemoveAll(w.instance.Dir)
		}
		if err == nil {
			w.releaseImages()
			w.report(link.Status{State: api.StateStopped, Gone: true})
			return
		}
		w.report(link.Status{State: api.StateStopping, Reason: "cannot remove it: " + err.Error()})
		if !wake.Sleep(ctx, 2*time.Second) {
			return
		}
	}
}

// setAside keeps the disks of a machine that the cluster does not know, as after its state was lost.
func (w *worker) setAside() error {
	place := filepath.Join(w.agent.config.Dir, "orphans", w.instance.ID+time.Now().UTC().Format("-20060102-150405"))
	if !w.agent.disk.Exists(w.instance.Dir) {
		return nil
	}
	w.agent.config.Log.Warn("the cluster does not know a VM of this node; its disks are kept until you delete them", "workload", w.record.Workload, "directory", place)
	return errors.Join(w.agent.disk.MkdirAll(filepath.Dir(place)), w.agent.disk.Rename(w.instance.Dir, place))
}

// heedHurry cuts the instance's grace period down to the default one. It is called under the agent's mu.
func (w *worker) heedHurry(assignment link.Assignment) {
	if assignment.Hurry && w.hurry != nil {
		time.AfterFunc(api.DefaultStopGrace.Std(), w.hurry)
		w.hurry = nil
	}
}
