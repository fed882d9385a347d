//go:build linux

package cgroup

// Processes returns the IDs of the group's own processes.
func (g Group) Processes() []int {
	if Unified() {
		return readIDs(mountRoot+string(g), "cgroup.procs")
	}
	return readIDs(g.dir("cpu"), "cgroup.procs")
}
