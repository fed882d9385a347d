//go:build linux

package container

import (
	"io/fs"
	"path/filepath"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// ownInDev is what a container has of its own, even with all the node's devices.
var ownInDev = []string{"/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"}

// lift takes off what stands between a container and its node, as Docker's --privileged does.
func lift(config *specs.Spec) {
	config.Linux.Seccomp, config.Linux.MaskedPaths, config.Linux.ReadonlyPaths = nil, nil, nil
	config.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
	for i, m := range config.Mounts {
		if m.Type == "sysfs" || m.Type == "cgroup" {
			config.Mounts[i].Options = slices.DeleteFunc(m.Options, func(option string) bool { return option == "ro" })
		}
	}
	// Devices come and go, so one that cannot be read is left out.
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		if slices.Contains(ownInDev, path) || slices.ContainsFunc(config.Linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == path }) {
			return map[bool]error{true: fs.SkipDir}[entry.IsDir()]
		}
		if device, is := deviceAt(path, entry); is {
			config.Linux.Devices = append(config.Linux.Devices, device)
		}
		return nil
	})
}
