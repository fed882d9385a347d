//go:build linux

package driver

import (
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
)

// A Tmpfs is a filesystem in memory, as the kernel takes it.
type Tmpfs struct {
	Path string `json:"path"`
	Size int64  `json:"size,omitempty"`
	Mode uint32 `json:"mode"`
	Exec bool   `json:"exec,omitempty"`
}

// TmpfsOf returns those that a template asks for, /dev/shm included, with each before any below it.
func TmpfsOf(c api.Confinement) (all []Tmpfs) {
	wanted := map[string]api.Tmpfs{}
	if maps.Copy(wanted, c.Tmpfs); c.ShmSize != 0 {
		wanted["/dev/shm"] = api.Tmpfs{Size: c.ShmSize}
	}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		mode, _ := wanted[path].Permissions() // it has been validated
		all = append(all, Tmpfs{path, int64(wanted[path].Size), mode, wanted[path].Exec})
	}
	return all
}

// Options returns the filesystem's own mount options.
func (t Tmpfs) Options() string {
	if t.Size == 0 {
		return fmt.Sprintf("mode=%o", t.Mode)
	}
	return fmt.Sprintf("mode=%o,size=%d", t.Mode, t.Size)
}

// An Rlimit is a resource limit, as the kernel takes it.
type Rlimit struct {
	Name     string `json:"name"`
	Resource int    `json:"resource"`
	Soft     uint64 `json:"soft"`
	Hard     uint64 `json:"hard"`
}

// Rlimits returns a template's limits, or says which of them this node cannot give.
func Rlimits(ulimits map[string]api.Ulimit) (limits []Rlimit, err error) {
	for resource, name := range api.UlimitNames() {
		wanted, given := ulimits[name]
		if !given {
			continue
		}
		var own unix.Rlimit
		if err := unix.Getrlimit(resource, &own); err != nil {
			return nil, fmt.Errorf("read the limit %s: %w", name, err)
		}
		limit := Rlimit{name, resource, uint64(wanted.Soft), uint64(wanted.Hard)} // -1 is the kernel's infinity
		if resource == unix.RLIMIT_NOFILE && wanted.Hard == api.Unlimited {
			// Linux has no infinity for this one, and some servers size their tables by it, so it is generous and yet finite.
			limit.Hard = max(min(own.Max, 1<<20), uint64(max(wanted.Soft, 0)))
			limit.Soft = min(limit.Soft, limit.Hard)
		}
		if mayRaise, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0); limit.Hard > own.Max && mayRaise != 1 {
			return nil, fmt.Errorf("this node cannot raise the ulimit %s above %d; ask for less", name, own.Max)
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

// SearchDomains returns those of a machine that configures its own resolver.
func (s Spec) SearchDomains() []string {
	return slices.DeleteFunc(append([]string{s.Domain}, s.DNSSearch...), func(domain string) bool { return domain == "." })
}

// RunsBareShell reports whether the template names no program, and its image either none or just sh.
func (s Spec) RunsBareShell() bool {
	args := s.Args()
	return len(s.Command)+len(s.Entrypoint) == 0 && (len(args) == 0 || len(args) == 1 && (args[0] == "sh" || args[0] == "/bin/sh"))
}
