package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
)

// This file holds the questions that a move asks of a cluster. A task that moves keeps its room until its replacement serves.

// without calls look while a task counts against its node and nothing else, with the query of its replacement.
func (c *Cluster) without(t *task, now time.Time, look func(q query)) {
	c.Try(now, func(trial *Trial) {
		trial.Stop(t.ID)
		look(query{class: t.class, now: now})
	})
}

// Admit says whether the replacement of a task could start on a node at once, with nobody evicted.
// It returns the devices that it would have, or else why not.
func (c *Cluster) Admit(id, node string, now time.Time) (devices []api.Grant, misfit string) {
	t, n := c.tasks[id], c.nodes[node]
	if t == nil || n == nil || n.partition != t.class.partition {
		return nil, node + " has left its partition"
	}
	c.without(t, now, func(q query) {
		if f := refusing(slices.Concat(availability, q.suits, q.needs), n, &q); f != nil {
			misfit = objection(f, n, &q)
		} else {
			devices = n.name(n.grant(&q))
		}
	})
	return devices, misfit
}

// Refit says why a task that has a seat could not at once give it up for one with another request, on its node or another, with nobody evicted.
func (c *Cluster) Refit(id string, request *Request, node string, now time.Time) (misfit string) {
	t, n := c.tasks[id], c.nodes[node]
	if t == nil || n == nil || n.Partition != request.Partition {
		return node + " is not in the partition " + request.Partition
	}
	var filters []filter
	if n != t.node {
		filters = availability
	}
	c.Try(now, func(trial *Trial) {
		c.move(t, seat{})
		q := query{class: trial.add(request).class, now: now}
		if f := refusing(slices.Concat(filters, q.suits, q.needs), n, &q); f != nil {
			misfit = objection(f, n, &q)
		} else if request.Needs != t.Request.Needs {
			misfit = c.overLimit(q.class)
		}
	})
	return misfit
}

func refusing(filters []filter, n *node, q *query) filter {
	if at := slices.IndexFunc(filters, func(f filter) bool { return !f.admits(n, q) }); at >= 0 {
		return filters[at]
	}
	return nil
}

func objection(f filter, n *node, q *query) string {
	if _, shunned := f.(isNotShunned); shunned {
		// They are listed as they arrived, which differs from one copy of a cluster to the next.
		present := slices.DeleteFunc(slices.Clone(q.workload.shunnedBy), func(t tie) bool { return t.beside(n) == 0 })
		f = isApart(slices.MinFunc(present, func(a, b tie) int {
			return cmp.Or(cmp.Compare(a.workload.name, b.workload.name), cmp.Compare(a.label, b.label))
		}))
	}
	return n.Name + " " + f.explain([]*node{n}, q).detail
}

// isBound reports whether anything but room and labels says where a task may be.
func (t *task) isBound() bool {
	return len(t.Request.Spread)+len(t.Request.Near)+len(t.Request.Apart)+len(t.class.workload.shunnedBy) > 0
}

// breach returns the spread, near or apart that would keep a replacement off a node, or nil.
func breach(n *node, q *query) filter {
	for _, f := range q.needs {
		switch f.(type) {
		case spreads, isNear, isApart, isNotShunned:
			if !f.admits(n, q) {
				return f
			}
		}
	}
	return nil
}

// anchors keeps a task that has been lifted off a node within reach of those that would else have nobody to be near.
// Following counts, by workload, the tasks on the node that are yet to leave it too.
func anchors(w *workload, from *node, following map[*workload]int) (filters []filter) {
	for _, seeker := range w.soughtBy {
		enough := 1
		if seeker.workload == w {
			enough = 2 // none is its own neighbour
		}
		if (tie{w, seeker.label}).beside(from) < enough && seeker.beside(from) > following[seeker.workload] {
			filters = append(filters, staysNear{seeker, from.label(seeker.label)})
		}
	}
	return filters
}

type staysNear struct {
	seeker tie
	value  string
}

func (f staysNear) admits(n *node, _ *query) bool { return n.label(f.seeker.label) == f.value }

func (f staysNear) explain(refused []*node, _ *query) refusal {
	return refusal{constraint: "near", detail: agree(refused, "is", "are") + " too far from " + f.seeker.workload.spell() + ", which must be near it"}
}

// hasAtMost counts the tasks of the query's own workload.
type hasAtMost int

func (f hasAtMost) admits(n *node, q *query) bool { return q.workload.on[n] <= int(f) }

func (f hasAtMost) explain(refused []*node, _ *query) refusal {
	return refusal{constraint: "spread", detail: fmt.Sprintf("%s more than %d of them", agree(refused, "has", "have"), int(f))}
}

// seatFor returns a task as it would be on the best node that passes some filters too. Its Node is empty if there is none.
func (c *Cluster) seatFor(t *task, q query, filters ...filter) Task {
	q.wished = slices.Clip(filters)
	n := c.choose(t, q)
	if n == nil {
		return Task{}
	}
	return t.seatedOn(n, &q)
}

func (t *task) seatedOn(n *node, q *query) Task {
	moved := t.Task
	moved.Node, moved.Devices = n.Name, n.name(n.grant(q))
	return moved
}
