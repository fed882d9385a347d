package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/cephmap"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type changeCephRequest struct {
	Changing
	ByCeph
	Body api.CephChange
}

// changeCeph judges a change by a view that is newer than the request.
func (l *Leader) changeCeph(ctx context.Context, in *changeCephRequest) (api.Operation, error) {
	if err := in.Body.Check(); err != nil {
		return api.Operation{}, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	entryOf(ctx).Detail = in.Body.String()
	cluster, w, err := l.cephWatched(in.Cluster)
	if err != nil {
		return api.Operation{}, err
	}
	entryOf(ctx).Object = cluster.Object()
	first := w.latest.Load().Seen.IsZero()
	view := w.settled(ctx).View
	if !first || view.Seen.IsZero() {
		if view, err = w.look(ctx, 0); err != nil {
			return api.Operation{}, api.Problemf(http.StatusBadGateway, "cannot %s: the Ceph cluster %s cannot be watched: %v; try again once `hostler ceph status` shows it", in.Body, cluster.Name, err)
		}
	}
	return l.Control.ChangeCeph(ctx, in.request(ctx), view, in.Body)
}

// cephRepeats is how often in a row a command is sent that Ceph takes and that changes nothing.
const cephRepeats = 3

// A cephAttempt is what one leader remembers of an operation. Another does without it.
type cephAttempt struct {
	// silent is when Ceph ceased to answer for it, and due when it is next looked at.
	silent, due time.Time
	last        []string
	repeats     int
	waits       time.Duration
}

// keepManaging takes the steps of all the cluster's operations in turn, so that each command follows from the map that the one before has made.
func (w *cephWatcher) keepManaging(ctx context.Context) {
	for attempts := map[string]*cephAttempt{}; ; {
		running, _ := read(w.l, func(v *store.View) ([]*state.Operation, error) {
			return state.OperationsRunning.Find(v, state.CephKey(w.fsid)), nil
		})
		var dues []time.Time
		kept := map[string]*cephAttempt{}
		for _, operation := range running {
			a := attempts[operation.ID]
			if a == nil {
				a = &cephAttempt{}
			}
			if !time.Now().Before(a.due) {
				w.advance(ctx, operation, a)
			}
			kept[operation.ID], dues = a, append(dues, a.due)
		}
		var again <-chan time.Time
		if attempts = kept; len(dues) > 0 {
			again = time.After(time.Until(slices.MinFunc(dues, time.Time.Compare)))
		}
		select {
		case <-ctx.Done():
			return
		case <-w.ordered:
		case <-again:
		}
	}
}

// advance takes an operation as far as it can go without waiting.
func (w *cephWatcher) advance(ctx context.Context, operation *state.Operation, a *cephAttempt) {
	began := time.Now()
	step, err := w.takeSteps(ctx, operation, a)
	if ctx.Err() != nil {
		return
	}
	cause := ""
	switch silence, isSilence := errors.AsType[cephSilent](err); {
	case err == nil:
		a.silent = time.Time{}
	case isCephsRefusal(err):
		cause = "Ceph says: " + err.Error()
		if operation.Ceph.Action == api.CephCreatePool && w.latest.Load().HasPool(operation.Ceph.Pool) {
			cause += "; the pool exists all the same, and `hostler ceph pool set` goes on from there"
		}
	case !isSilence:
		cause = err.Error()
	case time.Since(cmp.Or(a.silent, began)) >= cephSilence:
		cause = fmt.Sprintf("lost contact with Ceph: %v; it may have been done all the same, so look at `hostler ceph status`", silence)
	default:
		a.silent, step = cmp.Or(a.silent, began), cephmap.Step{Says: "Ceph does not answer: " + silence.Error()}
	}
	_, _ = w.l.Control.StepCeph(ctx, operation.ID, step, cause) // it fails only when the term ends
	a.waits = min(a.waits+a.waits/4+time.Second/2, cephPause)
	a.due = time.Now().Add(a.waits)
}

// cephSilent is a failure that may pass.
type cephSilent struct{ error }

// takeSteps returns the first step that is not a command.
func (w *cephWatcher) takeSteps(ctx context.Context, operation *state.Operation, a *cephAttempt) (step cephmap.Step, err error) {
	proxy, err := w.l.cephNamed(w.fsid)
	if err != nil {
		return step, err
	}
	age := time.Duration(0)
	if a.due.IsZero() { // the request has just looked
		age = cephPause / 2
	}
	view, err := w.look(ctx, age)
	searched := false
	for ; err == nil; view, err = w.remap(ctx) {
		if step, err = view.Next(operation.Ceph.Order, proxy.source(ctx)); err != nil || step.Command == nil {
			return step, cephFailure(err)
		}
		sender := proxy
		if sender.once = step.Once; step.Destroys != "" && !searched {
			if err := refuseIfHeld(ctx, sender.run, step.Destroys); err != nil {
				return step, err
			}
			searched = true
			continue // that has taken time, in which the name may have gone to another pool
		}
		if !slices.Equal(step.Command, a.last) {
			a.last, a.repeats = step.Command, 0
		}
		if a.repeats == cephRepeats {
			return step, fmt.Errorf("%s leaves no trace in the map; see whether something else changes it back", step.Says)
		}
		// This also finds out whether it is still wanted, and whether we still lead.
		if running, err := w.l.Control.StepCeph(ctx, operation.ID, step, ""); !running {
			return step, err
		}
		if _, err := sender.run(ctx, step.Command...); err != nil {
			return w.afterRefusal(ctx, operation, proxy, step, err)
		}
		a.repeats, a.waits, a.silent = a.repeats+1, 0, time.Time{}
		if step.Final {
			return cephmap.Step{}, nil
		}
	}
	return step, cephSilent{err}
}

// refuseIfHeld asks Ceph for what the state does not know of a pool: the volumes that are younger than a backup or another
// cluster's, and the removed ones that are kept in the trash for their clones.
func refuseIfHeld(ctx context.Context, run cephRunner, pool string) error {
	const unseen = "%w, so whether it holds volumes cannot be seen"
	live, err := askCeph[[]string](ctx, run, "rbd", "ls", "--pool="+pool)
	if err != nil {
		return cephFailure(fmt.Errorf(unseen, err))
	}
	ours := link.Volume{}.ImageName()
	for _, name := range live {
		if strings.HasPrefix(name, ours) {
			return fmt.Errorf("it holds the image %.80s, of a volume that this cluster has no record of; keep that with `hostler volume adopt`, or delete it with `rbd rm`", name)
		}
	}
	removed, err := askCeph[[]struct {
		Name string `json:"name"`
	}](ctx, run, "rbd", "trash", "ls", "--all", "--pool="+pool)
	if err != nil {
		return cephFailure(fmt.Errorf(unseen, err))
	}
	for _, image := range removed {
		if strings.HasPrefix(image.Name, ours) {
			return fmt.Errorf("its trash holds the image %.80s, of a removed volume whose clones in other pools still read from it; remove those, or export and import them", image.Name)
		}
	}
	return nil
}

// afterRefusal allows for a command whose first sending has worked and lost its answer, and whose second Ceph then refuses.
func (w *cephWatcher) afterRefusal(ctx context.Context, operation *state.Operation, proxy cephProxy, refused cephmap.Step, cause error) (cephmap.Step, error) {
	if !isCephsRefusal(cause) {
		return refused, cephSilent{cause}
	}
	if view, err := w.remap(ctx); err == nil {
		if next, err := view.Next(operation.Ceph.Order, proxy.source(ctx)); err == nil && !slices.Equal(next.Command, refused.Command) {
			return cephmap.Step{Says: next.Says, Pool: next.Pool}, nil
		}
	}
	return refused, cause
}

// cephFailure marks the error of a question that was not answered.
func cephFailure(err error) error {
	if fault, isFault := errors.AsType[*link.CephFault](err); isFault && fault.Unreached {
		return cephSilent{err}
	}
	return err
}
