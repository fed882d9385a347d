package schedule

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
)

// A twin serves the queue and chooses nodes by scanning and sorting plain lists. It does not evict.
type twin struct {
	ledger
	images map[string][]string
	// scratch is told everything and never passes. It lends the stranding of GPUs, and the hashes that break ties.
	scratch *Cluster
	seated  []Task
}

func (w *twin) pass() (started []Task) {
	w.seated = w.present()
	for {
		before := len(started)
		for _, partition := range w.tenancy.PartitionNames() {
			started = append(started, w.round(partition)...)
		}
		if len(started) == before {
			return started
		}
	}
}

func (w *twin) round(partition string) (started []Task) {
	queue := only(w.waiting(), func(t Task) bool { return t.Request.Partition == partition })
	slices.SortFunc(queue, func(a, b Task) int {
		return cmp.Or(b.Request.Priority-a.Request.Priority, a.Request.Arrival.Compare(b.Request.Arrival), falseFirst(!a.Heir, !b.Heir), a.Index-b.Index)
	})
	for turn := range turns {
		due := func() (heads []Task) {
			for i, t := range queue {
				if (i == 0 || t.Request != queue[i-1].Request) && !slices.ContainsFunc(heads, func(h Task) bool { return h.Request.Tenant == t.Request.Tenant }) && w.takes(turn, t, queue) {
					heads = append(heads, t)
				}
			}
			return heads
		}
		opening, keeps := due(), ""
		for heads := opening; len(heads) > 0; heads = due() {
			next := slices.MinFunc(heads, func(a, b Task) int {
				return cmp.Or(falseFirst(a.Request.Tenant != keeps, b.Request.Tenant != keeps), w.compareTenants(turn, a.Request, b.Request, opening))
			})
			batch := w.seatAll(unitOf(next, queue))
			if started, keeps = append(started, batch...), ""; batch == nil {
				batch, keeps = ofRequest(queue, next.Request), next.Request.Tenant
				for _, t := range batch {
					t.Heir = false
					w.tasks[t.ID] = t
				}
			}
			queue = except(queue, batch...)
		}
	}
	return started
}

func (w *twin) takes(turn turn, t Task, queue []Task) bool {
	r, line := t.Request, w.lineOf(t.Request)
	switch turn {
	case forHeirs:
		return t.Heir && !r.Warm
	case inOwnReservation:
		return w.reserves(line[len(line)-1:], r, len(unitOf(t, queue)), w.seated)
	case inAncestorsReservation:
		return w.reserves(line, r, len(unitOf(t, queue)), w.seated)
	}
	return r.Warm == (turn == forWarm)
}

// compareTenants breaks a tie by the arrival of what each had first in line at the opening of the turn.
func (w *twin) compareTenants(turn turn, a, b *Request, opening []Task) int {
	ours, theirs := w.fork(a, b)
	key := func(a account) []float64 {
		earliest := math.Inf(1)
		for _, t := range opening {
			if a.pays(&t) {
				earliest = min(earliest, float64(t.Request.Arrival.Unix()))
			}
		}
		key := []float64{float64(w.shareOf(a).RankOrDefault()), w.excessOf(a, w.seated), w.partOf(a, needsOf(w.seated, a.pays)), earliest}
		if turn == forWarm {
			return key[2:]
		}
		return key
	}
	return slices.Compare(key(ours[0]), key(theirs[0]))
}

func (w *twin) seatAll(batch []Task) (seated []Task) {
	for _, t := range batch {
		if t.Node = w.choose(t); t.Node == "" {
			for _, undone := range batch {
				w.scratch.Put(undone)
			}
			w.seated = w.seated[:len(w.seated)-len(seated)]
			return nil
		}
		n := w.scratch.nodes[t.Node]
		t.Devices, t.Heir = n.name(n.grant(&query{class: w.scratch.classes[t.Request]})), false
		w.scratch.Put(t)
		w.seated, seated = append(w.seated, t), append(seated, t)
	}
	for _, t := range seated {
		w.tasks[t.ID] = t
	}
	return seated
}

// A candidate is a node that fits.
type candidate struct {
	position
	free  Resources
	tasks []Task
}

func (w *twin) candidates(t Task) (fitting []candidate) {
	r, byNode := t.Request, map[string][]Task{}
	if w.overLimit(r, w.seated) != "" {
		return nil
	}
	for _, other := range w.seated {
		byNode[other.Node] = append(byNode[other.Node], other)
	}
	related := only(w.seated, func(o Task) bool {
		return o.Request == r || slices.ContainsFunc(slices.Concat(r.Near, r.Apart), func(n api.Neighbour) bool { return n.Workload == o.Request.Workload }) ||
			slices.ContainsFunc(o.Request.Apart, func(n api.Neighbour) bool { return n.Workload == r.Workload })
	})
	for name, n := range w.nodes {
		here := byNode[name]
		if t := w.seatOn(t, name, here); w.unsuited(r, n) != "" || w.crowded(t, here) != "" || w.repelled(t, related) != "" || w.lonely(t, related) {
			continue
		}
		c := candidate{w.scratch.nodes[name].position(), n.Capacity.plus(needsOf(here, func(*Task) bool { return true }), -1), here}
		copy(c.room[:GPU], c.free[:])
		fitting = append(fitting, c)
	}
	slices.SortFunc(fitting, func(a, b candidate) int {
		return cmp.Or(slices.Compare(a.room[:], b.room[:]), cmp.Compare(a.shape, b.shape), cmp.Compare(b.order, a.order))
	})
	if !r.Pack {
		slices.Reverse(fitting)
	}
	return fitting
}

func (w *twin) choose(t Task) string {
	r, fitting := t.Request, w.candidates(t)
	prefer := func(wish func(c candidate) bool) {
		if slices.ContainsFunc(fitting, wish) {
			fitting = slices.DeleteFunc(fitting, func(c candidate) bool { return !wish(c) })
		}
	}
	prefer(func(c candidate) bool { return !slices.Contains(r.Avoid, c.node.Name) })
	for i, n := range slices.Concat(r.Near, r.Apart) {
		if neighbours := only(w.seated, func(o Task) bool { return o.Request.Workload == n.Workload }); n.Preferred {
			prefer(func(c candidate) bool {
				return w.beside(c.node.Name, n.Workload, n.By, neighbours) > 0 == (i < len(r.Near))
			})
		}
	}
	prefer(func(c candidate) bool { return c.node.Name == t.Former && (r.Pack || len(ofRequest(c.tasks, r)) == 0) })
	prefer(func(c candidate) bool { return !r.Pack || c.node.Capacity[GPU] == 0 })
	if len(fitting) == 0 {
		return ""
	}
	first, most := slices.Clone(fitting), spreadAmong
	if r.Pack {
		first, most = slices.CompactFunc(first, func(a, b candidate) bool { return a.state == b.state }), packAmong
		if fitting[0].node.Capacity[GPU] > 0 {
			most = packAmongGPUs
		}
	}
	first = first[:min(most, len(first))]
	holders := 0
	for _, digests := range w.images {
		if slices.Contains(digests, r.Image) {
			holders++
		}
	}
	holds := func(c candidate) bool { return slices.Contains(w.images[c.node.Name], r.Image) }
	best := w.best(r, first)
	if !holds(best) && holders <= fewHolders {
		best = w.best(r, slices.DeleteFunc(fitting, func(c candidate) bool { return c.node != best.node && !holds(c) }))
	}
	return best.node.Name
}

// best returns the first of those with least against them.
func (w *twin) best(r *Request, among []candidate) (best candidate) {
	var least []float64
	for _, c := range among {
		against := make([]float64, 5)
		if !r.Pack {
			against[0] = float64(len(ofRequest(c.tasks, r)))
		}
		if c.node.Capacity[GPU] > 0 && (r.Pack || r.Needs[GPU] > 0) {
			against[1] = c.node.partition.mix.stranding(c.node, &query{class: w.scratch.classes[r]})
		}
		if !slices.Contains(w.images[c.node.Name], r.Image) {
			against[2] = 1
		}
		if r.Pack {
			against[3], against[4] = float64(1-min(len(c.tasks), 1)), c.node.imbalance(c.free.plus(r.Needs, -1))-c.node.imbalance(c.free)
		}
		if least == nil || slices.Compare(against, least) < 0 {
			best, least = c, against
		}
	}
	return best
}

func TestTheIndexAgreesWithANaiveTwin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, c := dice{t}, New()
		w := &twin{ledger: ledger{now: time.Unix(0, 0), nodes: map[string]Node{}, tasks: map[string]Task{}}, images: map[string][]string{}, scratch: New()}
		both := []*Cluster{c, w.scratch}
		nodes, tenants, waves := oneOf(d, 5, 12, 50, 90), 1+d.below(len(tenantTree)), 8
		if d.oneIn(25) {
			nodes, waves = 3*fewHolders, 2
		}
		w.tenancy = d.tenancy(tenants, 1+nodes/6)
		setNode := func(i int) {
			n := d.node(fmt.Sprint("n", i), 1+nodes/5)
			if old, known := w.nodes[n.Name]; known {
				old.State, old.Labels = oneOf(d, api.NodeUp, api.NodeUp, api.NodeFrozen, api.NodeDown), n.Labels
				n = old
			}
			t.Log(n)
			w.nodes[n.Name], w.images[n.Name] = n, oneOf(d, nil, []string{"i1"}, nil, []string{"i1"}, []string{"i1", "i2"})
			for _, c := range both {
				c.SetNode(n)
				c.SetImages(n.Name, w.images[n.Name])
			}
		}
		put := func(task Task) {
			task.Renewing, task.Since = true, w.now // so that it is not evicted, and saves no room
			w.tasks[task.ID] = task
			for _, c := range both {
				c.Put(task)
			}
		}
		for i := range nodes {
			setNode(i)
		}
		for _, c := range both {
			c.SetTenancy(w.tenancy)
		}
		for serial := 0; waves > 0; waves-- {
			for range 1 + d.below(5) {
				serial++
				r := d.request(serial, tenants)
				if r.Arrival = time.Unix(int64(serial), 0); r.Gang > 0 {
					r.Near = nil // the twin does not try a second rack
				}
				t.Log(spellRequest(r))
				for index := range cmp.Or(r.Gang, 1+d.below(12)) {
					put(Task{ID: fmt.Sprint(r.Workload, "-", index), Request: r, Index: index})
				}
			}
			spell := func(tasks []Task) string {
				return strings.ReplaceAll(spellOutcome(Outcome{Started: tasks}), "; ", "\n")
			}
			if got, want := spell(c.Pass(w.now, math.MaxInt).Started), spell(w.pass()); got != want {
				t.Fatalf("the scheduler:\n%s\nits twin:\n%s", got, want)
			}
			for _, task := range only(w.present(), func(t Task) bool { return t.Request.Gang == 0 && d.oneIn(5) }) {
				delete(w.tasks, task.ID)
				for _, c := range both {
					c.Remove(task.ID)
				}
				if d.oneIn(2) {
					put(Task{ID: task.ID, Request: task.Request, Index: task.Index, Former: task.Node, Heir: d.oneIn(2)})
				}
			}
			// These outgrow the log, so that some views are dropped and others catch up with a trimmed one.
			for range oneOf(d, 0, 3, min(nodes, 90)+40) {
				setNode(d.below(nodes))
			}
		}
	})
}
