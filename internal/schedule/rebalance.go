package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
)

// A Move takes a task to another node.
type Move struct {
	// Task is as it is before the move.
	Task       Task
	To, Reason string
	// InTurn says that it is sound only once all the moves before it have been made.
	InTurn bool
}

// A Proposal is moves that each find free room, and break no constraint, if they are made in order.
type Proposal struct {
	Moves []Move
	// Frees is the node that they empty.
	Frees string
	// Unmended says, once for each workload, which constraint stays broken. More says that the limit cut the moves short.
	Unmended []string
	More     bool
}

func moveOf(t *task, to, reason string) Move {
	drawn := slices.ContainsFunc(t.Request.Near, func(n api.Neighbour) bool { return !n.Preferred })
	return Move{Task: t.Task, To: to, Reason: reason, InTurn: drawn || len(t.class.workload.soughtBy) > 0}
}

// Rebalance proposes up to most moves that mend spread, near and apart, and then even each workload out over the nodes.
// Only the tasks with the given IDs move. The cluster is left as the moves would leave it, so it should be a copy.
func (c *Cluster) Rebalance(now time.Time, movable []string, most int) (proposal Proposal) {
	b := balancer{c: c, now: now, most: most}
	for _, id := range movable {
		if t := c.tasks[id]; t != nil && t.stage == running {
			b.tasks = append(b.tasks, t)
		}
	}
	// A move can free the room, or lift the constraint, that another lacked.
	for before := -1; before != len(b.moves) && !b.more; {
		before, b.floors, b.unmended = len(b.moves), map[*Request]map[string]int{}, map[string]string{}
		b.sweep(b.mend)
		if before == len(b.moves) {
			b.sweep(b.even)
		}
	}
	if !b.more {
		proposal.Unmended = slices.Sorted(maps.Values(b.unmended))
	}
	proposal.Moves, proposal.More = b.shortened(), b.more
	return proposal
}

type balancer struct {
	c     *Cluster
	now   time.Time
	tasks []*task
	most  int

	moves    []Move
	more     bool
	unmended map[string]string
	// floors spares the searches that must fail: for tasks in like circumstances, no node with fewer of their workload will do.
	floors map[*Request]map[string]int
}

// sweep visits first the tasks whose move mends most, and then takes from the top of the highest pile.
func (b *balancer) sweep(visit func(*task)) {
	type pile struct {
		node     *node
		workload *workload
	}
	type ranked struct {
		*task
		clashes, height int
	}
	slices.SortFunc(b.tasks, func(x, y *task) int {
		return cmp.Or(cmp.Compare(x.Request.Workload, y.Request.Workload), cmp.Compare(x.Index, y.Index), cmp.Compare(x.ID, y.ID))
	})
	order, taken := make([]ranked, 0, len(b.tasks)), map[pile]int{}
	for _, t := range slices.Backward(b.tasks) {
		p := pile{t.node, t.class.workload}
		order = append(order, ranked{t, clashes(t), p.workload.on[p.node] - taken[p]})
		taken[p]++
	}
	slices.SortStableFunc(order, func(x, y ranked) int {
		return cmp.Or(cmp.Compare(y.clashes, x.clashes), cmp.Compare(y.height, x.height))
	})
	for _, r := range order {
		if !b.more {
			visit(r.task)
		}
	}
}

// clashes counts the tasks of other workloads that are beside one, and must be apart from it.
func clashes(t *task) (count int) {
	ties := slices.Clone(t.class.workload.shunnedBy)
	for _, f := range t.class.needs {
		if apart, ok := f.(isApart); ok && !slices.Contains(ties, tie(apart)) {
			ties = append(ties, tie(apart))
		}
	}
	for _, other := range ties {
		if other.workload != t.class.workload {
			count += other.beside(t.node)
		}
	}
	return count
}

func (b *balancer) mend(t *task) {
	if !t.isBound() {
		return
	}
	var to Task
	var reason string
	b.c.without(t, b.now, func(q query) {
		if f := breach(t.node, &q); f != nil {
			reason, to = objection(f, t.node, &q), b.lowest(t, q, q.workload.total, nil)
		}
	})
	if to.Node != "" {
		b.move(t, to, reason)
	} else if reason != "" {
		b.unmended[t.Request.Workload] = t.Name + " stays, for no other node will do, though " + reason
	}
}

func (b *balancer) even(t *task) {
	on := t.class.workload.on
	here := on[t.node]
	if here < 2 {
		return
	}
	var to Task
	b.c.without(t, b.now, func(q query) {
		// Evenness is worth less than a preference that is met.
		met := slices.DeleteFunc(slices.Clone(q.wishes), func(f filter) bool { return !f.admits(t.node, &q) })
		to = b.lowest(t, q, here-2, met)
	})
	if to.Node != "" {
		b.move(t, to, fmt.Sprintf("%s has %d of the service's instances, and %s has %d", t.Node, here, to.Node, on[b.c.nodes[to.Node]]))
	}
}

// lowest seats a task that has been lifted on a node with the fewest of its workload, and no more than most.
func (b *balancer) lowest(t *task, q query, most int, wishes []filter) (best Task) {
	filters := slices.Concat(wishes, anchors(q.workload, t.node, nil))
	if b.floors[t.Request] == nil {
		b.floors[t.Request] = map[string]int{}
	}
	floors, key := b.floors[t.Request], circumstances(t, &q, filters)
	for most >= floors[key] {
		seated := b.c.seatFor(t, q, append(filters, hasAtMost(most))...)
		if seated.Node == "" {
			floors[key] = most + 1
			break
		}
		best, most = seated, q.workload.on[b.c.nodes[seated.Node]]-1
	}
	return best
}

// circumstances is equal for the tasks of one request to which the same other nodes are open.
func circumstances(t *task, q *query, filters []filter) string {
	key := fmt.Sprint(filters)
	for _, f := range slices.Concat(q.needs, q.wishes) {
		// Lifting it has opened its own rack, or whatever the label stands for, if that was just full.
		// Or it has closed it, even its own node, if it was the last there for the others to be near.
		var own tie
		room, closes := 0, false
		switch f := f.(type) {
		case spreads:
			own, room = f.tie, f.most-1
		case isApart:
			own = tie(f)
		case isNear:
			own, closes = tie(f), true
		}
		if own.workload == q.workload && (closes || own.label != api.LabelNode) && own.beside(t.node) == room {
			key += fmt.Sprintf(" %s=%q", own.label, t.node.label(own.label))
		}
	}
	return key
}

func (b *balancer) move(t *task, to Task, reason string) {
	if b.more = len(b.moves) == b.most; b.more {
		return
	}
	b.moves = append(b.moves, moveOf(t, to.Node, reason))
	if b.c.Put(to); t.isBound() {
		delete(b.floors, t.Request)
	}
}

// shortened makes one move of two where a task arrives on a node and a like one later leaves it, if the rest still works then.
func (b *balancer) shortened() []Move {
	moves := b.moves
	for late := 0; late < len(moves); late++ {
		for early := late - 1; early >= 0; early-- {
			if moves[early].Task.Request != moves[late].Task.Request || moves[early].To != moves[late].Task.Node {
				continue
			}
			if joined, ok := b.join(moves, early, late); ok {
				moves, late = joined, early-1
				break
			}
		}
	}
	return moves
}

// join tries the one move at the time of either.
func (b *balancer) join(moves []Move, early, late int) ([]Move, bool) {
	direct := moves[early]
	direct.To = moves[late].To
	direct.Reason = fmt.Sprintf("the service is spread better with one fewer on %s, and one more on %s", direct.Task.Node, direct.To)
	b.takeBack(moves[early:])
	for _, at := range []int{0, late - early - 1} {
		rest := slices.Concat(moves[early+1:late], moves[late+1:])
		if direct.To != direct.Task.Node {
			rest = slices.Insert(rest, at, direct)
		}
		if b.replay(rest) {
			return append(moves[:early:early], rest...), true
		}
	}
	for _, m := range moves[early:] {
		t := b.c.tasks[m.Task.ID]
		b.c.Put(t.seatedOn(b.c.nodes[m.To], &query{class: t.class}))
	}
	return nil, false
}

func (b *balancer) takeBack(moves []Move) {
	for _, m := range slices.Backward(moves) {
		b.c.Put(m.Task)
	}
}

// replay makes moves, all or none.
func (b *balancer) replay(moves []Move) bool {
	for i, m := range moves {
		t, n := b.c.tasks[m.Task.ID], b.c.nodes[m.To]
		var to Task
		b.c.without(t, b.now, func(q query) {
			if t.Node == m.Task.Node && q.admits(n) && admitted(anchors(q.workload, t.node, nil), n, &q) {
				to = t.seatedOn(n, &q)
			}
		})
		if to.Node == "" {
			b.takeBack(moves[:i])
			return false
		}
		moves[i].Task = t.Task
		b.c.Put(to)
	}
	return true
}
