package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
)

// SaveAfter is how long a request waits before room is saved up for it, and how often that room is chosen afresh.
const SaveAfter = time.Minute

// A saving keeps a node's room, as it comes free, for some tasks of a class.
type saving struct {
	class *class
	tasks int64
}

// binds reports whether a saving keeps a query out. A reservation gives no right against those who share it.
func (s saving) binds(q *query) bool {
	if q.tenant == s.class.tenant {
		return q.Priority <= s.class.Priority || q.Warm
	}
	ours, theirs := parting(q.tenant, s.class.tenant)
	return q.entitled < ours.depth && ours.rank >= theirs.rank || q.Warm
}

type isNotSaved struct{}

// obstacle returns the first saving for whose sake the query may not have the node, or nil. A saver yields only to earlier ones.
func (isNotSaved) obstacle(n *node, q *query) *class {
	room := n.room(q.soon)
	for _, s := range n.savings {
		if s.class == q.class || q.entitled == overAllSavings {
			break
		}
		if !s.binds(q) {
			continue
		}
		// A stream of small parts could keep every device from being whole, whatever their sum.
		if room.add(s.class.Needs, -s.tasks); !room.covers(q.Needs) || len(s.class.Devices) > 0 && len(q.Devices) > 0 {
			return s.class
		}
	}
	return nil
}

func (f isNotSaved) admits(n *node, q *query) bool {
	return len(n.savings) == 0 || f.obstacle(n, q) == nil
}

func (f isNotSaved) explain(refused []*node, q *query) refusal {
	name := "work of " + api.AnotherTenant
	if saver := f.obstacle(refused[0], q); q.sees != nil && q.sees(saver.Tenant) {
		name = saver.workload.spell()
	}
	return refusal{"saved", fmt.Sprintf("%s saving up room for a larger request that has waited", agree(refused, "is", "are")), "the start of " + name}
}

// considerSaving is called for a class that has found no room. Room is saved only once another is about to overtake it.
func (c *Cluster) considerSaving(cl *class) {
	switch {
	case !c.isOverdue(cl):
		c.dropSavings(cl)
	case c.now.Sub(cl.savedAt) < SaveAfter:
	case len(cl.savedOn) > 0:
		c.save(cl)
	case !cl.passedOver:
		cl.passedOver, c.passedOver = true, append(c.passedOver, cl)
	}
}

func (c *Cluster) isOverdue(cl *class) bool {
	return !cl.Warm && cl.batch() > 0 && c.now.Sub(cl.queue[0].Since) >= SaveAfter && cl.tenant.limiting(cl.demand()) == nil
}

// saveForPassedOver lets one request of a tenant save at a time, and one for every ten nodes.
func (c *Cluster) saveForPassedOver() {
	for _, cl := range c.passedOver {
		p := cl.partition
		if cl.passedOver = false; c.isOverdue(cl) && c.wasted <= 10*freeEffort && len(p.savers) <= len(p.nodes)/10 && !slices.ContainsFunc(p.savers, func(other *class) bool { return other.tenant == cl.tenant }) {
			c.save(cl)
		}
	}
	c.passedOver = c.passedOver[:0]
}

// save chooses the places that are nearest to having room, among those that will have it once their jobs have ended.
func (c *Cluster) save(cl *class) {
	c.dropSavings(cl)
	if cl.savedAt = c.now; c.never(cl) != "" {
		return
	}
	var places []place
	q := &query{class: cl, now: c.now, soon: true}
	for n := range cl.partition.nodes {
		if !cl.suitedBy(n) || !q.admitsButForRoom(n) {
			continue
		}
		for i := range min(cl.mostOn(n, n.Capacity.plus(n.lasting, -1)), cl.batch()) {
			places = append(places, place{n, n.free.plus(cl.Needs, -int64(i)).lack(cl.Needs) + n.deviceLack(cl.Devices, nil)})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.lack, b.lack), byName(a.node, b.node)) })
	chosen := q.firstPlaces(places)
	// A gang that keeps together is bound by its first member's place, so another is worth a try.
	for together := cl.together(); len(chosen) < cl.batch(); chosen = q.firstPlaces(places) {
		if len(chosen) == 0 || together.workload == nil {
			c.wasted += len(cl.partition.nodes)
			return
		}
		places = slices.DeleteFunc(places, func(at place) bool { return at.node.label(together.label) == chosen[0].label(together.label) })
	}
	for _, n := range chosen {
		if last := len(n.savings) - 1; last >= 0 && n.savings[last].class == cl {
			n.savings[last].tasks++
		} else {
			n.savings, cl.savedOn = append(n.savings, saving{cl, 1}), append(cl.savedOn, n)
		}
	}
	cl.partition.savers = append(cl.partition.savers, cl)
}

// A place is room for one task, and how much of it is still lacking.
type place struct {
	node *node
	lack float64
}

// firstPlaces returns at most a batch of them. Each is counted in the workload for a moment, so that its spread is kept.
func (q *query) firstPlaces(places []place) (chosen []*node) {
	for _, at := range places {
		if len(chosen) < q.batch() && q.admitsButForRoom(at.node) {
			chosen = append(chosen, at.node)
			q.workload.count(at.node, 1)
		}
	}
	for _, n := range chosen {
		q.workload.count(n, -1)
	}
	return chosen
}

func (q *query) admitsButForRoom(n *node) bool {
	return !slices.ContainsFunc(q.needs, func(f filter) bool { return !isOfRoom(f) && !f.admits(n, q) })
}

// isOfRoom tells the filters that a node passes when enough of its tasks have ended.
func isOfRoom(f filter) bool {
	switch f.(type) {
	case hasRoom, hasFreeDevice, isNotSaved:
		return true
	}
	return false
}

// mostOn returns how many of the class's tasks a node could hold in some room.
func (cl *class) mostOn(n *node, room Resources) int {
	most := int64(cmp.Or(cl.Spread[api.LabelNode], api.MaxCount))
	if len(cl.Ports) > 0 {
		most = 1
	}
	for r, amount := range cl.Needs {
		if amount > 0 {
			most = min(most, room[r]/amount)
		}
	}
	for _, need := range cl.Devices {
		count, milli := need.each()
		accepted := int64(0)
		for _, d := range n.Devices {
			if need.accepts(d) {
				accepted++
			}
		}
		most = min(most, accepted/int64(count)*(whole/milli))
	}
	return int(most)
}

func (c *Cluster) dropSavings(cl *class) {
	if len(cl.savedOn) == 0 {
		return
	}
	for _, n := range cl.savedOn {
		n.savings = slices.DeleteFunc(n.savings, func(s saving) bool { return s.class == cl })
	}
	cl.savedOn, cl.savedAt = nil, time.Time{}
	cl.partition.savers = slices.DeleteFunc(cl.partition.savers, func(other *class) bool { return other == cl })
	c.open(nil, nil)
	c.version++
}
