package script

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

const (
	// maxNativeStack bounds the recursion that is not the script's own, as in JSON.stringify.
	maxNativeStack = 64 * api.MiB
	// interruptGrace is how long a script has to notice that it was stopped.
	interruptGrace = 500 * time.Millisecond
)

// Serve is the child process. It answers one request, and returns its exit status.
func Serve() int {
	var r request
	err := json.NewDecoder(os.Stdin).Decode(&r)
	if err == nil {
		time.Local = time.UTC
		debug.SetMaxStack(int(maxNativeStack))
		debug.SetMemoryLimit(int64(r.Limits.Memory) * 3 / 4) // so that garbage does not count
		capMemory(4 * r.Limits.Memory)
		err = json.NewEncoder(os.Stdout).Encode(watch(newRun(r)))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// watch carries a run out, and stops it at its limits.
func watch(r *run) answer {
	done := make(chan answer, 1)
	go func() { done <- r.answer() }()
	deadline, tick := time.After(r.Limits.Time), time.Tick(5*time.Millisecond)
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	cause := ""
	for cause == "" {
		select {
		case result := <-done:
			return result
		case <-deadline:
			cause = r.Limits.tooSlow()
		case <-tick:
			if metrics.Read(heap); heap[0].Value.Uint64() > uint64(r.Limits.Memory) {
				cause = r.Limits.tooLarge()
			}
		}
	}
	r.vm.Interrupt(cause)
	select {
	case result := <-done:
		return result
	case <-time.After(interruptGrace):
		return answer{Faults: blueprint.Errors{r.stuckAt().Fault("%s", cause)}}
	}
}

// stuckAt returns where a script is that has not come back from a built-in function. The engine is
// still running, so its stack may be read half changed; the process is about to end in any case.
func (r *run) stuckAt() (place blueprint.Origin) {
	defer func() {
		if recover() != nil {
			place = r.start()
		}
	}()
	return r.here()
}
