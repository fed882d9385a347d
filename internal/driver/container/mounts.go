//go:build linux

package container

import (
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hostler/hostler/internal/driver"
)

// nestMounts orders the mounts so that none hides another, and has the binds that ask for it bring what is mounted below them.
func nestMounts(config *specs.Spec, binds []driver.Bind) {
	slices.SortStableFunc(config.Mounts, func(a, b specs.Mount) int { return driver.ByDepth(a.Destination, b.Destination) })
	for _, bind := range binds {
		for i, mount := range config.Mounts {
			if !bind.Recursive || mount.Source != bind.Source || mount.Destination != bind.Target {
				continue
			}
			if config.Mounts[i].Options = []string{"rbind", "rprivate"}; !bind.Writable {
				config.Mounts[i].Options = append(config.Mounts[i].Options, "ro", "rro")
			}
		}
	}
}
