//go:build linux

package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
	"github.com/hostler/hostler/internal/supervisor"
)

// A mould is the memory and the disks of a pool's first machine, from which the others are cloned.
// A clone has its own links to its files, so a mould can be removed at any time.
type mould struct {
	dir string
	// held says that a worker is reading or making it. Hopeless is why the pool's machines cannot be cloned, if so. They are under the agent's mu.
	held     bool
	hopeless *driver.UnfitError
	// unanswered counts the machines whose agents were asked in vain.
	unanswered int
}

// mostUnanswered tells an image that has no agent from a machine that was slow once.
const mostUnanswered = 3

// refuse notes why a machine could not be cast.
func (m *mould) refuse(cause *driver.UnfitError) {
	if cause.Unanswered {
		m.unanswered++
	}
	if !cause.Unanswered || m.unanswered >= mostUnanswered {
		m.hopeless = cause
	}
}

func (a *Agent) mouldsDir() string { return filepath.Join(a.config.Dir, "moulds") }

// takeMould says in spec whether the instance is to be a clone, or to become the mould. Others wait until releaseMould is called.
func (w *worker) takeMould(ctx context.Context, assignment link.Assignment, spec *driver.Spec) error {
	// Two tenants may have one template, and a mould holds what its preparation has fetched by one tenant's rules.
	a, name, machine := w.agent, assignment.Template+"-"+policy.Hash(assignment.Tenant)+"-"+assignment.Mould, w.machine()
	if machine == nil || !w.pooled || !spec.MayClone() || spec.UsesSecrets() || spec.UsesCredentials() || len(spec.Volumes) > 0 { // a mould is memory on a disk, and has no open files of the node
		return nil
	}
	slow := time.AfterFunc(time.Second, func() {
		a.restate(w.instance.ID, func(s *link.Status) { s.Reason = "waiting for the VM that it is to be a clone of" })
	})
	defer slow.Stop()
	if err := a.await(ctx, func() bool {
		if a.moulds[name] == nil {
			a.moulds[name] = &mould{dir: filepath.Join(a.mouldsDir(), name)}
		}
		taken := a.moulds[name].held
		w.mould, w.unfit, a.moulds[name].held = a.moulds[name], a.moulds[name].hopeless, true
		return !taken
	}); err != nil {
		return err
	}
	taken := w.mould
	w.releaseMould = sync.OnceFunc(func() { a.update(func() { taken.held = false }) })
	if machine.IsSound(taken.dir) {
		spec.Mould, w.record.Preparation = taken.dir, preparationDone
		return nil
	}
	spec.Casting = w.unfit == nil
	return errors.Join(os.RemoveAll(taken.dir), os.MkdirAll(a.mouldsDir(), 0o700))
}

// cast makes the mould of a machine that has become ready, which then starts again as its first clone. It reports whether that has ended its process.
func (w *worker) cast(ctx context.Context, process supervisor.Process) bool {
	defer w.releaseMould()
	w.casting = false
	err := w.machine().Cast(ctx, w.instance, w.mould.dir)
	if errors.As(err, &w.unfit) {
		if ctx.Err() == nil {
			w.agent.config.Log.Warn("a pool's VM cannot be cloned, so the next boots by itself", "pool", w.workload, "cause", w.unfit.Cause)
			w.agent.update(func() { w.mould.refuse(w.unfit) })
		}
		return false
	}
	if err == nil {
		err = atomicfile.Save(filepath.Join(w.mould.dir, bootFile), w.currentBoot(), atomicfile.SurviveCrash)
	}
	if err != nil {
		w.spoilMould()
		w.giveUp(ctx, `it cannot be saved for cloning, which "clone: false" does without: `+err.Error())
		return true
	}
	w.record.Judged, w.record.Cast = process.Started, process.Started
	_ = w.save() // without it, a later agent gives the instance up
	newest := filepath.Base(w.mould.dir)
	series := strings.Join(strings.SplitN(newest, "-", 3)[:2], "-")
	w.agent.removeMoulds(func(name string) bool { return strings.HasPrefix(name, series) && name != newest })
	return true
}

// spoilMould keeps a mould whose clone has failed from failing the next one too.
func (w *worker) spoilMould() {
	if w.mould != nil {
		_ = os.RemoveAll(w.mould.dir)
	}
}

// signsOf returns what the console of a mould had shown.
func signsOf(mould string) []api.Sign {
	if mould == "" {
		return nil
	}
	cast, _ := atomicfile.Load[boot](filepath.Join(mould, bootFile))
	return cast.Signs
}

// removeMoulds calls unwanted under mu.
func (a *Agent) removeMoulds(unwanted func(name string) bool) {
	entries, _ := os.ReadDir(a.mouldsDir())
	for _, entry := range entries {
		a.mu.Lock()
		known := a.moulds[entry.Name()]
		remove := unwanted(entry.Name()) && (known == nil || !known.held)
		if remove {
			delete(a.moulds, entry.Name())
		}
		if a.mu.Unlock(); remove {
			_ = os.RemoveAll(filepath.Join(a.mouldsDir(), entry.Name()))
		}
	}
}

func (a *Agent) collectMoulds() {
	a.removeMoulds(func(name string) bool {
		template, _, _ := strings.Cut(name, "-")
		return a.desired.Templates[template] == nil
	})
}
