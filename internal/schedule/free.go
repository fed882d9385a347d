package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
)

// Packing is hard in general, so the search is bounded: by the seats that it takes back on one node, and by the nodes that it tries.
const (
	mostRetries = 256
	mostTried   = 64
)

// A Clearance asks for a node to be emptied.
type Clearance struct {
	// Node is empty if any will do.
	Node string
	// Movable holds the IDs of the tasks that may move. Stuck says, by ID, why a task can neither move nor stay. All others stay.
	Movable []string
	Stuck   map[string]string
	// Most limits the moves.
	Most int
}

// An occupancy is what has to leave a node.
type occupancy struct {
	node  *node
	tasks []*task
	size  float64
	stuck string
}

// Free proposes the moves that empty a node, or says why there are none. Without a name,
// it takes the node with the fewest tasks to move, and then the smallest. The cluster should be a copy.
func (c *Cluster) Free(now time.Time, ask Clearance) (proposal Proposal, obstacle string) {
	candidates := c.occupancies(ask)
	if len(candidates) == 0 {
		return proposal, "no node is up"
	}
	for _, o := range candidates[:min(len(candidates), mostTried)] {
		e := evacuation{c: c, now: now, from: o.node, following: map[*workload]int{}, retries: mostRetries, obstacle: o.stuck}
		if e.obstacle == "" && len(o.tasks) > ask.Most {
			e.obstacle = fmt.Sprintf("that takes %d moves, and the limit is %d", len(o.tasks), ask.Most)
		}
		if e.obstacle == "" && e.run(o.tasks) {
			return Proposal{Moves: e.moves, Frees: o.node.Name}, ""
		}
		obstacle = cmp.Or(obstacle, o.node.Name+" cannot be freed: "+e.obstacle)
	}
	if ask.Node == "" {
		obstacle = fmt.Sprintf("none of the %d cheapest nodes will do; %s", min(len(candidates), mostTried), obstacle)
	}
	return proposal, obstacle
}

// occupancies returns the nodes that are asked about, cheapest first.
func (c *Cluster) occupancies(ask Clearance) (all []occupancy) {
	movable := map[string]bool{}
	for _, id := range ask.Movable {
		movable[id] = true
	}
	for _, n := range c.nodes {
		if n.partition == nil || n.Name != ask.Node && (ask.Node != "" || n.State != api.NodeUp && n.State != api.NodeFrozen) {
			continue
		}
		o := occupancy{node: n}
		var needs Resources
		for _, t := range slices.SortedFunc(slices.Values(n.tasks), func(a, b *task) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) }) {
			if why := ask.Stuck[t.ID]; why != "" {
				o.stuck = cmp.Or(o.stuck, t.Name+" "+why)
			} else if movable[t.ID] {
				o.tasks, needs = append(o.tasks, t), needs.plus(t.Request.Needs, 1)
			}
		}
		o.size = needs.dominant(n.partition.capacity)
		all = append(all, o)
	}
	slices.SortFunc(all, func(a, b occupancy) int {
		return cmp.Or(falseFirst(a.stuck != "", b.stuck != ""), cmp.Compare(len(a.tasks), len(b.tasks)), cmp.Compare(a.size, b.size),
			falseFirst(a.node.State == api.NodeUp, b.node.State == api.NodeUp), byName(a.node, b.node))
	})
	return all
}

// An evacuation is the search for seats for all that has to leave one node.
type evacuation struct {
	c    *Cluster
	now  time.Time
	from *node
	// following counts the tasks that have no seat yet.
	following map[*workload]int
	retries   int
	moves     []Move
	obstacle  string
}

// run seats the large before the small, but a task after those that it must be near.
func (e *evacuation) run(tasks []*task) bool {
	slices.SortStableFunc(tasks, func(a, b *task) int {
		return cmp.Compare(b.Request.Needs.dominant(e.from.Capacity), a.Request.Needs.dominant(e.from.Capacity))
	})
	byWorkload := map[string][]*task{}
	for _, t := range tasks {
		byWorkload[t.Request.Workload] = append(byWorkload[t.Request.Workload], t)
		e.following[t.class.workload]++
	}
	var order []*task
	var enter func(workload string)
	enter = func(workload string) {
		members := byWorkload[workload]
		if delete(byWorkload, workload); len(members) > 0 {
			for _, near := range members[0].Request.Near {
				enter(near.Workload)
			}
			order = append(order, members...)
		}
	}
	for _, t := range tasks {
		enter(t.Request.Workload)
	}
	return e.seat(order)
}

// seat changes nothing if it fails.
func (e *evacuation) seat(tasks []*task) bool {
	if len(tasks) == 0 {
		return true
	}
	t, tried := tasks[0], isNotAvoided{e.from.Name}
	e.following[t.class.workload]--
	for ; e.retries > 0; e.retries-- {
		var to Task
		var anchored []filter
		e.c.without(t, e.now, func(q query) {
			anchored = anchors(q.workload, e.from, e.following)
			to = e.c.seatFor(t, q, append(anchored, tried)...)
		})
		if to.Node == "" {
			if len(anchored) > 0 {
				e.obstacle = cmp.Or(e.obstacle, t.Name+" must stay near the instances that need it")
			}
			e.obstacle = cmp.Or(e.obstacle, "no other node suits "+t.Name+" and has room for it")
			break
		}
		move := moveOf(t, to.Node, "to free "+e.from.Name)
		e.moves = append(e.moves, move)
		if e.c.Put(to); e.seat(tasks[1:]) {
			return true
		}
		e.c.Put(move.Task)
		e.moves, tried = e.moves[:len(e.moves)-1], append(tried, to.Node)
	}
	e.following[t.class.workload]++
	return false
}
