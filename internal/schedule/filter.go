package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

// A filter is one reason to rule a node out.
type filter interface {
	admits(n *node, request Request) bool
	// explain completes a sentence that starts with the number of refused nodes.
	explain(refused []*node, request Request) string
}

var filters = []filter{isNot(api.NodeDraining), isNot(api.NodeFrozen), isUp{}, isNotAvoided{}, hasMemory{}, hasCPU{}}

// firstRefusal returns the position of the first filter that rules n out, or -1.
func firstRefusal(n *node, request Request) int {
	return slices.IndexFunc(filters, func(f filter) bool { return !f.admits(n, request) })
}

// Explain says how many nodes fit a request, and what rules out the others.
func (c *Cluster) Explain(request Request) string {
	refused, fit := make([][]*node, len(filters)), 0
	for _, n := range c.nodes {
		if at := firstRefusal(n, request); at >= 0 {
			refused[at] = append(refused[at], n)
		} else {
			fit++
		}
	}
	text := fmt.Sprintf("%d of %d %s", fit, len(c.nodes), agree(c.nodes, "node fits", "nodes fit"))
	var causes []string
	for at, nodes := range refused {
		if len(nodes) > 0 {
			causes = append(causes, fmt.Sprintf("%d %s", len(nodes), filters[at].explain(nodes, request)))
		}
	}
	if len(causes) > 0 {
		text += ". " + strings.Join(causes, ", ")
	}
	return text
}

func agree(nodes []*node, one, many string) string {
	if len(nodes) == 1 {
		return one
	}
	return many
}

type isNot api.NodeState

func (f isNot) admits(n *node, _ Request) bool { return n.State != api.NodeState(f) }

func (f isNot) explain(refused []*node, _ Request) string {
	return agree(refused, "is ", "are ") + string(f)
}

type isNotAvoided struct{}

func (isNotAvoided) admits(n *node, request Request) bool {
	return !slices.Contains(request.Avoid, n.Name)
}

func (isNotAvoided) explain([]*node, Request) string { return "could not start it" }

type isUp struct{}

func (isUp) admits(n *node, _ Request) bool { return n.State == api.NodeUp }

func (isUp) explain(refused []*node, _ Request) string {
	return agree(refused, "is", "are") + " not up"
}

type hasMemory struct{}

func (hasMemory) admits(n *node, request Request) bool { return n.free.Memory >= request.Needs.Memory }

func (hasMemory) explain(refused []*node, request Request) string {
	best := slices.MaxFunc(refused, func(a, b *node) int { return cmp.Compare(a.free.Memory, b.free.Memory) })
	needs, free := request.Needs.Memory.Rounded(), max(best.free.Memory, 0).Rounded()
	if free == needs {
		free = "a little less"
	}
	return fmt.Sprintf("%s memory (needs %s, most free is %s on %s)", agree(refused, "lacks", "lack"), needs, free, best.Name)
}

type hasCPU struct{}

func (hasCPU) admits(n *node, request Request) bool { return n.free.MilliCPU >= request.Needs.MilliCPU }

func (hasCPU) explain(refused []*node, request Request) string {
	best := slices.MaxFunc(refused, func(a, b *node) int { return cmp.Compare(a.free.MilliCPU, b.free.MilliCPU) })
	return fmt.Sprintf("%s CPU (needs %v, most free is %v on %s)", agree(refused, "lacks", "lack"),
		float64(request.Needs.MilliCPU)/1000, float64(max(best.free.MilliCPU, 0))/1000, best.Name)
}
