package schedule

import "slices"

// seatBatch seats a class's next task, or its whole gang. It changes nothing if it fails.
func (c *Cluster) seatBatch(cl *class) bool {
	k := c.claimOf(cl)
	if cl.tenant.limiting(k.demand) == nil {
		if !c.stillFull(k.query) && (cl.Gang == 0 && c.takeFreeRoom(cl.queue[0], k.query) || cl.Gang > 0 && c.seatGang(&k, false)) {
			return true
		}
		c.noteFull(&k.query)
	}
	if !c.maySearch(cl) {
		return false
	}
	c.effort = 0
	if c.seatByEvicting(&k) {
		return true
	}
	// Only now, or ever higher priorities would win a tenant its reservation over and over.
	if k.outranksOwn() {
		if k.rest(cl.tenant); c.seatByEvicting(&k) {
			return true
		}
	}
	c.searchedInVain(cl)
	return false
}

func (c *Cluster) seatByEvicting(k *claim) bool {
	switch {
	case !k.hasPrey() || c.never(k.class) != "":
		return false
	case k.Gang > 0:
		return c.seatGang(k, true)
	}
	return c.takeRoom(k.queue[0], k)
}

// seat finds a task room that is free, or is about to be, or else takes it.
func (c *Cluster) seat(t *task, k *claim) bool {
	cl := t.class
	return cl.tenant.limiting(cl.Needs) == nil && c.takeFreeRoom(t, k.query) || k.mayEvict && k.hasPrey() && c.never(cl) == "" && c.takeRoom(t, k)
}

func (c *Cluster) takeFreeRoom(t *task, q query) bool {
	n := c.choose(t, q)
	if n == nil {
		n, q.soon = c.chooseSoon(q), true
	}
	if n == nil {
		return false
	}
	to := seat{promised, n, n.grant(&q)}
	if !q.soon && q.Gang == 0 && q.tenant.mayHold(q.Needs) {
		to.stage = running
	}
	c.move(t, to)
	return true
}

// seatGang seats all of a class's pending tasks, or none.
func (c *Cluster) seatGang(k *claim, evicting bool) bool {
	cl, before := k.class, c.mark()
	if c.never(cl) != "" {
		return false
	}
	attempt, needs := *k, cl.needs
	attempt.mayEvict = evicting
	defer func() { cl.needs = needs }()
	together, tried := cl.together(), map[string]bool{}
	for {
		first := cl.queue[0]
		for seated := true; seated && len(cl.queue) > 0; {
			seated = c.seat(cl.queue[0], &attempt)
		}
		if len(cl.queue) == 0 {
			return true
		}
		founded := first.node
		c.undo(before)
		// A gang that keeps together is bound by its first member's place, so another is worth a try.
		if founded == nil || together.workload == nil || len(cl.seated) > 0 {
			return false
		}
		tried[founded.label(together.label)] = true
		cl.needs = append(slices.Clip(needs), isUntried{together, tried})
	}
}
