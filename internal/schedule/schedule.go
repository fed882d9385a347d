// Package schedule decides which node runs an instance, and says why when none
// can. It is pure: no clock, no I/O and no goroutines.
package schedule

import (
	"cmp"
	"slices"

	"github.com/hostler/hostler/api"
)

// Resources is an amount of hardware.
type Resources struct {
	MilliCPU int64
	Memory   api.Size
}

// A Node is a machine that can be given work.
type Node struct {
	Name     string
	State    api.NodeState
	Capacity Resources
}

// A Request is what one instance needs.
type Request struct {
	// Workload groups the instances that should be spread over nodes.
	Workload string
	Needs    Resources
	// Avoid holds nodes that it must not go to.
	Avoid []string
}

// A Cluster is nodes and what has been reserved on them.
type Cluster struct {
	// nodes is in order of name, so that ties always fall the same way.
	nodes []*node
}

type node struct {
	Node
	free     Resources
	replicas map[string]int
}

// NewCluster returns a cluster on which nothing is reserved.
func NewCluster(nodes []Node) *Cluster {
	c := &Cluster{}
	for _, n := range nodes {
		c.nodes = append(c.nodes, &node{Node: n, free: n.Capacity, replicas: map[string]int{}})
	}
	slices.SortFunc(c.nodes, func(a, b *node) int { return cmp.Compare(a.Name, b.Name) })
	return c
}

// Reserve records an instance on a node, whether or not it fits.
func (c *Cluster) Reserve(nodeName string, request Request) { c.add(nodeName, request, 1) }

// Release undoes a Reserve.
func (c *Cluster) Release(nodeName string, request Request) { c.add(nodeName, request, -1) }

func (c *Cluster) add(nodeName string, request Request, count int) {
	at, found := slices.BinarySearchFunc(c.nodes, nodeName, func(n *node, name string) int { return cmp.Compare(n.Name, name) })
	if found {
		n := c.nodes[at]
		n.free.MilliCPU -= int64(count) * request.Needs.MilliCPU
		n.free.Memory -= api.Size(count) * request.Needs.Memory
		n.replicas[request.Workload] += count
	}
}

// Choose returns the best node for a request, without reserving it: the one
// with the fewest instances of the workload, then with the most free memory.
// If no node fits it returns "", and Explain says why.
func (c *Cluster) Choose(request Request) string {
	var best *node
	for _, n := range c.nodes {
		if firstRefusal(n, request) >= 0 {
			continue
		}
		if best == nil || cmp.Or(
			cmp.Compare(n.replicas[request.Workload], best.replicas[request.Workload]),
			cmp.Compare(best.free.Memory, n.free.Memory)) < 0 {
			best = n
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}
