package schedule

import "slices"

// pardon lets those victims of this pass stay whose room has turned out not to be needed: a later victim has freed
// enough, or the claimant has lost its seat again.
func (c *Cluster) pardon(moved []*task) {
	var units []victim
	gangs := map[*class]int{}
	for _, t := range moved {
		if t.stage != stopping || t.was != running {
			continue
		}
		if at, found := gangs[t.class]; found {
			units[at] = append(units[at], t)
			continue
		}
		if t.Request.Gang > 0 {
			gangs[t.class] = len(units)
		}
		units = append(units, victim{t})
	}
	// The last to be evicted were the dearest.
	for _, unit := range slices.Backward(units) {
		if c.restore(unit) {
			c.version++
		}
	}
}

func (c *Cluster) restore(unit victim) bool {
	before := c.mark()
	for _, t := range unit {
		if !c.couldStay(t) {
			c.undo(before)
			return false
		}
		c.move(t, seat{running, t.node, t.grants})
	}
	return true
}

func (c *Cluster) couldStay(t *task) bool {
	q := query{class: t.class, now: c.now, soon: true, entitled: overAllSavings}
	for _, f := range q.needs {
		switch f.(type) {
		case staysUp, isNear: // these bind only at the start
		default:
			if !f.admits(t.node, &q) {
				return false
			}
		}
	}
	return q.tenant.limiting(q.Needs) == nil && !slices.ContainsFunc(t.grants, func(g grant) bool { return t.node.devices[g.device].free < g.milli })
}
