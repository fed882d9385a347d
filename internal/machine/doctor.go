//go:build linux

package machine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/device"
	"github.com/hostler/hostler/internal/driver/container"
	"github.com/hostler/hostler/internal/driver/vm"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/network"
)

// Doctor checks that this machine can be a node. It tries things in scratch places, and leaves nothing behind.
func Doctor(config Config) []api.Check {
	dir := nearestExisting(config.DataDir)
	checks := []api.Check{checkKernel(), checkRuntime(config.Runtime), checkCgroups(), checkSpace(dir), checkDevices(config.CDIDirs), checkVMs(config)}
	if os.Geteuid() != 0 {
		return append(checks, finding("root", api.CheckWarning, "overlayfs, confinement and the network were not tried, because that needs root, as `hostler up` does"))
	}
	return append(checks,
		verdict("overlayfs", "mounts in "+dir, container.CheckOverlay(dir)), checkConfinement(dir),
		verdict("network", "namespaces, bridges, veth, VXLAN, nftables with NAT, and br_netfilter", network.CheckKernel()))
}

func finding(name string, status api.CheckStatus, detail string) api.Check {
	return api.Check{Name: name, Status: status, Detail: detail}
}

func verdict(name, detail string, err error) api.Check {
	if err != nil {
		return finding(name, api.CheckFailed, err.Error())
	}
	return finding(name, api.CheckPassed, detail)
}

func nearestExisting(path string) string {
	for path, _ = filepath.Abs(path); ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && info.IsDir() || path == "/" {
			return path
		}
	}
}

func checkKernel() api.Check {
	var name unix.Utsname
	_ = unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	// openat2 is the newest call that we need.
	if _, _ = fmt.Sscanf(release, "%d.%d", &major, &minor); major*1000+minor < 5006 {
		return finding("kernel", api.CheckFailed, "Linux "+release+" is too old; upgrade to 5.6 or later")
	}
	return finding("kernel", api.CheckPassed, "Linux "+release)
}

func checkRuntime(runtime string) api.Check {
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

func checkCgroups() api.Check {
	version := "v1"
	if cgroup.Unified() {
		version = "v2"
	}
	switch {
	case !cgroup.Has("cpu"):
		return finding("cgroups", api.CheckFailed, "there is no cpu controller under /sys/fs/cgroup; mount the cgroup filesystem")
	case !cgroup.Has("memory"):
		return finding("cgroups", api.CheckWarning, version+" without the memory controller, so `memory` cannot be enforced; boot with cgroup_enable=memory")
	}
	return finding("cgroups", api.CheckPassed, version+" with cpu and memory")
}

// checkConfinement only warns, because the node still serves the tenants that are not confined.
func checkConfinement(dir string) api.Check {
	err := cgroup.ErrNoPIDs
	if cgroup.Has("pids") {
		err = container.CheckConfinement(dir)
	}
	if err != nil {
		return finding("confinement", api.CheckWarning, "confined containers cannot start here: "+err.Error())
	}
	return finding("confinement", api.CheckPassed, "user namespaces, idmapped mounts and a limit on processes")
}

func checkSpace(dir string) api.Check {
	disk, err := image.DiskOf(dir)
	detail := fmt.Sprintf("%s of %s free in %s", disk.Free.Rounded(), disk.Total.Rounded(), dir)
	switch {
	case err != nil:
		return verdict("disk", "", err)
	case disk.Free < disk.Floor():
		return finding("disk", api.CheckFailed, "the disk is full: "+detail+"; free some space")
	case disk.Low():
		return finding("disk", api.CheckWarning, detail+"; unused layers are being removed to make room")
	}
	return finding("disk", api.CheckPassed, detail)
}

// checkDevices only warns, because a node does without the devices that it cannot use.
func checkDevices(dirs []string) api.Check {
	devices, faults := device.Read(dirs).Survey()
	detail := fmt.Sprintf("%d in the CDI specs of %s", len(devices), strings.Join(dirs, ", "))
	if len(faults) > 0 {
		return finding("devices", api.CheckWarning, detail+"; repair or remove "+strings.Join(faults, "; and "))
	}
	return finding("devices", api.CheckPassed, detail)
}

// checkVMs only warns, because a node that cannot run them is given none.
func checkVMs(config Config) api.Check {
	d := &vm.Driver{Cache: agent.GuestsDir(config.DataDir), Kernel: config.GuestKernel, Emulate: config.Emulate}
	kernel := "; a kernel for containers' images is fetched by apt when the first one starts"
	if path := d.FindKernel(); path != "" {
		kernel = "; containers' images run under " + path
	} else if config.GuestKernel != "" {
		return finding("vms", api.CheckWarning, config.GuestKernel+" has no usable kernel in boot/ and lib/modules/")
	}
	switch support := d.Support(); {
	case support.Lack != "":
		return finding("vms", api.CheckWarning, "none can run here: "+support.Lack)
	case !support.KVM:
		return finding("vms", api.CheckWarning, "they are emulated, which is slow, because "+support.Slow+kernel)
	}
	return finding("vms", api.CheckPassed, "KVM works"+kernel)
}
