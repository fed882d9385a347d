//go:build linux

package lab

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
)

// StatusOf returns a number of /proc/PID/status, or 0.
func StatusOf(pid int, key string) (number int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\n"+key+":")
	_, _ = fmt.Sscan(rest, &number)
	return number
}

// Supervisor waits until the node has one, and returns its process. The others in its cgroup are its children.
func (n *Node) Supervisor() (pid int) {
	n.t.Helper()
	Eventually(n.t, func() error {
		members := n.Cgroup().Child("supervisor").Processes()
		for _, pid = range members {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
			if string(name) == "hostler-super\n" && !slices.Contains(members, StatusOf(pid, "PPid")) {
				return nil
			}
		}
		return fmt.Errorf("%s has no supervisor", n.Name)
	})
	return pid
}

// SignalSupervisor signals the supervisor, and none of its children.
func (n *Node) SignalSupervisor(signal syscall.Signal) {
	n.t.Helper()
	Check(n.t, syscall.Kill(n.Supervisor(), signal))
}
