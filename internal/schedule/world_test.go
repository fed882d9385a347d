package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
)

// A world plays the scheduler's caller, and audits all that it decides.
type world struct {
	t *rapid.T
	ledger
	// asked is also asked questions, and unasked is not. They must never differ.
	asked, unasked *Cluster
	images         map[string][]string
	requests       []*Request
	// evicted holds the victims that have not stopped yet, and owed those that have but are not queued again yet.
	evicted, owed []Task
	made          int
}

func newWorld(t *rapid.T) *world {
	return &world{
		t: t, asked: New(), unasked: New(), images: map[string][]string{},
		ledger: ledger{now: time.Unix(0, 0), nodes: map[string]Node{}, tasks: map[string]Task{}},
	}
}

func (w *world) tell(change func(*Cluster)) {
	change(w.asked)
	change(w.unasked)
}

func (w *world) setTenancy(tenancy api.Tenancy) {
	for _, name := range tenancy.TenantNames() {
		s := tenancy.Tenants[name]
		w.t.Logf("tenant %s: reserve %s, limit %s, weight %v, rank %d", name, s.Reserve, s.Limit, s.Weight, s.RankOrDefault())
	}
	w.tenancy = tenancy
	w.tell(func(c *Cluster) { c.SetTenancy(tenancy) })
}

func (w *world) setNode(n Node) {
	w.t.Logf("node %v", n)
	w.nodes[n.Name] = n
	w.tell(func(c *Cluster) { c.SetNode(n) })
}

func (w *world) removeNode(name string) {
	w.t.Logf("remove node %s", name)
	delete(w.nodes, name)
	delete(w.images, name)
	w.tell(func(c *Cluster) { c.RemoveNode(name) })
}

func (w *world) setImages(name string, digests []string) {
	w.images[name] = digests
	w.tell(func(c *Cluster) { c.SetImages(name, digests) })
}

func (w *world) put(task Task) {
	w.tasks[task.ID] = task
	w.tell(func(c *Cluster) { c.Put(task) })
}

func (w *world) queue(task Task) {
	w.made++
	task.ID, task.Since = fmt.Sprintf("%s-%d#%d", task.Request.Workload, task.Index, w.made), w.now
	w.put(task)
}

func (w *world) submit(r *Request, count int) {
	w.t.Logf("submit %d of %s", count, spellRequest(r))
	w.now = w.now.Add(time.Second)
	w.requests, r.Arrival = append(w.requests, r), w.now
	for index := range count {
		w.queue(Task{Request: r, Index: index})
	}
}

func spellRequest(r *Request) (text string) {
	fields := reflect.ValueOf(*r)
	for i := range fields.NumField() {
		if name := fields.Type().Field(i).Name; !fields.Field(i).IsZero() && name != "Arrival" {
			text += fmt.Sprintf(" %s:%v", name, fields.Field(i))
		}
	}
	return text
}

func (w *world) remove(id string) {
	w.t.Logf("remove %s", id)
	delete(w.tasks, id)
	w.tell(func(c *Cluster) { c.Remove(id) })
}

// promises returns the one kind of decision that an Outcome leaves out.
func promises(c *Cluster) map[string]Task {
	all := map[string]Task{}
	for id, t := range c.tasks {
		if task := t.Task; t.stage == promised {
			task.Node, task.Devices = t.node.Name, t.node.name(t.grants)
			all[id] = task
		}
	}
	return all
}

func (w *world) pass(most int) Outcome {
	w.promised = promises(w.asked)
	before := w.ledger
	before.tasks = maps.Clone(w.tasks)
	outcome := w.asked.Pass(w.now, most)
	w.t.Logf("pass(%d) at %ds: %s", min(most, 999), w.now.Unix(), spellOutcome(outcome))
	if other := w.unasked.Pass(w.now, most); !reflect.DeepEqual(outcome, other) {
		w.t.Fatalf("the same history without questions gives %s", spellOutcome(other))
	}
	for _, e := range outcome.Evicted {
		w.put(e.Task)
		w.evicted = append(w.evicted, e.Task)
	}
	for _, task := range outcome.Started {
		w.put(task)
	}
	if w.asked.Changed() != outcome.More {
		w.t.Fatalf("putting tasks as the pass left them was a change")
	}
	w.promised = promises(w.asked)
	for _, id := range slices.Sorted(maps.Keys(w.promised)) {
		w.t.Logf("  %s is promised %s", id, w.promised[id].Node)
	}
	if err := auditPass(before, w.ledger, outcome, most == 1); err != nil {
		w.t.Fatal(err)
	}
	return outcome
}

func spellOutcome(outcome Outcome) (text string) {
	for _, task := range outcome.Started {
		text += fmt.Sprintf("%s starts on %s %v; ", task.ID, task.Node, task.Devices)
	}
	for _, e := range outcome.Evicted {
		text += fmt.Sprintf("%s leaves %s for %s (%s); ", e.Task.ID, e.Task.Node, e.For.ID, []string{"none", "idle", "reservation", "rank", "share", "priority"}[e.Right])
	}
	return text
}

// stopVictims has some victims stop, and some of those that have stopped queued again.
func (w *world) stopVictims(due func() bool) {
	w.evicted = slices.DeleteFunc(w.evicted, func(task Task) bool {
		if !due() {
			return false
		}
		w.remove(task.ID)
		w.owed = append(w.owed, task)
		return true
	})
	w.owed = slices.DeleteFunc(w.owed, func(task Task) bool {
		if !due() {
			return false
		}
		w.queue(Task{Request: task.Request, Index: task.Index, Former: task.Node})
		return true
	})
}

// settle goes on until nothing moves, with no other change than that evicted work is queued again.
func (w *world) settle() {
	most := rapid.SampledFrom([]int{math.MaxInt, 1}).Draw(w.t, "most")
	delays := rapid.Uint64().Draw(w.t, "delays")
	due := func() bool {
		delays = mixed(delays) // 0 stays 0, which is no delay at all
		return delays%4 < 3
	}
	for evictions, passes := 0, 0; ; passes++ {
		outcome := w.pass(most)
		if !outcome.More && len(w.evicted)+len(w.owed) == 0 {
			if outcome.Again.IsZero() {
				return
			}
			w.now = outcome.Again
		}
		if evictions += len(outcome.Evicted); evictions > 40+8*len(w.tasks) || passes > 200+40*len(w.tasks) {
			w.t.Fatalf("it flaps: %d evictions in %d passes", evictions, passes)
		}
		w.stopVictims(due)
	}
}

// rebuilt returns the cluster as a new leader would see it.
func (w *world) rebuilt() *Cluster {
	c := New()
	c.SetTenancy(w.tenancy)
	for name, n := range w.nodes {
		c.SetNode(n)
		c.SetImages(name, w.images[name])
	}
	for _, task := range w.list() {
		task.Heir = false // it has had its turn
		c.Put(task)
	}
	return c
}

func (w *world) checkSteadyState() {
	saving := map[string]bool{}
	for _, cl := range w.asked.classes {
		if len(cl.savedOn) == 0 {
			continue
		}
		if saving[cl.Partition], saving[cl.Partition+" "+cl.Tenant] = true, true; !slices.ContainsFunc(w.waiting(), func(task Task) bool { return task.Request == cl.Request && w.now.Sub(task.Since) >= SaveAfter }) {
			w.t.Fatalf("room is saved for %s, which has not waited", cl.Workload)
		}
	}
	if err := w.auditRest(saving); err != nil {
		w.t.Fatal(err)
	}
	w.tell((*Cluster).note)
	if outcome := w.pass(math.MaxInt); len(outcome.Started)+len(outcome.Evicted) > 0 {
		w.t.Fatalf("a second pass is not idle")
	}
	// A new leader does not know which room was saved.
	if outcome := w.rebuilt().Pass(w.now, math.MaxInt); len(saving) == 0 && len(outcome.Started)+len(outcome.Evicted) > 0 {
		w.t.Fatalf("a new leader decides otherwise: %s", spellOutcome(outcome))
	}
}

// checkNothingLeaks takes all away, nodes first or last.
func (w *world) checkNothingLeaks(nodesFirst bool) {
	steps := []func(){
		func() {
			for _, task := range w.list() {
				w.remove(task.ID)
			}
		},
		func() {
			for _, name := range slices.Sorted(maps.Keys(w.nodes)) {
				w.removeNode(name)
			}
		},
	}
	if nodesFirst {
		slices.Reverse(steps)
	}
	for _, step := range steps {
		step()
	}
	w.now = w.now.Add(2 * lossMemory)
	w.tell((*Cluster).note)
	w.pass(math.MaxInt)
	c := w.asked
	left := map[string]int{"tasks": len(c.tasks), "classes": len(c.classes), "workloads": len(c.workloads), "nodes": len(c.nodes), "holders": len(c.holders)}
	left["losses"] = len(c.losses.recent) + len(c.losses.earlier)
	for _, p := range c.partitions {
		left["queued"] += len(p.promises) + len(p.savers) + len(p.busy) + len(p.holding) + len(p.emptying)
		left["members"] += len(p.nodes)
		for _, a := range p.tenants {
			a = cmp.Or(a.own, a)
			left["levels"] += len(a.levels) + len(a.waiting) + a.warm
		}
		if p.root.running != 0 || p.root.pending != 0 || [4]Resources{p.root.used, p.root.charged, p.root.held, p.capacity} != [4]Resources{} {
			left["totals"]++
		}
	}
	if maps.DeleteFunc(left, func(_ string, count int) bool { return count == 0 }); len(left) > 0 {
		w.t.Fatalf("left over: %v", left)
	}
}
