//go:build linux

package process

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

// confine gives the calling thread the instance's name, limits and network.
func (p plan) confine() error {
	if p.Hostname != "" {
		err := unix.Unshare(unix.CLONE_NEWUTS)
		if err == nil { // or it would be the host's name that changes
			err = unix.Sethostname([]byte(p.Hostname))
		}
		if err != nil {
			return fmt.Errorf("set the hostname: %w", err)
		}
	}
	for _, limit := range p.Limits {
		if err := unix.Setrlimit(limit.Resource, &unix.Rlimit{Cur: limit.Soft, Max: limit.Hard}); err != nil {
			return fmt.Errorf("set the ulimit %s: %w", limit.Name, err)
		}
	}
	if p.HostNetwork {
		return nil
	}
	return namespace.EnterNet(p.Network)
}
