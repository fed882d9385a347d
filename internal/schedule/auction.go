package schedule

import (
	"cmp"
	"slices"
	"time"
)

// A Bid asks for something that the scheduler does not hand out itself, such as a pool's warm instances.
type Bid struct {
	Tenant, Partition string
	Needs             Resources
	Priority          int
	Arrival           time.Time
}

// An Auction is the tenants' use while bids are being served.
type Auction struct {
	c      *Cluster
	ghosts []*task
	// unfunded is the part of each tenant's use that only holds a place in the order.
	unfunded map[*tenant]Resources
}

// Auction calls serve with the position of each bid, in the order in which the queue would serve them. The tasks
// that are named count for nothing meanwhile. It leaves no trace, and the cluster must not be used by serve.
func (c *Cluster) Auction(bids []Bid, ignored []string, serve func(at int, a *Auction)) {
	a := &Auction{c: c, unfunded: map[*tenant]Resources{}}
	count := func(sign int64) {
		for _, id := range ignored {
			if t := c.tasks[id]; t != nil && t.stage != pending && !t.Leaving {
				t.class.tenant.account(t, sign)
			}
		}
	}
	count(-1)
	lines := map[*tenant][]int{}
	for at, bid := range bids {
		leaf := a.leaf(bid.Tenant, bid.Partition)
		lines[leaf] = append(lines[leaf], at)
	}
	for _, line := range lines {
		slices.SortStableFunc(line, func(x, y int) int {
			return cmp.Or(cmp.Compare(bids[y].Priority, bids[x].Priority), bids[x].Arrival.Compare(bids[y].Arrival))
		})
	}
	for range bids {
		var due *tenant
		for leaf, line := range lines {
			if due == nil || cmp.Or(compareBids(leaf, due, bids[line[0]], bids[lines[due][0]]), cmp.Compare(line[0], lines[due][0])) < 0 {
				due = leaf
			}
		}
		serve(lines[due][0], a)
		if lines[due] = lines[due][1:]; len(lines[due]) == 0 {
			delete(lines, due)
		}
	}
	for _, ghost := range a.ghosts {
		ghost.class.tenant.account(ghost, -1)
	}
	count(1)
}

func (a *Auction) leaf(tenant, partition string) *tenant {
	p := a.c.partition(partition)
	p.settle()
	return p.leaf(tenant)
}

// compareBids orders the first bids of two leaves. Shares of different partitions do not compare, so those go one after the other.
func compareBids(x, y *tenant, ofX, ofY Bid) int {
	if x.partition != y.partition {
		return cmp.Compare(x.partition.name, y.partition.name)
	}
	inX, inY := x.reserving(ofX.Needs), y.reserving(ofY.Needs)
	aboveX, aboveY := parting(x, y)
	use := func(a *tenant) float64 { return a.used.dominant(a.partition.capacity) / a.weight }
	return cmp.Or(falseFirst(inX != x, inY != y), falseFirst(inX == nil, inY == nil), cmp.Compare(aboveX.rank, aboveY.rank),
		compareParts(aboveX.excess, aboveY.excess), compareParts(use(aboveX), use(aboveY)), ofX.Arrival.Compare(ofY.Arrival))
}

// Charge counts an amount towards a tenant's share for the rest of the auction, and if it is funded towards its limits too.
func (a *Auction) Charge(tenant, partition string, amount Resources, funded bool) {
	leaf := a.leaf(tenant, partition)
	ghost := &task{Task: Task{Request: &Request{Needs: amount}}, class: &class{tenant: leaf}, seat: seat{stage: promised}}
	leaf.account(ghost, 1)
	for a.ghosts = append(a.ghosts, ghost); leaf != nil && !funded; leaf = leaf.parent {
		a.unfunded[leaf] = a.unfunded[leaf].plus(amount, 1)
	}
}

// OverLimit says which limit an amount would take a tenant past, or "". Idle instances do not count, for they give way.
func (a *Auction) OverLimit(tenant, partition string, amount Resources) string {
	for above := a.leaf(tenant, partition); above.parent != nil; above = above.parent {
		if why := above.overLimit(above.used.plus(a.unfunded[above], -1), amount); why != "" {
			return why
		}
	}
	return ""
}

// BeyondLimit says why a tenant could not have an amount even if it had nothing else, or "".
func (c *Cluster) BeyondLimit(tenant, partition string, amount Resources) string {
	return c.partition(partition).leaf(tenant).beyondLimit(amount)
}

// Exceeds reports whether a tenant, or one above it, has more than its limit with its idle instances.
func (c *Cluster) Exceeds(tenant, partition string) bool {
	for a := c.partition(partition).leaf(tenant); a.parent != nil; a = a.parent {
		for r, limit := range a.limit {
			if a.charged[r] > limit {
				return true
			}
		}
	}
	return false
}

// Stuck reports whether a task is pending, and the last pass that tried its request has found no room.
func (c *Cluster) Stuck(id string) bool { return c.Waits(id) && c.tasks[id].class.stuck }
