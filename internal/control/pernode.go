package control

import (
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// pin gives each node that suits a per-node service an index, which it keeps as long as it suits.
// The service's count leaves out the nodes that are down, so that none of them holds up a rollout.
func (c *Controller) pin(v *store.View, service *state.Service) {
	if !service.PerNode {
		return
	}
	var suitable []string
	if !service.Deleting {
		suitable = ask(c, v, func(m *mirror) []string { return m.Suitable(nextRequest(v, service, "")) })
	}
	pins, pinned := slices.Clone(service.Pins), map[string]bool{}
	for index, node := range pins {
		if _, pinned[node] = slices.BinarySearch(suitable, node); !pinned[node] {
			pins[index] = ""
		}
	}
	service.Count = 0
	free := 0
	for _, name := range suitable {
		node := state.Nodes.Get(v, name)
		if !pinned[name] && !node.Linked { // what it has is not known yet
			continue
		}
		if node.State != api.NodeDown {
			service.Count++
		}
		if !pinned[name] {
			for free < len(pins) && pins[free] != "" {
				free++
			}
			pins = append(pins, make([]string, max(free+1-len(pins), 0))...)
			pins[free] = name
		}
	}
	service.Pins = pins
}

// isExcused reports whether an instance belongs to a node that is down, and so is not waited for.
func isExcused(v *store.View, instance *state.Instance) bool {
	node := state.Nodes.Get(v, instance.Pinned)
	return node != nil && node.State == api.NodeDown
}
