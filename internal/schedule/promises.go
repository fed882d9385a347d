package schedule

import "slices"

// start starts promised tasks, all or none, if what they have waited for has gone.
func (c *Cluster) start(unit []*task) bool {
	before := c.mark()
	for _, t := range unit {
		if t.stage != promised {
			continue
		}
		if !t.hasRoomNow() {
			c.undo(before)
			return false
		}
		c.move(t, seat{running, t.node, t.grants})
	}
	c.opened = before.opened
	return true
}

func (t *task) hasRoomNow() bool {
	n := t.node
	return n.room(false).plus(n.promised, 1).covers(t.Request.Needs) && t.class.tenant.mayHold(t.Request.Needs) &&
		!slices.ContainsFunc(t.grants, func(g grant) bool { d := &n.devices[g.device]; return d.room(false)+d.promised < g.milli }) &&
		!slices.ContainsFunc(t.class.needs, func(f filter) bool {
			port, ok := f.(hasPort)
			return ok && port.holder(n, func(other *task) bool { return other != t }) != nil
		})
}

// keepPromises starts the tasks whose room has come free, there or elsewhere.
func (c *Cluster) keepPromises(p *partition) {
	p.promises = slices.DeleteFunc(p.promises, func(t *task) bool {
		if t.stage != promised || c.tasks[t.ID] != t {
			return true
		}
		before, cl := c.mark(), t.class
		switch {
		case slices.ContainsFunc(t.unit(), func(member *task) bool { return member.stage == promised && !c.stillWelcome(member) }):
			for _, member := range t.unit() {
				if member.stage == promised {
					c.move(member, seat{})
				}
			}
		case c.start(t.unit()):
		case cl.Gang > 0:
			return false
		default:
			c.move(t, seat{})
			if !c.takeFreeRoom(t, c.claimOf(cl).query) || t.stage != running {
				c.undo(before)
				return false
			}
		}
		c.commit()
		return true
	})
}

// stillWelcome checks what may have changed while a promised task waited, other than room: the time, and its neighbours.
func (c *Cluster) stillWelcome(t *task) bool {
	q := query{class: t.class, now: c.now}
	return !slices.ContainsFunc(t.class.needs, func(f filter) bool {
		switch f.(type) {
		case staysUp, isNear:
			return !f.admits(t.node, &q)
		}
		return false
	})
}
