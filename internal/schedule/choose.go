package schedule

import (
	"cmp"
	"math"
	"slices"

	"github.com/hostler/hostler/api"
)

// How many of the nodes that fit are compared, which is what keeps a placement's cost apart from the size of the cluster.
const (
	// spreadAmong is the emptiest nodes.
	spreadAmong = 32
	// packAmong is the fullest nodes that differ, and packAmongGPUs the same where GPUs can be stranded.
	packAmong     = 6
	packAmongGPUs = 512
	// fewHolders is up to how many nodes with an image are all compared too. Of more, some are likely among the others.
	fewHolders = 256
)

// choose returns the best node that has room now, or nil.
func (c *Cluster) choose(t *task, q query) *node {
	for _, f := range q.needs {
		if spread, ok := f.(spreads); ok && spread.exhausted(q.partition) {
			return nil
		}
	}
	best := c.bestFor(t, &q)
	for _, wish := range q.wishes {
		if best == nil {
			break
		}
		q.wished = append(q.wished, wish)
		if better := c.bestFor(t, &q); better != nil {
			best = better
		} else {
			q.wished = q.wished[:len(q.wished)-1]
		}
	}
	return best
}

// chooseSoon returns the best node that has room once its stopping tasks have gone, or nil.
func (c *Cluster) chooseSoon(q query) *node {
	q.soon = true
	var best contender
	for n := range q.partition.emptying {
		if n.free.covers(q.Needs) && q.suitedBy(n) && q.admits(n) {
			best = c.better(best, n.position(), &q)
		}
	}
	return best.node
}

func (c *Cluster) bestFor(t *task, q *query) *node {
	if n := c.nodes[cmp.Or(q.Node, t.Former)]; n != nil && q.suitedBy(n) && q.admits(n) && (q.Node != "" || q.Pack || q.workload.on[n] == 0) {
		return n
	}
	switch {
	case q.Node != "":
		return nil
	case !q.Pack || q.partition.withGPUs[GPU] == 0:
		return c.bestAmong(q, anyNode)
	case q.Needs[GPU] == 0: // it would take CPU and memory from GPUs, so it goes beside them only if it must
		if n := c.bestAmong(q, withoutGPUs); n != nil {
			return n
		}
	}
	return c.bestAmong(q, withGPUs)
}

// A sort is the nodes that one step of a search looks at.
type sort uint8

const (
	anyNode sort = iota
	withGPUs
	withoutGPUs
	// ifYielded is every node, as if its preemptible and idle tasks were gone.
	ifYielded
)

func (s sort) includes(n *node) bool {
	return s == anyNode || s == ifYielded || n.Capacity[GPU] > 0 == (s == withGPUs)
}

func (s sort) reach(n *node, now state) Resources {
	if s == ifYielded {
		return n.free.plus(n.yielding, 1)
	}
	return now.room
}

// bestAmong compares the first of the nodes that fit.
func (c *Cluster) bestAmong(q *query, among sort) *node {
	var best contender
	w, left := walk{need: q.Needs, from: 1}, spreadAmong
	if q.Pack {
		if w.from, left = 0, packAmong; among == withGPUs {
			left = packAmongGPUs
		}
	}
	holders := c.holders[q.Image]
	w.visit = func(at *position) bool {
		if c.effort++; !q.admits(at.node) {
			return true
		}
		if best = c.better(best, *at, q); q.Pack {
			w.skip = &at.state
		} else if best.replicas == 0 && q.Needs[GPU] == 0 && (!best.lacksImage || len(holders) <= fewHolders) {
			return false // none that follows could be better
		}
		left--
		return left > 0
	}
	cl := q.class
	suited := func(n *node) bool { return among.includes(n) && cl.suitedBy(n) }
	if near, narrowed := q.neighbourhood(); narrowed {
		w.along(near, suited)
	} else {
		w.through(cl.view(among).root)
	}
	if best.node != nil && best.lacksImage && len(holders) <= fewHolders {
		for n := range holders {
			if n.room(false).covers(q.Needs) && suited(n) && q.admits(n) {
				best = c.better(best, n.position(), q)
			}
		}
	}
	return best.node
}

// neighbourhood returns the only nodes that could be near enough, if the query narrows them down so.
func (q *query) neighbourhood() (nodes []*node, narrowed bool) {
	if !q.drawn {
		return nil, false
	}
	for _, f := range slices.Concat(q.needs, q.wished) {
		near, ok := f.(isNear)
		if !ok || near.founds(q) {
			continue
		}
		if near.label == api.LabelNode {
			for n := range near.workload.on {
				nodes = append(nodes, n)
			}
		} else {
			for value := range near.workload.tally(near.label) {
				nodes = append(nodes, q.partition.byLabel(near.label)[value]...)
			}
		}
		return nodes, 8*len(nodes) <= len(q.partition.nodes) // with more, the index soon comes upon one
	}
	return nil, false
}

// along is through for some nodes that are in no tree.
func (w *walk) along(nodes []*node, suited func(*node) bool) {
	var positions []position
	for _, n := range nodes {
		if n.room(false).covers(w.need) && suited(n) {
			positions = append(positions, n.position())
		}
	}
	slices.SortFunc(positions, func(a, b position) int { return a.compare(&b) * (1 - 2*w.from) })
	for i := range positions {
		if (w.skip == nil || *w.skip != positions[i].state) && !w.visit(&positions[i]) {
			return
		}
	}
}

// A contender is a node that fits, with what speaks against it, weightiest first.
type contender struct {
	position
	replicas     int
	strandedGPUs float64
	lacksImage   bool
	opensNode    bool
	imbalance    float64
}

func (c *Cluster) better(best contender, at position, q *query) contender {
	n := at.node
	next := contender{position: at, lacksImage: len(c.holders[q.Image]) > 0 && !c.holders[q.Image][n]}
	if n.Capacity[GPU] > 0 && (q.Pack || q.Needs[GPU] > 0) {
		next.strandedGPUs = q.partition.mix.stranding(n, q)
	}
	direction := 1
	if q.Pack {
		next.opensNode, next.imbalance = len(n.tasks) == 0, n.imbalance(n.free.plus(q.Needs, -1))-n.imbalance(n.free)
	} else {
		next.replicas, direction = q.workload.on[n], -1
	}
	if best.node == nil {
		return next
	}
	order := cmp.Or(cmp.Compare(next.replicas, best.replicas), cmp.Compare(next.strandedGPUs, best.strandedGPUs),
		falseFirst(next.lacksImage, best.lacksImage), falseFirst(next.opensNode, best.opensNode), cmp.Compare(next.imbalance, best.imbalance))
	if order < 0 || order == 0 && direction*next.compare(&best.position) < 0 {
		return next
	}
	return best
}

// imbalance is the part of the node that would be stranded if all that is left were asked for in the node's own proportions.
// It is rounded, so that the fuller node wins where two are much alike.
func (n *node) imbalance(free Resources) float64 {
	return math.Round(math.Abs(float64(free[CPU])/float64(max(n.Capacity[CPU], 1))-float64(free[Memory])/float64(max(n.Capacity[Memory], 1))) * 1000)
}
