package control

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A forecast is a copy of the scheduler's picture, into which a blueprint has been applied.
type forecast struct {
	*mirror
	// added holds the IDs of each workload's new instances, and wanted how many it has in all.
	added  map[string][]string
	wanted map[string]int
}

func newForecast(v *store.View, next state.Blueprint) forecast {
	f := forecast{newMirror(v), map[string][]string{}, map[string]int{}}
	workloads, replaced := next.Spec.Workloads(), map[string]map[int]*state.Instance{}
	staying := map[string]bool{}
	for _, instance := range state.InstancesByBlueprint.Find(v, next.Key()) {
		name := instance.Workload.Workload
		spec, wanted := workloads[name]
		switch {
		case instance.Leaving:
		case wanted && instance.Node != "" && !instance.Stop && (instance.Index < spec.Replicas() || spec.IsPerNode()) && instance.Template == next.Templates[name]:
			staying[instance.Name()], staying[name+"@"+instance.Pinned] = true, true
		default:
			if f.Remove(instance.ID); replaced[name] == nil {
				replaced[name] = map[int]*state.Instance{}
			}
			replaced[name][instance.Index] = instance
		}
	}
	for name, spec := range workloads {
		workload, progress := next.Workload(name), state.Progress{}
		if old := state.Services.Get(v, workload.WorkloadKey()); old != nil && old.Template == next.Templates[name] {
			progress = old.Progress
		}
		template := next.Template(name)
		request := demand{Workload: spec, arrival: now()}.request(workload, &template)
		add := func(index int, request *schedule.Request) {
			task := schedule.Task{ID: fmt.Sprint("new:", name, ":", index), Request: request, Name: api.InstanceName(workload.Name(), index), Index: index, Since: now()}
			if old := replaced[name][index]; old != nil && old.Node != "" && spec.Batch == nil {
				task.Former, task.Heir = old.Node, true
			}
			f.Put(task)
			f.added[name] = append(f.added[name], task.ID)
		}
		if spec.IsPerNode() {
			for index, node := range f.Suitable(request) {
				pinned := *request
				if pinned.Node = node; !staying[name+"@"+node] && state.Nodes.Get(v, node).State != api.NodeDown {
					add(index, &pinned)
				}
				f.wanted[name]++
			}
		}
		for index := 0; index < spec.Replicas() && (spec.Batch == nil || f.wanted[name] < cmp.Or(spec.Batch.Parallelism, math.MaxInt)); index++ {
			if progress.Succeeded.Has(index) {
				continue
			}
			if f.wanted[name]++; !staying[api.InstanceName(workload.Name(), index)] {
				add(index, request)
			}
		}
	}
	return f
}

// play lets the scheduler act, and says whom it evicts for the new instances and which of those find no room.
func (f forecast) play(plan *api.Plan) {
	ours := map[string]bool{}
	for _, ids := range f.added {
		for _, id := range ids {
			ours[id] = true
		}
	}
	for _, eviction := range f.Pass(now(), math.MaxInt).Evicted {
		if victim := eviction.Task; ours[eviction.For.ID] {
			plan.Evictions = append(plan.Evictions, api.Eviction{Tenant: victim.Request.Tenant, Instance: victim.Name, Node: victim.Node, Reason: eviction.Reason()})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.added)) {
		left := slices.DeleteFunc(f.added[name], func(id string) bool { return !f.Waits(id) })
		if len(left) > 0 {
			plan.Misfits = append(plan.Misfits, fmt.Sprintf("%s: no room for %d of %d: %s", name, len(left), f.wanted[name], f.Reason(left[0], now()).Text))
		}
	}
	plan.Fits = len(plan.Misfits) == 0
}

// impossible warns of the workloads that could not run even on an empty cluster.
func (c *Controller) impossible(v *store.View, next state.Blueprint) (warnings []string) {
	workloads := next.Spec.Workloads()
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		spec, template := workloads[name], next.Template(name)
		request := demand{Workload: spec}.request(next.Workload(name), &template)
		if why := ask(c, v, func(m *mirror) string { return m.Never(request) }); why != "" && *spec.Count != 0 {
			warnings = append(warnings, fmt.Sprintf("%s could not run even on an empty cluster: %s", next.Workload(name).Name(), why))
		}
	}
	return warnings
}
