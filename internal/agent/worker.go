//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/network"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

// Restart back-off.
const (
	firstBackoff   = 250 * time.Millisecond
	longestBackoff = 30 * time.Second
	// stableAfter is how long a run must last to wipe out the failures before it.
	stableAfter = 10 * time.Second
	// failingAfter is how many short runs in a row make an instance count as failing.
	failingAfter = 4
)

// A record is what a worker keeps on disk. It is enough to stop and remove the instance with no leader.
type record struct {
	Kind        api.Kind             `json:"kind"`
	Image       string               `json:"image,omitempty"`
	Attachments []network.Attachment `json:"attachments"`
	LogSize     api.Size             `json:"log_size"`
	StopSignal  int                  `json:"stop_signal"`
	StopGrace   api.Duration         `json:"stop_grace"`
	// Workload and After are workload keys, and give the order in which to stop.
	Workload string   `json:"workload,omitempty"`
	After    []string `json:"after,omitempty"`

	Generation int64 `json:"generation"`
	// Judged is the start time of the latest process whose exit needs no further verdict.
	Judged time.Time `json:"judged,omitzero"`
	// Signalled is when the judged process was sent its stop signal.
	Signalled time.Time `json:"signalled,omitzero"`
	// Unhealthy is the start time of the latest process that was stopped for failing its check.
	Unhealthy time.Time `json:"unhealthy,omitzero"`
	// Finished says that the restart policy has let this generation end.
	Finished bool `json:"finished,omitempty"`
	// TimedOut says that its process has been stopped, or is being, for running too long.
	TimedOut bool `json:"timed_out,omitempty"`
	// Unstarted says why it finished without a process, and Refused that it has never had one here.
	Unstarted   string      `json:"unstarted,omitempty"`
	Refused     bool        `json:"refused,omitempty"`
	Preparation preparation `json:"preparation,omitempty"`
	Restarts    int         `json:"restarts,omitempty"`
	LastExit    *api.Exit   `json:"last_exit,omitempty"`
}

// A worker drives one instance through its life, whatever its kind. Every step
// can be repeated, so a worker that starts after a crash just carries on.
type worker struct {
	agent    *Agent
	instance driver.Instance
	workload string
	// template is nil for an instance that nobody owns.
	template     *link.Template
	releaseImage func()
	floatingTag  int
	pooled       bool
	// clients brings the one client of an attached instance.
	clients chan *session

	// These are under the agent's mu.
	presence     presence
	prefetching  link.Prefetch
	prefetched   link.Prefetched
	stopPrefetch context.CancelFunc

	// These belong to the goroutine in run.
	record record
	// resuming is set until the first look at a process that an earlier agent may have left.
	resuming bool
	failures int
	failing  bool

	// giving is held while the instance is given a command or an endowment, and guards removing.
	giving   sync.Mutex
	removing bool

	mu         sync.Mutex
	assignment link.Assignment
	// interrupt ends the work on the present generation.
	interrupt context.CancelFunc
}

func (a *Agent) newWorker(assignment link.Assignment, template *link.Template) *worker {
	dir := filepath.Join(a.instancesDir(), assignment.ID)
	w := &worker{
		agent: a, workload: assignment.WorkloadKey(), assignment: assignment, template: template, pooled: assignment.Pooled, interrupt: func() {}, stopPrefetch: func() {}, clients: make(chan *session),
		instance: driver.Instance{ID: assignment.ID, Dir: dir, Network: filepath.Join(dir, "netns"), Cgroup: a.cgroup.Child(assignment.ID)},
	}
	_, err := os.Stat(dir)
	w.resuming = err == nil
	if w.record, err = atomicfile.Load[record](w.recordPath()); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			a.config.Log.Warn("an instance's record is lost; its restart count starts again", "instance", assignment.ID, "error", err)
		}
		w.record = record{Generation: assignment.Generation, StopSignal: sigTerm, StopGrace: api.DefaultStopGrace, LogSize: api.DefaultLogSize}
	}
	if len(assignment.Interfaces) > 0 {
		w.floatingTag = network.FloatingTag(assignment.Interfaces[0])
	}
	if len(w.record.Attachments) == 0 {
		for _, i := range assignment.Interfaces {
			if on := a.desired.Networks[i.Network]; on != nil {
				w.record.Attachments = append(w.record.Attachments, network.Attachment{Network: on.Number, Address: i.Address})
			}
		}
	}
	if service := a.desired.Services[assignment.WorkloadKey()]; service != nil {
		w.record.Workload, w.record.After = service.WorkloadKey(), nil
		for _, earlier := range service.After {
			w.record.After = append(w.record.After, service.Sibling(earlier).WorkloadKey())
		}
	}
	if template != nil {
		spec := template.Spec
		w.record.Kind, w.record.Image, w.record.LogSize, w.record.StopGrace = spec.Kind, template.Image.Digest, spec.LogSize, *spec.StopGrace
	}
	w.releaseImage = a.images.Hold(w.record.Image)
	return w
}

const recordFile = "record.json"

func (w *worker) recordPath() string { return filepath.Join(w.instance.Dir, recordFile) }

func (w *worker) save() error {
	if err := os.MkdirAll(supervisor.LogDir(w.instance.Dir), 0o700); err != nil {
		return err
	}
	if w.record.Finished { // or a power cut could start it again, on what others have been given since
		return atomicfile.Save(w.recordPath(), w.record, atomicfile.SurvivePowerCut)
	}
	return atomicfile.Save(w.recordPath(), w.record, atomicfile.SurviveCrash)
}

func (w *worker) supervised() supervisor.Instance {
	return supervisor.Instance{Dir: w.instance.Dir, LogSize: int64(w.record.LogSize), OpenInput: w.pooled}
}

// reassign takes a newer assignment. A stale one is ignored, and a stop is final.
func (w *worker) reassign(next link.Assignment) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.assignment.Stop:
	case next.Stop:
		w.assignment.Stop = true
		w.interrupt()
	case next.Generation > w.assignment.Generation:
		w.assignment = next
		w.interrupt()
	}
}

func (w *worker) run(ctx context.Context) {
	if w.fence() != nil {
		w.agent.exclusives.Add(1)
		defer w.agent.exclusives.Add(-1)
		w.agent.beatBell.Ring()
	}
	for ctx.Err() == nil {
		generation, interrupt := context.WithCancel(ctx)
		w.mu.Lock()
		assignment := w.assignment
		w.interrupt = interrupt
		w.mu.Unlock()
		switch {
		case assignment.Stop:
			interrupt()
			w.remove(ctx)
			return
		case assignment.Attached:
			w.runAttached(generation, assignment)
		case w.beginGeneration(ctx, assignment.Generation):
			w.keepRunning(generation, assignment)
		}
		<-generation.Done()
	}
}

// report sends a status, with what the record knows filled in.
func (w *worker) report(status link.Status) {
	status.Generation, status.Restarts, status.LastExit = w.record.Generation, w.record.Restarts, w.record.LastExit
	status.Failing = w.failing
	w.agent.setStatus(w.instance.ID, status)
}

// beginGeneration stops the process of an earlier generation. It reports false if ctx ended first.
func (w *worker) beginGeneration(ctx context.Context, generation int64) bool {
	if w.record.Generation == generation {
		return true
	}
	found, err := w.stop(ctx)
	if err != nil {
		return false
	}
	if w.record.Judged = found.Started; found.Running() || w.record.Finished {
		w.record.Restarts++
	}
	w.record.Generation, w.record.Finished, w.failures, w.failing, w.resuming = generation, false, 0, false, false
	w.record.TimedOut, w.record.Unstarted, w.record.Refused = false, "", false
	_ = w.save() // starting saves it again, and reports a failure
	return true
}

// keepRunning starts or adopts the main process, and starts it again as its policy says.
func (w *worker) keepRunning(ctx context.Context, assignment link.Assignment) {
	for ; ctx.Err() == nil; w.resuming = false {
		if w.record.Finished {
			w.rest(ctx)
			return
		}
		process, err := w.agent.supervisor.Inspect(ctx, w.supervised())
		// Without a supervisor's word, a process may well be running.
		adopted, idle := process.Running(), err == nil && !process.Running()
		if err == nil && w.resuming {
			w.instance.EndCommands(process.PID)
		}
		if adopted && w.agent.awaitNetwork(ctx) == nil {
			_ = w.agent.host.Attach(w.instance.Network, w.record.Attachments) // a failure is tried again, and reported for the node
		}
		neverRan := process.PID == 0 && w.record.Restarts == 0
		if idle {
			if !w.judgeExit(ctx, process) {
				continue
			}
			if w.resuming && w.failures == 0 {
				w.awaitEarlierServices(ctx, assignment)
			}
			process, err = w.start(ctx, assignment)
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			w.watchWithinTimeout(ctx, assignment, process, adopted)
			continue
		}
		w.failures++
		w.failing = true
		if w.template.Spec.Restart == api.RestartNever && idle {
			w.record.Finished, w.record.Unstarted, w.record.Refused = true, "cannot start: "+err.Error(), neverRan
			_ = w.save() // a full disk may be the very cause
			continue
		}
		w.report(link.Status{State: api.StateStarting, Refused: neverRan, Reason: "cannot start: " + err.Error()})
		wake.Sleep(ctx, w.backoff())
	}
}

func (w *worker) backoff() time.Duration {
	return min(firstBackoff<<min(w.failures-1, 10), longestBackoff)
}

// judgeExit applies the restart policy to a process that is not running, and waits
// out the back-off. It reports whether to start another.
func (w *worker) judgeExit(ctx context.Context, process supervisor.Process) bool {
	if process.PID != 0 {
		w.agent.setReady(ctx, w.instance.ID, false)
	}
	if w.record.TimedOut {
		w.record.Judged, w.record.Finished = process.Started, true
		if process.Exit != nil {
			w.record.LastExit = process.Exit
		}
		_ = w.save() // without it, a later agent comes to the same verdict
		return false
	}
	if process.Fenced && !process.Started.Equal(w.record.Judged) {
		w.record.Judged, w.record.Restarts = process.Started, w.record.Restarts+1
	}
	// What a reboot or a fence ended did not fail.
	exited := process.Exit != nil && !process.Started.Equal(w.record.Judged) && !process.EarlierBoot()
	if exited {
		w.record.Judged, w.record.LastExit = process.Started, w.withCause(*process.Exit)
		policy := w.template.Spec.Restart
		w.record.Finished = policy == api.RestartNever || policy == api.RestartOnFailure && !w.lastRunFailed()
		if process.Exit.Time.Sub(process.Started) > stableAfter {
			w.failures = 0
		}
		if w.failures++; !w.record.Finished {
			w.record.Restarts++
		}
		_ = w.save()                    // without it, a later agent judges the same exit again
		_ = w.instance.Cgroup.Destroy() // children do not outlive the main process; start and remove insist on it
	}
	if w.pooled && process.PID != 0 && !w.record.Finished {
		w.record.Finished, w.record.Unstarted = true, "its node has stopped it, or has restarted"
		_ = w.save() // without it, a later agent comes to the same verdict
	}
	if w.record.Finished {
		return false
	}
	if exited {
		w.failing = w.failing || w.failures >= failingAfter
		w.report(link.Status{State: api.StateStarting, Reason: fmt.Sprintf("%s; restarting in %s", w.describeExit(), w.backoff())})
		return wake.Sleep(ctx, w.backoff())
	}
	return ctx.Err() == nil
}

// withCause adds what the cgroup knows of an exit.
func (w *worker) withCause(exit api.Exit) *api.Exit {
	exit.OutOfMemory = exit.Code != 0 && w.instance.Cgroup.OOMKills() > 0
	return &exit
}

// awaitEarlierServices keeps the order of after when a node comes back, which the leader kept when it placed them.
func (w *worker) awaitEarlierServices(ctx context.Context, assignment link.Assignment) {
	a := w.agent
	waitingFor := func() string {
		service := a.desired.Services[assignment.WorkloadKey()]
		for id, endpoint := range a.desired.Endpoints {
			if service == nil || endpoint.Leaving || endpoint.BlueprintKey() != service.BlueprintKey() || !slices.Contains(service.After, endpoint.Workload.Workload) {
				continue
			}
			if status := a.statuses[id]; a.workers[id] != nil && !status.Ready && status.State != api.StateSucceeded {
				return endpoint.Workload.Workload
			}
		}
		return ""
	}
	a.mu.Lock()
	name := waitingFor()
	a.mu.Unlock()
	if name != "" {
		w.report(link.Status{State: api.StateStarting, Reason: "waiting for " + name + " to be ready"})
		_ = a.await(ctx, func() bool { return waitingFor() == "" })
	}
}
