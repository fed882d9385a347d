//go:build linux

package agent

import (
	"maps"
	"slices"

	"github.com/hostler/hostler/internal/link"
)

// inventory asks no worker, so that it can show them to be wrong.
func (a *Agent) inventory() link.Inventory {
	found := link.Inventory{Instances: slices.Sorted(maps.Keys(a.leftovers())), Volumes: a.volumes.IDs()}
	for _, id := range found.Instances {
		if len(a.kernel.Group(id).Processes()) > 0 {
			found.Running = append(found.Running, id)
		}
	}
	return found
}
