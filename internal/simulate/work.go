package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// A workload is the entries of one name and tenant.
type workload struct {
	Row
	entries []*entry
	indexes int
	// setback is the last eviction or loss, and refusal the last renewal that was refused.
	setback, refusal string
	timedOut         int
}

type entry struct {
	api.ScenarioWork
	workload *workload
	request  *schedule.Request
	// instances holds those that run or wait, and left counts those that its parallelism holds back.
	instances map[*instance]bool
	left      int
	arrived   bool
}

type instance struct {
	schedule.Task
	entry  *entry
	serial int
	end    *event
}

// expect starts what is placed, puts the rest on the agenda, and returns the workloads in the order of the scenario.
func (r *run) expect(work []api.ScenarioWork) (workloads []*workload) {
	byKey := map[string]*workload{}
	for position, spec := range work {
		e := &entry{ScenarioWork: spec.WithDefaults(), instances: map[*instance]bool{}}
		e.request = requestOf(e.ScenarioWork, position)
		key := e.request.Workload
		if byKey[key] == nil {
			byKey[key] = &workload{Row: Row{Name: e.Name, Tenant: e.Tenant}}
			workloads = append(workloads, byKey[key])
		}
		e.workload, byKey[key].entries = byKey[key], append(byKey[key].entries, e)
		for _, placed := range e.Placed {
			task := schedule.Task{Request: e.request, Node: placed.Node, Devices: placed.Devices, Since: epoch.Add(-placed.Age.Std())}
			if *e.Count == api.PerNode {
				task.Request = e.pinnedTo(placed.Node)
			}
			i := r.add(e, task)
			r.started(i, i.Task)
		}
		if *e.Count != api.PerNode {
			e.left = int(*e.Count) - len(e.Placed)
		}
		r.agenda.add(epoch.Add(e.At.Std()), forArrivals, func() { r.arrive(e) })
		if e.Renew != nil {
			r.agenda.add(epoch.Add(e.Renew.At.Std()), forRenewals, func() { r.renew(e) })
		}
	}
	return workloads
}

func requestOf(w api.ScenarioWork, position int) *schedule.Request {
	key := func(name string) string { return w.Tenant + ":" + name }
	request := schedule.NewRequest(key(w.Name), w.Tenant, w.Template, w.Placement, func(n api.Neighbour) string { return key(n.Workload) })
	request.Arrival = epoch.Add(w.At.Std() + time.Duration(position)) // so that the order of the entries breaks ties
	request.Ports, request.Architectures = w.HostPorts, w.Architectures
	request.Pack, request.Preemptible, request.Warm = !w.Service, *cmp.Or(w.Preemptible, new(!w.Service)), w.Warm
	request.Duration = cmp.Or(w.Timeout, w.Duration).Std() // a cluster goes by the timeout, however soon the work would end
	if request.Ends = request.Duration > 0; w.Gang {
		request.Gang = int(*w.Count)
	}
	return request
}

func (e *entry) pinnedTo(node string) *schedule.Request {
	pinned := *e.request
	pinned.Node = node
	return &pinned
}

func (r *run) arrive(e *entry) {
	if e.arrived = true; *e.Count != api.PerNode {
		r.fill(e)
		return
	}
	served := map[string]bool{}
	for _, other := range e.workload.entries {
		for i := range other.instances {
			served[cmp.Or(i.Node, i.Request.Node)] = true
		}
	}
	for _, node := range r.cluster.Suitable(e.request) {
		if !served[node] && r.named[node].State != api.NodeDown {
			r.add(e, schedule.Task{Request: e.pinnedTo(node), Since: r.now})
		}
	}
}

func (r *run) fill(e *entry) {
	for ; e.left > 0 && (e.Parallelism == 0 || len(e.instances) < e.Parallelism); e.left-- {
		r.add(e, schedule.Task{Request: e.request, Since: r.now})
	}
}

func (r *run) add(e *entry, task schedule.Task) *instance {
	r.serials++
	task.ID, task.Index, task.Name = strconv.Itoa(r.serials), e.workload.indexes, api.InstanceName(e.Name, e.workload.indexes)
	e.workload.indexes++
	i := &instance{Task: task, entry: e, serial: r.serials}
	r.instances[i.ID], e.instances[i] = i, true
	r.cluster.Put(task)
	return i
}

func (r *run) started(i *instance, task schedule.Task) {
	i.Task, r.on[task.Node][i] = task, true
	if e := i.entry; e.timesOut() {
		r.endAt(i, task.Since.Add(e.Timeout.Std()))
	} else if e.Duration > 0 {
		r.endAt(i, task.Since.Add(e.Duration.Std()))
	}
}

func (e *entry) timesOut() bool { return e.Timeout > 0 && (e.Duration == 0 || e.Timeout < e.Duration) }

func (r *run) endAt(i *instance, at time.Time) {
	if i.end != nil {
		i.end.happen = nil
	}
	if at.Before(r.now) {
		at = r.now
	}
	i.end = r.agenda.add(at, forEnds, func() {
		if i.entry.workload.Finished++; i.entry.timesOut() {
			i.entry.workload.timedOut++
		}
		r.remove(i)
		r.fill(i.entry)
	})
}

func (r *run) remove(i *instance) {
	r.stop(i)
	delete(r.instances, i.ID)
	delete(i.entry.instances, i)
}

func (r *run) stop(i *instance) {
	r.cluster.Remove(i.ID)
	if delete(r.on[i.Node], i); i.end != nil {
		i.end.happen, i.end = nil, nil
	}
}

// requeue stops an instance at once. It begins afresh when it next starts.
func (r *run) requeue(i *instance, setback string) {
	r.stop(i)
	i.entry.workload.setback = setback
	i.Task = schedule.Task{ID: i.ID, Request: i.Request, Name: i.Name, Index: i.Index, Since: r.now, Former: i.Node}
	r.cluster.Put(i.Task)
}

// renew adds to the time of the instances that run.
func (r *run) renew(e *entry) {
	const refused = "the renewal was refused: "
	running := slices.DeleteFunc(inOrder(e.instances), func(i *instance) bool { return i.Node == "" })
	if len(running) == 0 {
		e.workload.refusal = refused + "nothing was running"
	}
	for _, i := range running {
		until := i.end.at.Add(e.Renew.For.Std())
		if why := r.cluster.Extend(i.ID, until); why != "" {
			e.workload.refusal = refused + why
		} else {
			r.endAt(i, until)
		}
	}
}

func (r *run) rowOf(w *workload) Row {
	row, waits := w.Row, ""
	row.Nodes = []string{}
	for _, e := range w.entries {
		if !e.arrived {
			waits = cmp.Or(waits, "it arrives at "+e.At.String())
			continue
		}
		for _, i := range inOrder(e.instances) {
			if i.Node != "" {
				row.Running, row.Nodes = row.Running+1, append(row.Nodes, i.Node)
			} else if row.Pending++; waits == "" {
				waits = r.cluster.Reason(i.ID, r.now, api.SeesAll).Text
			}
		}
		if row.Pending += e.left; e.left > 0 {
			waits = cmp.Or(waits, fmt.Sprintf("its parallelism is %d", e.Parallelism))
		}
	}
	slices.Sort(row.Nodes)
	row.Nodes = slices.Compact(row.Nodes)
	notes := []string{waits, w.refusal, w.setback}
	if w.timedOut > 0 {
		notes = append(notes, fmt.Sprintf("%d stopped at the timeout", w.timedOut))
	}
	row.Reason = strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
	return row
}
