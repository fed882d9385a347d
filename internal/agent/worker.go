//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/driver/vm"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/session"
	"github.com/hostler/hostler/internal/supervisor"
)

// A worker drives one instance through its life, whatever its kind. Every step
// can be repeated, so a worker that starts after a crash just carries on.
type worker struct {
	agent    *Agent
	instance driver.Instance
	group    Group
	workload string
	// template is nil for an instance that nobody owns. Only one that keeps its disks ever gets another.
	template       atomic.Pointer[link.Template]
	floatingTag    int
	pooled, yields bool
	// clients brings the one client of an attached instance.
	clients chan *session.Session
	// viewing is held by the client of its console.
	viewing sync.Mutex

	// These are under the agent's mu.
	presence     presence
	prefetching  link.Prefetch
	prefetched   link.Prefetched
	stopPrefetch context.CancelFunc
	boot         boot
	stalled      bool
	// condemned says that the leader has asked for its removal, and has not merely ceased to speak of it.
	condemned bool
	// hurry ends hurried, and with it any grace period. It is nil once that is under way.
	hurry   context.CancelFunc
	hurried context.Context

	// These belong to the goroutine in run.
	record record
	// resuming is set until the first look at a process that an earlier agent may have left.
	resuming bool
	// mayHaveRun says that it is not known never to have had a process here.
	mayHaveRun bool
	failures   int
	failing    bool
	// hasty cuts the grace period of a stop.
	hasty                       bool
	releaseImages, releaseMould func()
	// mould is its pool's, and casting says that the present process is to become that. Unfit is why it is neither that nor a clone.
	mould   *mould
	casting bool
	unfit   *driver.UnfitError
	secrets heldSecrets

	credentials heldCredentials

	// giving is held while the instance is given a command or an endowment, and guards removing.
	giving   sync.Mutex
	removing bool

	mu         sync.Mutex
	assignment link.Assignment
	assigned   *link.Template
	// interrupt ends the work on the present generation.
	interrupt context.CancelFunc

	// abort ends the present attempt of persist.
	abort atomic.Pointer[context.CancelCauseFunc]
}

func (a *Agent) newWorker(assignment link.Assignment, template *link.Template) *worker {
	dir := filepath.Join(a.config.instancesDir(), assignment.ID)
	w := &worker{
		agent: a, workload: assignment.WorkloadKey(), assignment: assignment, assigned: template, pooled: assignment.Pooled, yields: assignment.Yields,
		interrupt: func() {}, stopPrefetch: func() {}, releaseImages: func() {}, releaseMould: func() {}, clients: make(chan *session.Session),
		instance: driver.Instance{ID: assignment.ID, Dir: dir, Network: filepath.Join(dir, "netns"), Cgroup: a.config.cgroup().Child(assignment.ID)},
		group:    a.kernel.Group(assignment.ID),
	}
	w.hurried, w.hurry = context.WithCancel(context.Background())
	w.resuming = a.disk.Exists(dir)
	w.mayHaveRun = w.resuming
	var err error
	if w.record, err = loadFrom[record](a.disk, w.recordPath()); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			a.config.Log.Warn("an instance's record is lost; its restart count starts again", "instance", assignment.ID, "error", err)
		}
		w.record = record{Generation: assignment.Generation, StopSignal: sigTerm, StopGrace: api.DefaultStopGrace, LogSize: api.DefaultLogSize}
		w.record.Precious = vm.HasDisks(w.instance) // until a template says otherwise
	}
	if len(assignment.Interfaces) > 0 {
		w.floatingTag = network.FloatingTag(assignment.Interfaces[0])
	}
	w.boot, _ = loadFrom[boot](a.disk, filepath.Join(dir, bootFile))
	if service := a.desired.Services[assignment.WorkloadKey()]; service != nil {
		w.record.Workload, w.record.After = service.WorkloadKey(), nil
		for _, earlier := range service.After {
			w.record.After = append(w.record.After, service.Sibling(earlier).WorkloadKey())
		}
	}
	if w.adopt(template); len(w.record.Attachments) == 0 {
		w.record.Attachments = a.attachmentsOf(assignment, w.record.Kind)
	}
	return w
}

// adopt takes a template, which may be nil.
func (w *worker) adopt(template *link.Template) {
	if w.template.Store(template); template != nil {
		spec := template.Spec
		w.record.Kind, w.record.Image, w.record.LogSize, w.record.StopGrace = spec.Kind, template.Image.Digest, spec.LogSize, *spec.StopGrace
		w.record.Precious = spec.KeepsDisks()
		if signal, err := api.ParseSignal(spec.StopSignal); err == nil { // the record may have been lost
			w.record.StopSignal = signal
		}
	}
	w.holdImages()
}

func (w *worker) holdImages() {
	defer w.releaseImages()
	base, yield := w.agent.images.Hold(w.record.Image), w.agent.images.Hold(w.record.Yield.Digest)
	w.releaseImages = func() { base(); yield() }
}

func (w *worker) supervised() supervisor.Instance {
	return supervisor.Instance{Dir: w.instance.Dir, LogSize: int64(w.record.LogSize), OpenInput: w.pooled}
}

// reassign takes a newer assignment. A stale one is ignored, and a stop is final.
func (w *worker) reassign(next link.Assignment, template *link.Template) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.assignment.Stop:
	case next.Stop:
		w.assignment.Stop, w.assignment.Replaced = true, next.Replaced
		w.interrupt()
	case next.Generation > w.assignment.Generation,
		next.Generation == w.assignment.Generation && (next.Power != w.assignment.Power || next.Migration != w.assignment.Migration || next.Template != w.assignment.Template):
		w.assignment, w.assigned = next, cmp.Or(template, w.assigned)
		w.interrupt()
	}
}

func (w *worker) run(ctx context.Context) {
	exclusive := int64(0)
	defer func() { w.agent.exclusives.Add(-exclusive) }()
	for ctx.Err() == nil {
		generation, interrupt := context.WithCancel(ctx)
		w.mu.Lock()
		assignment, template := w.assignment, w.assigned
		w.interrupt = interrupt
		w.mu.Unlock()
		if template != w.template.Load() {
			w.adopt(template)
		}
		w.keepOrigin(assignment, template)
		if w.fence() != nil && exclusive == 0 {
			exclusive = 1
			w.agent.exclusives.Add(1)
			w.agent.beatBell.Ring()
		}
		if w.record.Migration != "" && assignment.Migration.ID == "" && !assignment.Stop {
			w.record.Migration = ""
			// The machine may be standing still, so the disk is not waited for. After a power cut the leader would say the same.
			_ = saveTo(w.agent.disk, w.recordPath(), w.record, atomicfile.SurviveCrash)
		}
		switch {
		case assignment.Stop:
			interrupt()
			w.remove(ctx, assignment.Replaced)
			return
		case assignment.Attached:
			w.runAttached(generation, assignment)
		case assignment.Migration.ID != "":
			w.migrate(generation, assignment)
		case !w.beginGeneration(generation, assignment):
		case assignment.Power == link.PowerStopped:
			w.stayStopped(generation)
		default:
			w.keepRunning(generation, assignment)
		}
		<-generation.Done()
	}
}

// stayStopped keeps a machine's disks, and nothing else of it.
func (w *worker) stayStopped(ctx context.Context) {
	if _, err := w.terminate(ctx); err == nil {
		_ = w.vacate() // starting and removing insist on it
		w.report(link.Status{State: api.StateStopped, Reason: "`hostler vm start` starts it"})
	}
}

// report sends a status, with what the record knows filled in.
func (w *worker) report(status link.Status) {
	status.Generation, status.Restarts, status.LastExit = w.record.Generation, w.record.Restarts, w.record.LastExit
	status.Failing, status.Restarts = w.failing, status.Restarts+w.currentBoot().Resets
	status.RanBefore = !w.record.PastRun.Until.IsZero()
	w.agent.setStatus(w.instance.ID, status)
}

// beginGeneration stops the process of an earlier generation. It reports false if ctx ended first.
func (w *worker) beginGeneration(ctx context.Context, assignment link.Assignment) bool {
	generation := assignment.Generation
	if w.record.Generation == generation {
		return true
	}
	w.hasty = assignment.Force
	found, err := w.stop(ctx)
	if w.hasty = false; err != nil {
		return false
	}
	if w.record.Judged = found.Started; (found.Running() || w.record.Finished) && assignment.Power != link.PowerStopped {
		w.record.Restarts++
	}
	w.record.Generation, w.record.Finished, w.failures, w.failing, w.resuming = generation, false, 0, false, false
	w.record.TimedOut, w.record.Unstarted, w.record.Refused = false, "", false
	_ = w.save() // starting saves it again, and reports a failure
	return true
}
