//go:build linux

package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/fakenode"
	"github.com/hostler/hostler/internal/invariant"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// truth follows all that is committed and all that really runs. Its fields are under the world's mu.
type truth struct {
	*world
	// processes holds those that exist, by ID and node.
	processes map[string]fakenode.Process
	// livesOn holds the node on which each instance has last run. A paused copy on another is one that a migration has left behind.
	livesOn map[string]string
	// writes counts those to each volume and disk.
	writes map[string]int
	// orders is by the ID of an instance.
	orders map[string]*orders
	// undisturbed holds the processes that only a fence may stop.
	undisturbed map[string]fakenode.Process
	// ending says that the users have begun to destroy everything.
	ending bool
}

// orders is what the leaders have committed that lets an agent stop an instance.
type orders struct {
	removed bool
	// precious says that it is a VM whose disks a leader has undertaken to keep.
	precious bool
	// ended says that a leader has counted it as finished, and may have given its room and its work to another.
	ended bool
	// Each reason is good for one stop.
	reasons map[string]bool
	stops   int
}

func newTruth(w *world) truth {
	return truth{world: w, processes: map[string]fakenode.Process{}, livesOn: map[string]string{}, writes: map[string]int{}, orders: map[string]*orders{}}
}

func (t *truth) ordersFor(id string) *orders {
	if t.orders[id] == nil {
		t.orders[id] = &orders{reasons: map[string]bool{}}
	}
	return t.orders[id]
}

// auditor returns the watcher of one term's tables.
func (t *truth) auditor() func(*store.View, store.Changes) {
	loading := true
	return func(v *store.View, changes store.Changes) {
		for before, after := range state.Events.Changed(changes) {
			if before == nil && !loading {
				t.note("event: %s %s", after.Object, after.Message)
			}
		}
		t.report(append(invariant.Check(invariant.Cluster{View: v}), invariant.CheckChange(changes)...))
		t.mu.Lock()
		defer t.mu.Unlock()
		for before, after := range state.Instances.Changed(changes) {
			if after == nil {
				t.ordersFor(before.ID).removed = true
			} else {
				t.takeOrders(after)
			}
		}
		if loading {
			for id, o := range t.orders {
				o.removed = o.removed || state.Instances.Get(v, id) == nil
			}
		}
		loading = false
	}
}

func (t *truth) takeOrders(instance *state.Instance) {
	o := t.ordersFor(instance.ID)
	o.removed, o.precious = o.removed || instance.Stop, o.precious || instance.Precious && !instance.Stop
	o.ended = o.ended || !instance.Ended.IsZero()
	for generation := int64(2); generation <= instance.Generation; generation++ {
		o.reasons[fmt.Sprint("generation ", generation)] = true
	}
	if instance.Migration.Cold {
		o.reasons[instance.Migration.ID] = true
	}
	switch {
	case t.ending:
	case instance.Stop && o.precious:
		t.breach(api.PromiseKept, "%s (%s) is being deleted with its disks, which nobody has asked for", instance.Name(), instance.ID)
	case instance.Blueprint == steady && instance.Served && (instance.Stop || instance.Generation > 1):
		t.breach(api.PromiseOutlives, "%s (%s) is being stopped, which nobody has asked for", instance.Name(), instance.ID)
	}
}

// observe takes what happens on every machine.
func (t *truth) observe(e fakenode.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	who, key := fmt.Sprintf("%s (%s) on %s", e.Name, e.ID, e.Node), e.ID+" "+e.Node
	t.note("%s %s", who, strings.TrimSuffix(fmt.Sprint(e.What, " by ", e.By), " by "))
	delete(t.processes, key)
	hasTwin := slices.ContainsFunc(slices.Collect(maps.Values(t.processes)), func(p fakenode.Process) bool { return p.ID == e.ID })
	switch o := t.ordersFor(e.ID); {
	case e.What == fakenode.Ended:
		if hasTwin && e.By != fakenode.ByAgent { // a migration may yet give the VM to this copy, and kill the other
			o.reasons[fmt.Sprint("accident ", len(o.reasons))] = true
		}
	case e.What == fakenode.Started && o.ended:
		t.breach(api.PromiseRoom, "%s starts, and has been counted as finished", who)
	case e.What == fakenode.Stopping && e.By == fakenode.ByAgent && t.undisturbed[key].ID != "":
		t.breach(api.PromiseOutlives, "%s is stopped, and only Hostler has had faults", who)
	case e.What != fakenode.Stopping, o.removed, e.Hollow, e.Paused && (hasTwin || t.livesOn[e.ID] != e.Node):
	case e.By == fakenode.ByFence && !e.Exclusive:
		t.breach(api.PromiseOutlives, "%s is fenced, and is not exclusive", who)
	case e.By == fakenode.ByAgent:
		if o.stops++; o.stops > len(o.reasons) {
			t.breach(api.PromiseOutlives, "%s is stopped by its agent, which no leader has asked for", who)
		}
	}
	if e.What != fakenode.Ended {
		t.processes[key] = e.Process
	}
	if e.What == fakenode.Resumed || e.What == fakenode.Started && !e.Paused && !e.Hollow {
		t.livesOn[e.ID] = e.Node
	}
	if e.What == fakenode.Started || e.What == fakenode.Resumed {
		t.report(invariant.CheckLive(t.awake()))
	}
	if e.Unruled {
		t.breach(api.PromiseDenied, "%s runs before the rules for its address are in force", who)
	}
	for data, found := range e.Found {
		if found != t.writes[data] {
			t.breach(api.PromiseKept, "%s finds %d of the %d writes to %s", who, found, t.writes[data], data)
		}
		t.writes[data]++
	}
}

func (t *truth) awake() (all []invariant.Process) {
	for _, key := range slices.Sorted(maps.Keys(t.processes)) {
		if p := t.processes[key]; !p.Paused {
			all = append(all, invariant.Process{Node: p.Node, ID: p.ID, Name: p.Name, Exclusive: p.Exclusive, Addresses: p.Addresses, Volumes: p.Volumes})
		}
	}
	return all
}
