package schedule

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// evictAmong is how many nodes on which room can be made are compared, from the emptiest on.
const evictAmong = 48

// A victim is a task, or all of a gang.
type victim []*task

// A price is what evictions cost, weightiest first.
type price struct {
	// harm is the worst that is done, and level how dear the dearest victim is to its own tenant.
	// Priorities are not compared between tenants, who would then all claim the highest.
	harm  harm
	level int
	// own says that the claimant's tenant pays itself, which it does only if it has no right against others.
	own   bool
	tasks int
	// poverty is lower the further the victims' tenants are beyond their shares.
	poverty float64
	lost    time.Duration
}

type harm uint8

const (
	harmless harm = iota
	toIdle
	toPreemptible
	toSteady
)

func (p price) compareKind(other price) int {
	return cmp.Or(cmp.Compare(p.harm, other.harm), cmp.Compare(p.level, other.level), falseFirst(p.own, other.own))
}

func (p price) compare(other price) int {
	return cmp.Or(p.compareKind(other), cmp.Compare(p.tasks, other.tasks), cmp.Compare(p.poverty, other.poverty), cmp.Compare(p.lost, other.lost))
}

func (p price) plus(other price) price {
	return price{max(p.harm, other.harm), max(p.level, other.level), p.own || other.own, p.tasks + other.tasks, p.poverty + other.poverty, p.lost + other.lost}
}

// hasStarted reports whether a task that has a seat was running before this pass.
func (c *Cluster) hasStarted(t *task) bool {
	return t.stage == running && (t.touched != c.passes || t.was == running)
}

// priceOf takes no account of whether a victim has started, or the next pass could find room where this one found none.
func (c *Cluster) priceOf(v victim, k *claim) price {
	t := v[0]
	leaf := t.class.tenant
	if t.Request.Warm {
		return price{harm: toIdle, tasks: len(v)}
	}
	p := price{harm: toSteady, own: leaf == k.tenant, tasks: len(v)}
	if c.hasStarted(t) {
		p.lost = min(c.now.Sub(t.Since), 365*24*time.Hour)
	}
	if p.level, _ = leaf.levelOf(t.Request); t.Request.Preemptible {
		p.harm = toPreemptible
	}
	if !p.own {
		_, theirs := parting(k.tenant, leaf)
		p.poverty = -theirs.excess - float64(theirs.rank)
	}
	return p
}

// An offer is a victim that a claim has a right to.
type offer struct {
	victim
	price price
	right Right
	seats []seat
}

// offersAmong returns the victims that some tasks belong to, if the claim has a right to them as things stand.
func (c *Cluster) offersAmong(tasks []*task, k *claim) (offers []offer) {
	var gangs []*class
	for _, t := range tasks {
		if c.effort++; t.stage == stopping || t.Leaving || t.class.partition != k.partition || !k.threatens(t.class.tenant) || slices.Contains(gangs, t.class) ||
			slices.ContainsFunc(k.needs, func(f filter) bool { near, ok := f.(isNear); return ok && near.workload == t.class.workload }) {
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
	slices.SortFunc(offers, func(a, b offer) int {
		return cmp.Or(a.price.compare(b.price), cmp.Compare(b.victim[0].Index, a.victim[0].Index), strings.Compare(a.victim[0].ID, b.victim[0].ID))
	})
	return offers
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
	for !done() {
		at, most := -1, 0.0
		for i := range offers {
			if most > 0 && offers[i].price.compareKind(offers[at].price) > 0 {
				break
			}
			c.effort++
			if right := k.rightTo(offers[i].victim); right != noRight {
				if helps := help(offers[i].victim) / float64(len(offers[i].victim)); at < 0 || compareParts(helps, most) > 0 {
					at, most, offers[i].right = i, helps, right
				}
			}
		}
		if at < 0 {
			return nil, false
		}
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
			more, _ := c.clear(n, k, &q)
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
	left := evictAmong
	w := walk{from: 1, visit: func(at *position) bool {
		before := c.mark()
		taken, ok := c.clear(at.node, k, q)
		if c.undo(before); !ok {
			return true
		}
		var total price
		for _, o := range taken {
			if c.hasStarted(o.victim[0]) || k.Gang > 0 { // one member's node decides whether the next finds any
				total = total.plus(o.price)
			}
		}
		if best == nil || total.compare(lowest) < 0 {
			best, lowest = at.node, total
		}
		left--
		return left > 0
	}}
	if k.Node == "" {
		w.through(k.view(anyNode).root)
	} else if n := c.nodes[k.Node]; n != nil && k.suitedBy(n) {
		w.visit(&position{node: n})
	}
	return best
}

// clear evicts what it takes for a query to fit on a node. If it fails, the caller undoes what it has tried.
func (c *Cluster) clear(n *node, k *claim, q *query) (taken []offer, ok bool) {
	if c.effort++; !n.Capacity.covers(q.Needs) {
		return nil, false
	}
	offers, most := c.offersAmong(n.tasks, k), n.free
	for _, o := range offers {
		most.add(o.victim[0].Request.Needs, int64(len(o.victim)))
	}
	if len(offers) == 0 || !most.covers(q.Needs) {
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
