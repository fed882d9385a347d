//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// stop takes the instance out of its balancer and ends its main process. It fails only if ctx ends.
func (w *worker) stop(ctx context.Context) (supervisor.Process, error) {
	w.report(link.Status{State: api.StateStopping})
	w.agent.setReady(ctx, w.instance.ID, false)
	return w.terminate(ctx)
}

// terminate sends the stop signal, and SIGKILL when the grace period is over. It returns the process as it found it.
func (w *worker) terminate(ctx context.Context) (supervisor.Process, error) {
	keeper := w.agent.supervisor
	process, err := keeper.Inspect(ctx, w.supervised())
	if err != nil {
		// With no supervisor there is no gentle way.
		_ = w.instance.Cgroup.Destroy()
		return process, context.Cause(ctx)
	}
	if !process.Running() {
		return process, nil
	}
	w.record.Judged = process.Started // we asked for this exit
	_ = w.save()
	grace, cancel := context.WithTimeout(ctx, w.record.StopGrace.Std())
	defer cancel()
	_ = keeper.Signal(ctx, w.supervised(), w.record.StopSignal)
	if _, err := keeper.Wait(grace, w.supervised()); err != nil && ctx.Err() == nil {
		w.agent.config.Log.Warn("killing an instance that did not stop in time", "instance", w.instance.ID,
			"signal", api.SignalName(w.record.StopSignal), "grace", w.record.StopGrace)
		_ = keeper.Signal(ctx, w.supervised(), sigKill)
	}
	if ctx.Err() != nil {
		return process, context.Cause(ctx)
	}
	_ = w.instance.Cgroup.Destroy() // its children; start and remove insist on it
	_, err = keeper.Wait(ctx, w.supervised())
	return process, err
}

// release removes all that a stopped instance has outside its directory, and its mounts.
func (w *worker) release() error {
	if err := w.instance.Cgroup.Destroy(); err != nil {
		return err
	}
	err := w.agent.host.Detach(w.instance.Network, w.record.Network, w.record.Address)
	// Every driver is asked, because the record that names the kind may be lost.
	for _, kind := range w.agent.drivers {
		err = errors.Join(err, kind.Release(w.instance))
	}
	return errors.Join(err, namespace.UnmountBelow(w.instance.Dir))
}

// remove stops the instance and deletes it, and tries until it has or ctx ends.
func (w *worker) remove(ctx context.Context) {
	w.failing = false
	if _, err := w.stop(ctx); err != nil {
		return
	}
	for {
		err := w.release()
		if err == nil {
			err = os.RemoveAll(w.instance.Dir)
		}
		if err == nil {
			w.releaseImage()
			w.report(link.Status{State: api.StateStopped, Gone: true})
			return
		}
		w.report(link.Status{State: api.StateStopping, Reason: "cannot remove it: " + err.Error()})
		if !wake.Sleep(ctx, 2*time.Second) {
			return
		}
	}
}

// Down stops every instance of an agent that is not running, and removes the node's
// processes, links, rules, mounts and cgroups. Instances keep their files and
// logs, and start again with the next agent. It returns how many were running.
func (a *Agent) Down(ctx context.Context) (stopped int, err error) {
	defer a.host.Close()
	var mu sync.Mutex
	var stopping sync.WaitGroup
	for id := range a.leftovers() {
		w := a.newWorker(link.Assignment{ID: id}, nil)
		stopping.Go(func() {
			found, failure := w.terminate(ctx)
			if failure == nil {
				failure = w.release()
			}
			mu.Lock()
			defer mu.Unlock()
			if found.Running() {
				stopped++
			}
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("stop the instance %s: %w", id, failure))
			}
		})
	}
	if stopping.Wait(); ctx.Err() != nil {
		return stopped, err
	}
	return stopped, errors.Join(err, a.supervisor.Stop(), a.host.Teardown(), a.cgroup.Destroy())
}
