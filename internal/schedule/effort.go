package schedule

import (
	"slices"
	"time"
)

// Effort counts the nodes and tasks that a search for victims looks at. One that fails may have looked at all of them,
// so failures are rationed.
const (
	// freeEffort is what a pass may spend in vain. The classes that fail after that rest before they search again.
	freeEffort = 20_000
	// Rests follow each other, so that vain searches take a small part of the time however long the queue is.
	shortestRest  = time.Second
	restPerEffort = 200 * time.Nanosecond
	// effortPerServing is how much vain effort counts as one served class towards the limit of a pass.
	effortPerServing = 5000
)

// maySearch reports whether a class may look for victims now. If that is put off, it sees to it that a pass makes up for it.
func (c *Cluster) maySearch(cl *class) bool {
	if cl.Warm || cl.searchedAt == c.version {
		return false
	}
	if lost := c.losses.of(cl.queue[0]); lost.count >= pauseAfter && lost.last.Add(pause).After(cl.restUntil) {
		cl.restUntil = lost.last.Add(pause)
	}
	if !c.now.Before(cl.restUntil) {
		return true
	}
	if c.again.IsZero() || cl.restUntil.Before(c.again) {
		c.again = cl.restUntil
	}
	return false
}

func (c *Cluster) searchedInVain(cl *class) {
	cl.searchedAt = c.version
	if c.wasted += c.effort; c.wasted <= freeEffort || c.effort == 0 {
		return
	}
	if earliest := c.now.Add(shortestRest); c.lastRest.Before(earliest) {
		c.lastRest = earliest
	}
	c.lastRest = c.lastRest.Add(time.Duration(c.effort) * restPerEffort)
	cl.restUntil = c.lastRest
	c.left -= c.effort / effortPerServing
}

// An opening is a moment at which room may have appeared: a task of a workload has left a node, or if there is none, anywhere.
type opening struct {
	serial   uint64
	node     *node
	workload *workload
}

func (c *Cluster) open(n *node, w *workload) {
	c.opened++
	c.openings[c.opened%uint64(len(c.openings))] = opening{c.opened, n, w}
}

// noteFull spares a class that has found no free room the search, until some may have appeared.
func (c *Cluster) noteFull(q *query) {
	if !q.drawn && len(c.journal) == 0 {
		q.fullAt, q.fullIfEntitled = c.opened, q.entitled
	}
}

// stillFull reports that a class would again find no free room, by looking only at the nodes that tasks have left since.
func (c *Cluster) stillFull(q query) bool {
	if q.fullAt == 0 || q.entitled > q.fullIfEntitled {
		return false
	}
	q.soon = true
	for serial := c.opened; serial > q.fullAt; serial-- {
		o := &c.openings[serial%uint64(len(c.openings))]
		if o.serial != serial || o.node == nil || q.minds(o.workload) || o.node.free.covers(q.Needs) && q.suitedBy(o.node) && q.admits(o.node) {
			return false
		}
	}
	return true
}

// minds reports whether a task of a workload can keep the class from other nodes than its own.
func (cl *class) minds(w *workload) bool {
	return w == cl.workload || slices.ContainsFunc(cl.workload.shunnedBy, func(t tie) bool { return t.workload == w }) ||
		slices.ContainsFunc(w.shunnedBy, func(t tie) bool { return t.workload == cl.workload })
}
