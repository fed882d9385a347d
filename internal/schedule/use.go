package schedule

import (
	"maps"
	"math"
	"slices"

	"github.com/hostler/hostler/api"
)

// Use returns what each tenant has of each partition in which it has work or a share, by the tenant's name.
func (c *Cluster) Use() map[string][]api.Use {
	uses := map[string][]api.Use{}
	c.visitShares(func(partition string, a *tenant, fair float64) {
		if partition == api.DefaultPartition || a.share != (api.Share{}) || a.running+a.pending > 0 {
			uses[a.name] = append(uses[a.name], api.Use{
				Partition: partition, Used: a.charged.API(), Reserved: a.reserve.API(), Running: a.running, Pending: a.pending,
				Dominant: a.charged.dominant(a.partition.capacity), Fair: fair,
			})
		}
	})
	return uses
}

// Standing returns a tenant's dominant and fair parts of each partition in which it has work waiting.
// Like the queue, it does not count warm instances.
func (c *Cluster) Standing(name string) (uses []api.Use) {
	c.visitShares(func(partition string, a *tenant, fair float64) {
		if a.name == name && a.pending > 0 {
			uses = append(uses, api.Use{Partition: partition, Dominant: a.used.dominant(a.partition.capacity), Fair: fair})
		}
	})
	return uses
}

// visitShares visits every tenant of every partition, with its fair part of that.
func (c *Cluster) visitShares(visit func(partition string, a *tenant, fair float64)) {
	for _, name := range c.tenancy.PartitionNames() {
		p := c.partition(name)
		p.settle()
		p.root.divide(1, func(a *tenant, fair float64) { visit(name, a, fair) })
	}
}

// divide shares a part of the partition among the children that have work, and says for each other what it would get if it had some.
func (a *tenant) divide(part float64, visit func(*tenant, float64)) {
	capacity, left := a.partition.capacity, part
	weights := map[int]float64{}
	for _, child := range a.children {
		if child.work > 0 {
			left -= child.reserve.dominant(capacity)
			weights[child.rank] += child.weight
		}
	}
	first := slices.Min(append(slices.Collect(maps.Keys(weights)), math.MaxInt))
	for _, child := range a.children {
		fair, spare, rivals := child.reserve.dominant(capacity), left, weights[child.rank]
		if child.work == 0 {
			spare, rivals = spare-fair, rivals+child.weight
		}
		if child.rank <= first {
			fair += max(spare, 0) * child.weight / rivals
		}
		for _, r := range []int{CPU, Memory} {
			if capacity[r] > 0 {
				fair = min(fair, float64(child.limit[r])/float64(capacity[r]))
			}
		}
		if fair = min(fair, part); child != a.own {
			visit(child, fair)
		}
		child.divide(fair, visit)
	}
}

// Totals returns how many nodes a partition has, the capacity of those that are not down, and what is in use.
func (c *Cluster) Totals(partition string) (nodes int, capacity, used Resources) {
	p := c.partition(partition)
	return len(p.nodes), p.capacity, p.root.charged
}
