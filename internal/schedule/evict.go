package schedule

import (
	"cmp"
	"slices"
	"strings"
)

// The search for victims goes from the emptiest node on. It ends when it has compared evictAmong on which room could be
// made, or when it has found one and spent evictEffort.
const (
	evictAmong  = 48
	evictEffort = 20_000
)

// A victim is a task, or all of a gang.
type victim []*task

// An offer is a victim that a claim has a right to.
type offer struct {
	victim
	price price
	right Right
	seats []seat
}

// offersAmong returns the victims that some tasks belong to, if the claim has a right to them as things stand.
// They are valid until the next call.
func (c *Cluster) offersAmong(tasks []*task, k *claim) []offer {
	var gangs []*class
	offers := c.offers[:0]
	for _, t := range tasks {
		if c.effort += 4; t.Leaving || slices.Contains(gangs, t.class) || k.seeks(t.class.workload) || t.Request.Spare && t.class.workload == k.workload {
			continue
		}
		if t.Request.Gang > 0 {
			gangs = append(gangs, t.class)
		}
		v := victim(t.unit())
		if k.rightTo(v) != noRight && !slices.ContainsFunc(v, func(t *task) bool { return t.Renewing || !t.node.answers() }) {
			offers = append(offers, offer{victim: v, price: c.priceOf(v, k)})
		}
	}
	c.offers = offers
	return offers
}

// seeks reports whether the class must be near a workload, which it then does not evict.
func (cl *class) seeks(w *workload) bool {
	return cl.drawn && slices.ContainsFunc(cl.needs, func(f filter) bool { near, ok := f.(isNear); return ok && near.workload == w })
}

func cheaperFirst(a, b offer) int {
	if order := a.price.compare(b.price); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(b.victim[0].Index, a.victim[0].Index), strings.Compare(a.victim[0].ID, b.victim[0].ID))
}

// evict takes a victim's room. One that has not started yet simply waits again.
func (c *Cluster) evict(o *offer) {
	o.seats = o.seats[:0]
	for _, t := range o.victim {
		if o.seats = append(o.seats, t.seat); c.hasStarted(t) {
			c.move(t, seat{stopping, t.node, t.grants})
		} else {
			c.move(t, seat{})
		}
	}
}

// evictUntil evicts offers until done: of the cheapest kind, always the one that helps most. It reports false if they run out.
func (c *Cluster) evictUntil(done func() bool, offers []offer, k *claim, help func(victim) float64) (taken []offer, ok bool) {
	slices.SortFunc(offers, cheaperFirst)
	for !done() {
		at, most := -1, 0.0
		for i := range offers {
			if most > 0 && offers[i].price.compareKind(offers[at].price) > 0 {
				break
			}
			c.effort += 4
			if right := k.rightTo(offers[i].victim); right != noRight {
				if helps := help(offers[i].victim) / float64(len(offers[i].victim)); at < 0 || compareParts(helps, most) > 0 {
					at, most, offers[i].right = i, helps, right
				}
			}
		}
		if at < 0 {
			return nil, false
		}
		c.effort += 50
		c.evict(&offers[at])
		taken, offers = append(taken, offers[at]), slices.Delete(offers, at, at+1)
	}
	return taken, true
}

// reprieve gives back, dearest first, the room of every victim without whom done still holds.
func (c *Cluster) reprieve(taken []offer, done func() bool) (needed []offer) {
	slices.SortStableFunc(taken, func(a, b offer) int { return b.price.compare(a.price) })
	for _, o := range taken {
		before := c.mark()
		for i, t := range o.victim {
			c.move(t, o.seats[i])
		}
		if !done() {
			c.undo(before)
			needed = append(needed, o)
		}
	}
	return needed
}

// takeRoom seats a task at the cost of others, or changes nothing.
func (c *Cluster) takeRoom(t *task, k *claim) bool {
	before, q := c.mark(), k.query
	q.soon = true
	taken, ok := c.getUnderLimit(k)
	var n *node
	if ok && len(taken) > 0 {
		n = cmp.Or(c.choose(t, k.query), c.chooseSoon(q))
	}
	if ok && n == nil {
		if n = c.cheapestNode(k, &q); n != nil {
			more, _ := c.clear(n, c.offersAmong(c.exposedOn(n, k), k), k, &q)
			taken = append(taken, more...)
		}
	}
	if n != nil {
		taken = c.reprieve(taken, func() bool { return q.admits(n) && q.tenant.limiting(q.Needs) == nil })
	}
	if n == nil || !k.final(taken) {
		c.undo(before)
		return false
	}
	for _, o := range taken {
		for _, evicted := range o.victim {
			evicted.evictor, evicted.right = t, o.right
		}
	}
	c.move(t, seat{promised, n, n.grant(&q)})
	return true
}

// final reports that no victim could claim its room back by a reservation, which the loss of the others might have made room in.
func (k *claim) final(taken []offer) bool {
	return !slices.ContainsFunc(taken, func(o offer) bool {
		if o.right != ByShare && o.right != ByRank {
			return false
		}
		cl := o.victim[0].class
		_, theirs := parting(k.tenant, cl.tenant)
		reserving := cl.tenant.reserving(Resources{}.plus(cl.Needs, int64(len(o.victim))))
		return reserving != nil && reserving.depth >= theirs.depth
	})
}

// getUnderLimit evicts below each tenant whose limit is in the way.
func (c *Cluster) getUnderLimit(k *claim) (taken []offer, ok bool) {
	for a := k.tenant.limiting(k.Needs); a != nil; a = k.tenant.limiting(k.Needs) {
		var tasks []*task
		for _, cl := range c.classes {
			if cl.partition == k.partition && cl.tenant.within(a) && k.threatens(cl.tenant) {
				for t := range cl.seated {
					tasks = append(tasks, t)
				}
			}
		}
		left := func() Resources { return a.limit.plus(a.charged, -1) }
		more, ok := c.evictUntil(func() bool { return left().covers(k.Needs) }, c.offersAmong(tasks, k), k, func(v victim) float64 {
			return left().lack(k.Needs) - left().plus(v[0].Request.Needs, int64(len(v))).lack(k.Needs)
		})
		if !ok {
			return nil, false
		}
		taken = append(taken, more...)
	}
	return taken, true
}

// cheapestNode returns the node on which room costs least, or nil. It changes nothing.
func (c *Cluster) cheapestNode(k *claim, q *query) (best *node) {
	var lowest price
	left, until := evictAmong, c.effort+evictEffort
	c.searches++
	// What has not started is free, except to a gang: one member's node decides whether the next finds any.
	isFree := func(o offer) bool { return k.Gang == 0 && !c.hasStarted(o.victim[0]) }
	couldBeat := func(o offer) bool { return isFree(o) || o.price.compare(lowest) < 0 }
	w := walk{from: 1, visit: func(at *position) bool {
		offers := c.offersAmong(c.exposedOn(at.node, k), k)
		switch {
		case len(offers) == 0:
		case best != nil && !slices.ContainsFunc(offers, couldBeat):
			left--
		default:
			before := c.mark()
			taken, ok := c.clear(at.node, offers, k, q)
			if c.undo(before); !ok {
				break
			}
			var total price
			for _, o := range slices.DeleteFunc(taken, isFree) {
				total = total.plus(o.price)
			}
			if left--; best == nil || total.compare(lowest) < 0 {
				best, lowest = at.node, total
			}
		}
		return best == nil || left > 0 && c.effort < until
	}}
	switch n := c.nodes[k.Node]; {
	case k.Node == "" && k.reserving == nil && k.exposureOf(k.tenant) == noTask:
		w.need = k.Needs
		w.through(k.view(ifYielded).root)
	case k.Node == "":
		w.through(k.view(anyNode).root)
	case n != nil && k.suitedBy(n):
		w.visit(&position{node: n})
	}
	return best
}

// clear evicts what it takes for a query to fit on a node. If it fails, the caller undoes what it has tried.
func (c *Cluster) clear(n *node, offers []offer, k *claim, q *query) (taken []offer, ok bool) {
	most := n.free
	for _, o := range offers {
		most.add(o.victim[0].Request.Needs, int64(len(o.victim)))
	}
	if !most.covers(q.Needs) {
		return nil, false
	}
	fits := func() bool { return q.admits(n) }
	if taken, ok = c.evictUntil(fits, offers, k, func(v victim) float64 { return n.lack(q, nil) - n.lack(q, v) }); !ok {
		return nil, false
	}
	taken = c.reprieve(taken, fits)
	return taken, k.final(taken)
}

// lack measures how far a query is from fitting on the node, if a victim were gone.
func (n *node) lack(q *query, without victim) float64 {
	free, parts := n.free, 0.0
	var back []grant
	for _, t := range without {
		if t.node == n {
			free.add(t.Request.Needs, 1)
			back = append(back, t.grants...)
		}
	}
	for _, port := range q.Ports {
		if hasPort(port).holder(n, func(t *task) bool { return t.stage != stopping && !slices.Contains(without, t) }) != nil {
			parts++
		}
	}
	free[GPU] = q.Needs[GPU] // the devices tell better
	return parts + free.lack(q.Needs) + n.deviceLack(q.Devices, back)
}
