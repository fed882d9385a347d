//go:build linux

package cgroup

import (
	"time"

	"golang.org/x/sys/unix"
)

// Processes returns the IDs of the group's own processes.
func (g Group) Processes() []int {
	if Unified() {
		return readIDs(mountRoot+string(g), "cgroup.procs")
	}
	return readIDs(g.dir("cpu"), "cgroup.procs")
}

// Signal signals each of the group's own processes once.
func (g Group) Signal(signal int) {
	for _, pid := range g.Processes() {
		_ = unix.Kill(pid, unix.Signal(signal))
	}
}

// Kill kills every process in the group, and leaves the group and its counters.
func (g Group) Kill() {
	for range 100 { // they may be forking
		members := g.Processes()
		for _, pid := range members {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		if len(members) == 0 {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
