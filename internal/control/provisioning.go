package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/panics"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// A Provisioner makes the calls to providers. Each ends with its context.
type Provisioner interface {
	// Create fails with a LaunchError if it knows more than that the provider has declined.
	Create(ctx context.Context, launch Launch) error
	// Delete succeeds for a machine that does not exist.
	Delete(ctx context.Context, p *state.Provider, m *state.Machine) error
	// List returns, by name, the host of each machine with the cluster's mark, if it has one. With an error it may return some.
	List(ctx context.Context, p *state.Provider) (map[string]string, error)
}

// A Launch is all that a new machine starts with.
type Launch struct {
	Provider *state.Provider
	Machine  state.Machine
	// Secret is that of its join token.
	Secret    string
	Labels    map[string]string
	Partition string
	SSHKeys   []string
}

// A LaunchError says what a failed launch has left.
type LaunchError struct {
	Cause error
	// Untouched says that nothing was made. Otherwise the machine may be there, and may yet join.
	Untouched bool
}

func (e LaunchError) Error() string { return e.Cause.Error() }

const (
	// roundPause is the least time between two rounds, and roundRetry the most while work is pending.
	roundPause = 100 * time.Millisecond
	roundRetry = 10 * time.Second
)

// A keeper serves the machines for one term. What it remembers only delays: a new one counts every wait from its own start.
type keeper struct {
	c           *Controller
	provisioner Provisioner
	bell        wake.Bell
	// worked holds the nodes on which an instance has come or gone since the last round.
	worked               *wake.Queue
	idleSince, downSince map[string]time.Time
	running              sync.WaitGroup

	mu sync.Mutex
	// calls holds, by machine or by provider's Object, the provider that is being called, and notBefore when each is due again.
	calls     map[string]string
	notBefore map[string]time.Time
}

// KeepMachines makes the machines match the blueprints until ctx ends. Without providers it only sleeps.
func (c *Controller) KeepMachines(ctx context.Context, provisioner Provisioner) {
	k := &keeper{
		c: c, provisioner: provisioner, bell: wake.NewBell(), idleSince: map[string]time.Time{}, downSince: map[string]time.Time{},
		calls: map[string]string{}, notBefore: map[string]time.Time{},
	}
	k.worked = wake.NewQueue(k.bell)
	defer k.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer c.store.Watch(k.observe)()
	for next := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-k.bell:
		case <-next:
		}
		a, took := k.round(ctx)
		if next = nil; !a.at.IsZero() {
			next = time.After(min(time.Until(a.at)+time.Millisecond, 10*time.Minute))
		}
		wake.Sleep(ctx, max(roundPause, 10*took))
	}
}

func (k *keeper) observe(v *store.View, changes store.Changes) {
	if state.Providers.Len(v) == 0 {
		return
	}
	for before, after := range state.Instances.Changed(changes) {
		for _, instance := range []*state.Instance{before, after} {
			if instance != nil && instance.HoldsRoom() && instance.Pinned == "" && state.Machines.Get(v, instance.Node) != nil {
				k.worked.Add(instance.Node)
			}
		}
	}
	if state.Machines.Touched(changes) || state.Providers.Touched(changes) {
		k.c.wakeOperations(v)
	}
	k.bell.Ring()
}

// round decides, and calls the providers once that is durable, so that a leader which has been deposed calls none. It returns how long the deciding took.
func (k *keeper) round(ctx context.Context) (next alarm, took time.Duration) {
	began := time.Now()
	r := machinePass{keeper: k, wanted: k.c.wantedMachines()}
	restoring := false
	err := k.c.store.Update(ctx, func(tx *store.Tx) error {
		// A restored state may not know what a machine has come to hold, nor that it exists.
		if r.tx, restoring = tx, state.RestoreOf(tx.View).Open(); !restoring && !nodesAreReturning(tx.View) {
			r.run()
		}
		if state.InstancesToPlace.Count(tx.View, state.Yes) > 0 {
			r.due(time.Now().Add(roundRetry))
		}
		took = time.Since(began)
		return nil
	})
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, store.ErrStopped) {
			k.c.config.Log.Error("cannot reconcile", "loop", "machines", "error", err)
		}
		return alarm{time.Now().Add(roundRetry)}, roundRetry / 10
	}
	for _, launch := range r.launches {
		k.call(launch.Machine.Name, launch.Provider, func() time.Duration { k.create(ctx, launch); return 0 })
	}
	k.c.store.Read(func(v *store.View) { k.clearUp(ctx, v, &r.alarm, restoring) })
	return r.alarm, took
}

// clearUp starts the deletions and the sweeps that are due. While a restore is open it only has the providers list.
func (k *keeper) clearUp(ctx context.Context, v *store.View, a *alarm, restoring bool) {
	k.mu.Lock()
	maps.DeleteFunc(k.notBefore, func(_ string, at time.Time) bool { return a.due(at) })
	barred, busy := map[string]bool{}, map[string]int{}
	for subject := range k.notBefore {
		barred[subject] = true
	}
	for subject, provider := range k.calls {
		if barred[subject] = true; isDeleting(state.Machines.Get(v, subject)) {
			busy[provider]++
		}
	}
	k.mu.Unlock()
	for _, m := range state.Machines.All(v) {
		if p := state.Providers.Get(v, m.Provider); isDeleting(m) && !restoring && !barred[m.Name] && busy[m.Provider] < p.Spec.MaxLaunching {
			busy[m.Provider]++
			k.call(m.Name, p, func() time.Duration { return k.delete(ctx, p, m) })
		}
	}
	for _, p := range state.Providers.All(v) {
		if subject := fmt.Sprint(p.Object(), " ", state.Hash(p.Spec), restoring); !barred[subject] {
			k.call(subject, p, func() time.Duration { k.sweep(ctx, p); return p.Spec.SweepEvery.Std() })
		}
	}
	for _, times := range []map[string]time.Time{k.idleSince, k.downSince} {
		maps.DeleteFunc(times, func(name string, _ time.Time) bool { return state.Machines.Get(v, name) == nil })
	}
}

func isDeleting(m *state.Machine) bool { return m != nil && m.State == api.MachineDeleting }

// call runs work beside the rounds, so that a provider which hangs holds up only itself. Work returns how long its subject is then to be left alone.
func (k *keeper) call(subject string, p *state.Provider, work func() time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.calls[subject] = p.Key()
	k.running.Go(func() {
		rest := time.Minute
		_ = panics.Do(func() { rest = work() }) // it has been logged
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.calls, subject)
		k.notBefore[subject] = time.Now().Add(rest)
		k.bell.Ring()
	})
}

func (k *keeper) isCalling(subject string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.calls[subject] != ""
}

// record stores how a call about a machine has ended, unless the term or the machine has.
func (k *keeper) record(ctx context.Context, name string, change func(*store.Tx, state.Machine)) {
	_ = k.c.store.Update(ctx, func(tx *store.Tx) error { // it fails only when the term ends
		if m := state.Machines.Get(tx.View, name); m != nil && ctx.Err() == nil {
			change(tx, *m)
		}
		return nil
	})
}

func limited(ctx context.Context, p *state.Provider) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.Spec.LaunchTimeout.Std(), fmt.Errorf("no answer within %s", p.Spec.LaunchTimeout))
}

// providerFailure is all that a tenant is told. What a provider itself says may hold its credentials, and so only the command shows that.
func providerFailure(provider, command string) string {
	return fmt.Sprintf("the provider %s has failed; ask a cluster admin, who finds the cause with `hostler %s`", provider, command)
}

func launchFailure(m *state.Machine) string {
	return providerFailure(m.Provider, "events --echoes --code "+api.EventProviderFailing.Code())
}

func deletionFailure(m *state.Machine) string { return providerFailure(m.Provider, "machine ls") }

func (k *keeper) create(ctx context.Context, launch Launch) {
	call, cancel := limited(ctx, launch.Provider)
	defer cancel()
	err := k.provisioner.Create(call, launch)
	left, knowsMore := errors.AsType[LaunchError](err)
	k.record(ctx, launch.Machine.Name, func(tx *store.Tx, m state.Machine) {
		switch {
		case m.State != api.MachineLaunching:
		case err == nil:
			m.State = api.MachineJoining
			state.Machines.Put(tx, m)
		case knowsMore && !left.Untouched, state.Nodes.Get(tx.View, m.Name) != nil:
			// It keeps its place until its deadline, so that neither a good machine is deleted nor another asked for.
			m.State, m.Reason, m.Problem = api.MachineJoining, launchFailure(&m), clipped(err.Error())
			state.Machines.Put(tx, m)
			k.c.backOff(tx, &m, err.Error())
		default:
			k.c.failLaunch(tx, m, launchFailure(&m), err.Error())
		}
		if left.Untouched && isDeleting(state.Machines.Get(tx.View, m.Name)) {
			state.Machines.Delete(tx, m.Name)
		}
	})
}

func (k *keeper) delete(ctx context.Context, p *state.Provider, m *state.Machine) (rest time.Duration) {
	call, cancel := limited(ctx, p)
	defer cancel()
	err := k.provisioner.Delete(call, p, m)
	k.record(ctx, m.Name, func(tx *store.Tx, m state.Machine) {
		if err == nil {
			state.Machines.Delete(tx, m.Name)
			k.c.machineEvent(tx, &m, api.EventMachineDeleted, "is deleted, because "+m.Reason)
			return
		}
		m.Failures, m.Problem = m.Failures+1, clipped(err.Error())
		state.Machines.Put(tx, m)
		k.c.machineEvent(tx, &m, api.EventMachineFailed, "cannot be deleted, which is tried again: "+deletionFailure(&m))
	})
	if err != nil {
		return state.ProviderPause(m.Failures + 1)
	}
	return 0
}

const cannotList = "cannot list its machines: "

// sweep gives a record to each machine that has the cluster's mark, and is neither a record's nor a node. A record is older than its machine,
// so a look after the listing misses none. Only the record leads to a deletion, and only a leader can write one.
func (k *keeper) sweep(ctx context.Context, p *state.Provider) {
	call, cancel := limited(ctx, p)
	defer cancel()
	found, err := k.provisioner.List(call, p)
	names := slices.Sorted(maps.Keys(found))
	_ = k.c.inSteps(ctx, func(tx *store.Tx) { // it fails only when the term ends
		v := tx.View
		present := state.Providers.Get(v, p.Key())
		if present == nil || state.Hash(present.Spec) != state.Hash(p.Spec) || ctx.Err() != nil {
			return
		}
		if state.RestoreOf(v).Open() {
			k.c.listed[p.Key()] = names
			return
		}
		swept := *present
		if swept.SweepProblem = ""; err != nil {
			if swept.SweepProblem = clipped(cannotList + err.Error()); !strings.HasPrefix(present.SweepProblem, cannotList) {
				k.c.event(tx, api.EventProviderFailing, "", p.Object(), swept.SweepProblem)
			}
		}
		for _, name := range names {
			if node := state.Nodes.Get(v, name); swept.SweepProblem == "" && isMarked(v, name) && node != nil && !node.Removed && state.Machines.Get(v, name) == nil {
				swept.SweepProblem = name + " is a node that no group owns, so it stays until `hostler node rm`"
			}
		}
		state.Providers.Put(tx, swept)
		for name, host := range found {
			if tx.Full() {
				return
			}
			if delete(found, name); isMarked(v, name) && state.Machines.Get(v, name) == nil && state.Nodes.Get(v, name) == nil {
				stray := state.Machine{Name: name, Provider: p.Key(), Host: host, State: api.MachineDeleting, Reason: "no record owns it", Created: now()}
				state.Machines.Put(tx, stray)
				k.c.machineEvent(tx, &stray, api.EventMachineSwept, "has this cluster's mark, and no record owns it")
			}
		}
	})
}

func isMarked(v *store.View, name string) bool {
	return strings.HasPrefix(name, markOf(v)) && api.CheckLabel(name) == nil
}

// unheardMachines returns those that exist, and that the end of a restore would delete because they have joined since the backup, if at all.
func (c *Controller) unheardMachines(v *store.View) (names []string) {
	for _, listed := range c.listed {
		for _, name := range listed {
			if m := state.Machines.Get(v, name); isMarked(v, name) && state.Nodes.Get(v, name) == nil && (m == nil || m.OnItsWay()) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
