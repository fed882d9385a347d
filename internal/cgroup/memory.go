//go:build linux

package cgroup

// Memory returns the bytes that the group holds, without the cache that it has not lately touched, which the kernel drops first.
func (g Group) Memory() int64 {
	dir, total, idle := g.dir("memory"), "memory.usage_in_bytes", "total_inactive_file"
	if Unified() {
		total, idle = "memory.current", "inactive_file"
	}
	return max(readCounter(dir, total, "")-readCounter(dir, "memory.stat", idle), 0)
}
