// Package panics turns a panic into an error, so that a bug which one object sets off costs no more than that object.
package panics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/wake"
)

// ErrInternal wraps every error that is a bug of ours, and so is no use trying again at once.
var ErrInternal = errors.New("internal error")

// Catch returns what do returns, or its panic.
func Catch(do func() error) (err error) {
	defer Handle(func(caught error) { err = caught })
	return do()
}

// Do is Catch for what has no error of its own.
func Do(do func()) error { return Catch(func() error { do(); return nil }) }

// Guard returns do under Catch, for a group of goroutines.
func Guard(do func() error) func() error { return func() error { return Catch(do) } }

// Handle must be deferred itself. It stops a panic, and passes it on as an error.
func Handle(take func(error)) {
	if value := recover(); value != nil {
		take(Record(value))
	}
}

// Keep runs a loop until it returns, and starts it again after a panic.
func Keep(ctx context.Context, loop func()) {
	for failures := 1; Do(loop) != nil && wake.Sleep(ctx, Pause(failures)); failures++ {
		continue
	}
}

// Pause returns how long to leave something alone that has panicked so often in a row.
func Pause(failures int) time.Duration { return min(firstPause<<min(failures-1, 10), longestPause) }

const (
	firstPause   = 5 * time.Second
	longestPause = time.Minute
	// logEvery is for each place in the code, since a guest can repeat a packet without end.
	logEvery = time.Minute
)

var logged = struct {
	sync.Mutex
	at map[string]time.Time
}{at: map[string]time.Time{}}

// Record logs what a deferred function has recovered. The error leaves the value out, which may be another tenant's.
func Record(value any) error {
	place := origin()
	logged.Lock()
	due := time.Since(logged.at[place]) >= logEvery
	if due {
		logged.at[place] = time.Now()
	}
	logged.Unlock()
	if due {
		slog.Error("a bug in Hostler has been contained; please report it", "at", place, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
	}
	return fmt.Errorf("%w at %s; this is a bug in Hostler, so please report it with the log of that machine", ErrInternal, place)
}

// origin returns the file and line of the panic that is under way.
func origin() string {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for below, more := false, true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); below && !strings.HasPrefix(strings.TrimPrefix(frame.Function, "internal/"), "runtime") {
			return fmt.Sprintf("%s/%s:%d", path.Base(path.Dir(frame.File)), path.Base(frame.File), frame.Line)
		}
		below = below || frame.Function == "runtime.gopanic"
	}
	return "an unknown place"
}
