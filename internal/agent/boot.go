//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/console"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/logs"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// A boot is how far a machine has come since it was started. It is kept on disk, since the log that tells may have been rotated.
type boot struct {
	Since time.Time  `json:"since"`
	Signs []api.Sign `json:"signs,omitempty"`
	Up    bool       `json:"up,omitempty"`
	// Resets counts the times that the guest has rebooted itself.
	Resets int `json:"resets,omitempty"`
}

const bootFile = "boot.json"

// machine returns nil for an instance that is none.
func (w *worker) machine() driver.Machine {
	machine, _ := w.agent.drivers[w.record.Kind].(driver.Machine)
	return machine
}

// changeBoot has the leader told of the change too.
func (w *worker) changeBoot(change func(*boot)) {
	a, id := w.agent, w.instance.ID
	a.update(func() {
		change(&w.boot)
		_ = saveTo(a.disk, filepath.Join(w.instance.Dir, bootFile), w.boot, atomicfile.SurviveCrash) // without it, a later agent goes by the log
		if status, known := a.statuses[id]; known {
			status.Console = w.boot.Signs
			a.statuses[id], a.unreported[id] = status, true
		}
	})
	a.reportBell.Ring()
}

func (w *worker) currentBoot() boot {
	w.agent.mu.Lock()
	defer w.agent.mu.Unlock()
	return w.boot
}

// watchConsole turns the log of this boot into signs, until ctx ends.
func (w *worker) watchConsole(ctx context.Context) {
	began := w.currentBoot()
	watcher, err := console.NewWatcher(w.template.Load().Spec.Console)
	var reader *logs.Reader
	if err == nil {
		reader, err = logs.NewReader(supervisor.LogDir(w.instance.Dir), -1)
	}
	if err == nil {
		for _, sign := range began.Signs {
			watcher.Seen(sign.Name)
		}
		// The last words of a machine that has ended, such as those of a panic, are read too.
		err = reader.Follow(context.WithoutCancel(ctx), ctx.Done(), func(line api.LogLine) error {
			text := line.Content()
			if line.Time.Before(began.Since) {
				return nil
			} else if !line.Partial {
				text = append(slices.Clip(text), '\n')
			}
			for _, match := range watcher.Feed(text) {
				w.changeBoot(func(b *boot) { b.Signs = append(slices.Clip(b.Signs), api.Sign(match)) })
			}
			return nil
		}, func() {})
	}
	if err != nil {
		w.agent.config.Log.Error("cannot watch a VM's console", "instance", w.instance.ID, "error", err)
	}
}

// awaitSigns implements driver.Console.
func (w *worker) awaitSigns(ctx context.Context, done func(lines map[string]string) bool) error {
	return w.agent.await(ctx, func() bool {
		lines := map[string]string{}
		for _, sign := range w.boot.Signs {
			lines[sign.Name] = cmp.Or(sign.Line, sign.Name)
		}
		return done(lines)
	})
}

// probeConsole passes once the console has shown a sign, and until the kernel panics.
func (w *worker) probeConsole(name string) error {
	signs := w.currentBoot().Signs
	if at := slices.IndexFunc(signs, func(sign api.Sign) bool { return sign.Name == api.SignKernelPanic }); at >= 0 {
		return errors.New(signs[at].Line)
	}
	if !slices.ContainsFunc(signs, func(sign api.Sign) bool { return sign.Name == name }) {
		return errors.New("the console has not shown " + name)
	}
	return nil
}

// attend brings a running machine to the power that is asked of it, and starts what watches it. It reports whether that runs.
func (w *worker) attend(alive context.Context, assignment link.Assignment, process supervisor.Process, watching *sync.WaitGroup) bool {
	paused, status := assignment.Power == link.PowerPaused, link.Status{State: api.StateRunning, PID: process.PID, Started: process.Started}
	if paused {
		w.agent.setReady(alive, w.instance.ID, false)
	}
	for {
		err := w.machine().Settle(alive, w.instance, paused)
		if err == nil {
			break
		}
		// The usual cause is that it has exited, which is about to be known.
		if status.Reason = "it does not answer: " + err.Error(); !wake.Sleep(alive, time.Second) {
			return false
		}
		w.report(status)
	}
	if status.State, status.Reason = api.StatePaused, ""; paused {
		w.report(status)
		return false
	}
	machine := w.machine()
	watching.Go(w.guarded(func() { w.watchConsole(alive) }))
	watching.Go(w.guarded(func() { w.watchDisk(alive, machine) }))
	return true
}

// beginAfterReset forgets the last boot, once all that watched it has ended.
func (w *worker) beginAfterReset(ctx context.Context, at time.Time) {
	w.agent.setReady(ctx, w.instance.ID, false)
	w.changeBoot(func(b *boot) {
		// A BIOS follows each reset with one of its own.
		if len(b.Signs) > 0 || at.Sub(b.Since) > 10*time.Second {
			*b = boot{Since: at, Resets: b.Resets + 1}
		}
	})
}

// watchDisk keeps a machine trying, which waits rather than have its writes fail when the node's disk is full.
func (w *worker) watchDisk(ctx context.Context, machine driver.Machine) {
	for stalled := false; wake.Sleep(ctx, 5*time.Second); {
		if disk, err := w.agent.disk.Space(); stalled || err != nil || disk.Low() {
			was := stalled
			if stalled = machine.Unstall(ctx, w.instance); stalled != was {
				w.agent.update(func() { w.stalled = stalled })
				w.agent.restate(w.instance.ID, func(*link.Status) {})
			}
		}
	}
}

// awaitUp reports whether a machine has come far enough to be prepared and checked.
func (w *worker) awaitUp(alive context.Context, report func(ready bool, reason string)) bool {
	began, spec := w.currentBoot(), w.template.Load().Spec
	if began.Up {
		return true
	}
	patience := api.DefaultVMStartPeriod
	if spec.Health != nil {
		patience = spec.Health.StartPeriod
	}
	await := func(ctx context.Context) error {
		return w.machine().AwaitUp(ctx, w.instance, spec.Health == nil || spec.Prepare != nil, w.awaitSigns)
	}
	report(false, "it is booting")
	patient, cancel := context.WithDeadline(alive, began.Since.Add(patience.Std()))
	defer cancel()
	err := await(patient)
	late := err != nil && patient.Err() != nil
	if late {
		err = errors.New("it has not booted within " + patience.String() + `; if it writes nothing to its serial port, give it a "health" check by tcp`)
	}
	if err != nil && alive.Err() == nil {
		if w.spoilMould(); spec.Restart == api.RestartNever && spec.Disposable {
			w.giveUp(alive, err.Error())
			return false
		}
		w.failing = true
		if report(false, err.Error()); late {
			err = await(alive)
		}
	}
	if err == nil {
		w.changeBoot(func(b *boot) { b.Up = true })
		report(false, "")
	}
	return err == nil
}
