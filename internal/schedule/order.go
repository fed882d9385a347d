package schedule

import (
	"cmp"
	"slices"
	"strings"
)

// A turn is one sweep through the queue, for the work that has one kind of claim.
type turn uint8

const (
	forHeirs turn = iota
	inOwnReservation
	inAncestorsReservation
	byShare
	forWarm
	turns
)

func (t turn) takes(cl *class) bool {
	switch {
	case cl.batch() == 0 || cl.Warm != (t == forWarm):
		return false
	case t == forHeirs:
		return cl.queue[0].Heir || cl.Gang > 0 && len(cl.seated) > 0 // a gang's rest, after a change of leader half way
	case t == inOwnReservation:
		return cl.tenant.reserving(cl.demand()) == cl.tenant
	case t == inAncestorsReservation:
		return cl.tenant.reserving(cl.demand()) != nil
	}
	return true
}

// takeTurns offers the pending classes to serve in the order in which they are due, one batch at a time.
// A class that it does not serve is not offered again in that turn.
func (p *partition) takeTurns(eligible func(*class) bool, serve func(*class) (served, more bool)) {
	leaves := p.queuedLeaves()
	for t := range turns {
		for _, leaf := range leaves {
			if leaf.cursor = 0; leaf.advance(t, eligible) != nil {
				leaf.openUp()
			}
		}
		for leaf := p.root.next(t); leaf != nil; leaf = p.root.next(t) {
			// A failure moves nobody in the order, so the leaf keeps its turn.
			for cl := leaf.advance(t, eligible); ; cl = leaf.advance(t, eligible) {
				if cl == nil {
					leaf.close()
					break
				}
				served, more := serve(cl)
				if !more {
					p.root.closeAll()
					return
				}
				if served {
					break
				}
				leaf.cursor++
			}
		}
	}
}

// queuedLeaves returns the leaves that have pending tasks, each with its classes in order.
func (p *partition) queuedLeaves() (leaves []*tenant) {
	for leaf := range p.busy {
		leaf.waiting = slices.DeleteFunc(leaf.waiting, func(cl *class) bool {
			cl.listed = len(cl.queue) > 0
			return !cl.listed
		})
		if len(leaf.waiting) == 0 {
			delete(p.busy, leaf)
			continue
		}
		if leaf.unsorted {
			leaf.unsorted = false
			slices.SortFunc(leaf.waiting, func(a, b *class) int {
				return cmp.Or(cmp.Compare(b.Priority, a.Priority), a.Arrival.Compare(b.Arrival),
					strings.Compare(a.Workload, b.Workload), strings.Compare(a.Node, b.Node), cmp.Compare(a.serial, b.serial))
			})
		}
		leaves = append(leaves, leaf)
	}
	return leaves
}

// advance returns a leaf's next class for a turn, or nil.
func (a *tenant) advance(t turn, eligible func(*class) bool) *class {
	for ; a.cursor < len(a.waiting); a.cursor++ {
		if cl := a.waiting[a.cursor]; eligible(cl) && t.takes(cl) {
			return cl
		}
	}
	return nil
}

func (a *tenant) openUp() {
	arrival := a.waiting[a.cursor].Arrival
	for first := true; a.parent != nil; a = a.parent {
		if first || arrival.Before(a.earliest) {
			a.earliest = arrival
		}
		if first {
			first = len(a.parent.open) == 0
			a.parent.open = append(a.parent.open, a)
		}
	}
}

func (a *tenant) close() {
	for ; a.parent != nil && len(a.open) == 0; a = a.parent {
		open := a.parent.open
		open[slices.Index(open, a)] = open[len(open)-1]
		a.parent.open = open[:len(open)-1]
	}
}

func (a *tenant) closeAll() {
	for _, child := range a.open {
		child.closeAll()
	}
	a.open = a.open[:0]
}

// next returns the open leaf that is due, going down the tree level by level, or nil.
func (a *tenant) next(t turn) *tenant {
	if len(a.open) == 0 {
		return nil
	}
	for len(a.open) > 0 {
		due := a.open[0]
		for _, sibling := range a.open[1:] {
			if sibling.before(due, t) {
				due = sibling
			}
		}
		a = due
	}
	return a
}

func (a *tenant) before(b *tenant, t turn) bool {
	switch {
	case t != forWarm && a.rank != b.rank:
		return a.rank < b.rank
	case t != forWarm && a.excess != b.excess:
		return a.excess < b.excess
	case a.load != b.load:
		return a.load < b.load
	case !a.earliest.Equal(b.earliest):
		return a.earliest.Before(b.earliest)
	}
	return a.name < b.name
}

// siblingsAhead counts the pending tasks of its own class that are due before one.
func (t *task) siblingsAhead() (count int) {
	for _, other := range t.class.queue {
		if inQueueOrder(other, t) < 0 {
			count++
		}
	}
	return count
}

// placeOf returns how many pending tasks are due before one, if each in turn found room.
func (c *Cluster) placeOf(sought *task) (ahead int) {
	p, counted := sought.class.partition, map[*class]int{}
	var ghosts []*task
	before := sought.siblingsAhead()
	p.takeTurns(func(cl *class) bool { return counted[cl] < len(cl.queue) }, func(cl *class) (served, more bool) {
		if cl == sought.class && counted[cl] >= before {
			return false, false
		}
		if cl != sought.class && (cl.tenant.limiting(cl.Needs) != nil || c.never(cl) != "") {
			return false, true
		}
		ghost := &task{Task: Task{Request: cl.Request}, class: cl, seat: seat{stage: promised}}
		cl.tenant.account(ghost, 1)
		ghosts = append(ghosts, ghost)
		counted[cl]++
		return true, true
	})
	for _, ghost := range ghosts {
		ghost.class.tenant.account(ghost, -1)
	}
	return len(ghosts)
}
