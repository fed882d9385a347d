package schedule

import "slices"

// An exposure is which tasks of a leaf a claim might have a right to, besides the warm ones. It errs towards more.
type exposure uint8

const (
	noTask exposure = iota
	lowerPriorities
	preemptibleTasks
	everyTask
)

func (k *claim) exposureOf(leaf *tenant) exposure {
	switch {
	case len(leaf.levels) == 0 || leaf == k.tenant && leaf.levels[0].priority >= k.priority:
		return noTask
	case leaf == k.tenant:
		return lowerPriorities
	}
	ours, theirs := parting(k.tenant, leaf)
	for a := leaf; a != theirs.parent; a = a.parent {
		if a.reserve.covers(a.used) {
			return noTask
		}
	}
	if k.reserving != nil && k.reserving.depth >= ours.depth {
		return everyTask
	}
	if (ours.rank < theirs.rank || ours.rank == theirs.rank && compareParts(theirs.excess, k.before[ours.depth]) > 0) &&
		slices.ContainsFunc(leaf.levels, func(l level) bool { return l.preemptible }) {
		return preemptibleTasks
	}
	return noTask
}

func (k *claim) threatens(leaf *tenant) bool { return leaf.warm > 0 || k.exposureOf(leaf) != noTask }

// hasPrey reports whether any tenant could have a task that the claim has a right to.
func (k *claim) hasPrey() bool {
	k.reckon()
	limiting := k.tenant.limiting(k.Needs)
	for leaf := range k.partition.holding {
		if k.threatens(leaf) && (limiting == nil || leaf.within(limiting)) {
			return true
		}
	}
	return false
}

// A lot is what a search for victims first asks of a task. A node's lots lie together in memory, and its tasks do not.
type lot struct {
	needs Resources
	// leaf is nil if the task is going anyway.
	leaf *tenant
	standing
	warm bool
}

func lotOf(t *task) lot {
	if t.stage == stopping || t.Leaving {
		return lot{}
	}
	return lot{t.Request.Needs, t.class.tenant, t.Request.standing(), t.Request.Warm}
}

// exposes remembers each leaf's exposure for the rest of the search.
func (c *Cluster) exposes(l *lot, k *claim) bool {
	leaf := l.leaf
	if leaf == nil || leaf.partition != k.partition {
		return false
	}
	if leaf.exposedIn != c.searches {
		leaf.exposure, leaf.exposedIn = k.exposureOf(leaf), c.searches
	}
	e := leaf.exposure
	return l.warm || e == everyTask || e == preemptibleTasks && l.preemptible || e == lowerPriorities && l.priority < k.priority
}

// exposedOn returns the tasks of a node that a claim might evict, or none if even all of them would be too few.
func (c *Cluster) exposedOn(n *node, k *claim) []*task {
	if c.effort++; !n.Capacity.covers(k.Needs) {
		return nil
	}
	c.effort += len(n.lots)
	most, exposed := n.free, c.exposed[:0]
	for i := range n.lots {
		if l := &n.lots[i]; c.exposes(l, k) {
			most.add(l.needs, 1)
			exposed = append(exposed, n.tasks[i])
		}
	}
	if c.exposed = exposed; !most.covers(k.Needs) {
		return nil
	}
	return exposed
}
