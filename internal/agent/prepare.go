//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/hostler/hostler/internal/excerpt"
	"github.com/hostler/hostler/internal/supervisor"
)

// A preparation says how far a pool instance's prepare command has come.
type preparation string

const (
	preparationBegun preparation = "begun"
	preparationDone  preparation = "done"
)

// runPrepare runs the template's prepare command once. If that fails it ends the instance, and reports false.
func (w *worker) runPrepare(alive context.Context, process supervisor.Process, report func(ready bool, reason string)) bool {
	if len(w.template.Load().Spec.Prepare) == 0 || w.record.Preparation == preparationDone {
		return true
	}
	failure := "its prepare command was cut short by a restart of `hostler up`" // nobody knows what it has left half done
	if w.record.Preparation != preparationBegun {
		w.record.Preparation = preparationBegun
		_ = w.save() // without it, a later agent runs the command again
		report(false, "its prepare command is running")
		failure = w.prepareOnce(alive, process.PID)
	}
	// If the main process has exited, that is the cause.
	if now, err := w.agent.supervisor.Inspect(alive, w.supervised()); alive.Err() != nil || err == nil && !now.Running() {
		return false
	}
	if failure == "" {
		w.record.Preparation = preparationDone
		_ = w.save() // without it, a later agent ends the instance
		report(false, "")
		return true
	}
	w.giveUp(alive, failure)
	return false
}

// giveUp ends an instance that runs and is of no use.
func (w *worker) giveUp(ctx context.Context, cause string) {
	w.record.Finished, w.record.Unstarted = true, cause
	_, _ = w.terminate(ctx) // which saves the record, and finish ends what it leaves
}

// prepareOnce returns why the command has failed, or "". Its output goes to the instance's log.
func (w *worker) prepareOnce(ctx context.Context, pid int) string {
	spec := w.template.Load().Spec
	ctx, cancel := context.WithTimeout(ctx, spec.PrepareTimeout.Std())
	defer cancel()
	stdout, stderr, closeLog := supervisor.OpenLog(w.instance.Dir)
	defer closeLog()
	last := excerpt.Tail(200)
	end, err := w.execute(ctx, spec.Prepare, pid, io.MultiWriter(last, stdout), io.MultiWriter(last, stderr))
	switch {
	case err != nil:
		return "its prepare command cannot start: " + err.Error()
	case ctx.Err() != nil:
		return "its prepare command has not ended within " + spec.PrepareTimeout.String()
	case end.Code != 0:
		return strings.TrimSuffix(fmt.Sprintf("its prepare command exited with code %d: %s", end.Code, cmp.Or(end.Error, last.LastLine())), ": ")
	}
	return ""
}
