//go:build linux

package machine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/driver/container"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/network"
)

// Doctor checks that this machine can be a node. It tries things in scratch places, and leaves nothing behind.
func Doctor(config Config) []Check {
	dir := nearestExisting(config.DataDir)
	checks := []Check{checkKernel(), checkRuntime(config.Runtime), checkCgroups(), checkSpace(dir)}
	if os.Geteuid() != 0 {
		return append(checks, Check{"root", Warning, "overlayfs and the network were not tried, because that needs root, as `hostler up` does"})
	}
	return append(checks,
		verdict("overlayfs", "mounts in "+dir, container.CheckOverlay(dir)),
		verdict("network", "namespaces, bridges, veth, nftables with NAT, and br_netfilter", network.CheckKernel()))
}

func verdict(name, detail string, err error) Check {
	if err != nil {
		return Check{name, Failed, err.Error()}
	}
	return Check{name, Passed, detail}
}

func nearestExisting(path string) string {
	for path, _ = filepath.Abs(path); ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && info.IsDir() || path == "/" {
			return path
		}
	}
}

func checkKernel() Check {
	var name unix.Utsname
	_ = unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	// openat2 is the newest call that we need.
	if _, _ = fmt.Sscanf(release, "%d.%d", &major, &minor); major*1000+minor < 5006 {
		return Check{"kernel", Failed, "Linux " + release + " is too old; upgrade to 5.6 or later"}
	}
	return Check{"kernel", Passed, "Linux " + release}
}

func checkRuntime(runtime string) Check {
	path, err := container.Driver{Runtime: runtime}.FindRuntime()
	if err != nil {
		return verdict("runtime", "", err)
	}
	output, err := exec.Command(path, "--version").Output()
	if err != nil {
		err = fmt.Errorf("%s does not run: %w; install it again", path, err)
	}
	version, _, _ := strings.Cut(string(output), "\n")
	return verdict("runtime", version+" at "+path, err)
}

func checkCgroups() Check {
	version := "v1"
	if cgroup.Unified() {
		version = "v2"
	}
	switch {
	case !cgroup.Has("cpu"):
		return Check{"cgroups", Failed, "there is no cpu controller under /sys/fs/cgroup; mount the cgroup filesystem"}
	case !cgroup.Has("memory"):
		return Check{"cgroups", Warning, version + " without the memory controller, so `memory` cannot be enforced; boot with cgroup_enable=memory"}
	}
	return Check{"cgroups", Passed, version + " with cpu and memory"}
}

func checkSpace(dir string) Check {
	disk, err := image.DiskOf(dir)
	detail := fmt.Sprintf("%s of %s free in %s", disk.Free.Rounded(), disk.Total.Rounded(), dir)
	switch {
	case err != nil:
		return verdict("disk", "", err)
	case disk.Free < disk.Floor():
		return Check{"disk", Failed, "the disk is full: " + detail + "; free some space"}
	case disk.Low():
		return Check{"disk", Warning, detail + "; unused layers are being removed to make room"}
	}
	return Check{"disk", Passed, detail}
}
