package schedule

import (
	"fmt"

	"github.com/hostler/hostler/api"
)

// A Right is a ground for evicting a task.
type Right uint8

// The rights.
const (
	noRight Right = iota
	// OverIdle takes the room of a warm instance.
	OverIdle
	// ByReservation takes back what another tenant has borrowed.
	ByReservation
	// ByRank and ByShare take preemptible work from a tenant that is due later.
	ByRank
	ByShare
	// ByPriority takes from the tenant's own work.
	ByPriority
)

func (r Right) explain(victim, claimant *Request, sees api.Sight) string {
	loser := "its tenant"
	if sees(victim.Tenant) {
		loser = victim.Tenant
	}
	switch r {
	case OverIdle:
		return "because it was idle"
	case ByReservation:
		return fmt.Sprintf("which is inside a reservation, while this ran beyond that of %s", loser)
	case ByRank:
		return "which is of a lower rank, and this was preemptible"
	case ByShare:
		return fmt.Sprintf("to even out shares: %s had more than its own, and this was preemptible", loser)
	}
	if !sees(victim.Tenant) {
		return "whose priority is higher"
	}
	return fmt.Sprintf("whose priority of %d is above %d", claimant.Priority, victim.Priority)
}

// maxDepth is that of the deepest tenant's own leaf, and one for the root.
const maxDepth = 10

// overAllSavings is the entitlement of what has had its room already.
const overAllSavings = maxDepth

// A claim is how a class stands when its turn comes. Its rights go by that, and not by what it has taken since.
type claim struct {
	query
	demand   Resources
	mayEvict bool
	priority int
	// reserving is the tenant inside whose reservation the demand fits, or nil.
	reserving *tenant
	// before and after hold the excess of each tenant above it, by depth, without the demand and with it.
	before, after [maxDepth]float64
	reckoned      bool
}

func (c *Cluster) claimOf(cl *class) claim {
	k := claim{query: query{class: cl, now: c.now}, demand: cl.demand(), priority: cl.Priority}
	if !cl.Warm {
		k.rest(cl.tenant.reserving(k.demand))
	}
	if len(cl.queue) > 0 && cl.queue[0].Heir {
		k.entitled = overAllSavings
	}
	if cl.Gang > 0 {
		k.reckon()
	}
	return k
}

// rest has the claim rest on a tenant's reservation, unless that is nil.
func (k *claim) rest(on *tenant) {
	if on != nil {
		k.reserving, k.entitled = on, max(k.entitled, on.depth)
	}
}

// outranksOwn reports whether the demand would be inside its leaf's reservation but for work of lower priority.
func (k *claim) outranksOwn() bool {
	left := k.tenant.reserve
	for _, l := range k.tenant.levels {
		if l.priority >= k.priority {
			left.add(l.used, -1)
		}
	}
	return k.reserving != k.tenant && left.covers(k.demand)
}

func (k *claim) reckon() {
	for a := k.tenant; a.parent != nil && !k.reckoned; a = a.parent {
		k.before[a.depth], k.after[a.depth] = a.excess, a.excessWith(k.demand, 1)
	}
	k.reckoned = true
}

// rightTo returns the ground on which the claim may evict a victim, as things stand after those that it has evicted so far.
func (k *claim) rightTo(v victim) Right {
	t := v[0]
	leaf, settled := t.class.tenant, !t.Settled.IsZero() && !k.Arrival.After(t.Settled)
	switch {
	case t.Request.Warm:
		return OverIdle
	case leaf == k.tenant && t.Request.Priority < k.priority && t.class.workload != k.workload && !settled:
		return ByPriority
	case leaf == k.tenant:
		return noRight
	}
	ours, theirs := parting(k.tenant, leaf)
	switch {
	case !v.borrowsUpTo(theirs):
		return noRight
	case k.reserving != nil && k.reserving.depth >= ours.depth:
		return ByReservation
	case settled || !t.Request.Preemptible || ours.rank > theirs.rank:
		return noRight
	case ours.rank < theirs.rank:
		return ByRank
	case t.Saved:
		return noRight
	}
	// The victim would not have been started before the claimant. That cannot hold both ways.
	// If it would have been a tie, the gap between the two must shrink.
	order := compareParts(theirs.excessWith(t.Request.Needs, -int64(len(v))), k.before[ours.depth])
	if order > 0 || order == 0 && compareParts(k.after[ours.depth], theirs.excess) < 0 {
		return ByShare
	}
	return noRight
}

// borrowsUpTo reports whether a victim is beyond the reservation of its leaf, and of each tenant from there up to top.
func (v victim) borrowsUpTo(top *tenant) bool {
	r, leaf := v[0].Request, v[0].class.tenant
	var dearer Resources
	at, _ := leaf.levelOf(r)
	for _, l := range leaf.levels[at:] {
		dearer.add(l.used, 1)
	}
	for a, used := leaf, dearer; a != top.parent; a, used = a.parent, a.parent.used {
		if a.reserve.plus(used, -1).plus(r.Needs, 1).covers(r.Needs) {
			return false
		}
	}
	return true
}
