//go:build linux

package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/linger"
)

// ModulesDir holds, in the first filesystem, the kernel modules that init loads in the order of their names.
const ModulesDir = "modules"

// ShareModulesDir holds those that only a VM with shares needs.
const ShareModulesDir = "share-modules"

// newRoot is where init puts the image together.
const newRoot = "/image"

// Init is the first process of a VM that runs a container's image. It never returns.
func Init() {
	debug.SetGCPercent(50)
	outcome := Outcome{Code: 1}
	a := newAgent(true)
	err := boot(a)
	if err == nil {
		go a.serve()
		outcome = a.runProgram()
	} else {
		fmt.Fprintln(os.Stderr, "hostler: the VM cannot start:", err)
	}
	_ = unix.Kill(-1, unix.SIGKILL)
	linger.ForDelivery(context.Background())
	unix.Sync()
	_ = unix.Mount("", "/upper", "", unix.MS_REMOUNT|unix.MS_RDONLY, "") // or else the next start reads the journal
	writeOutcome(outcome)
	_ = os.WriteFile("/proc/sys/kernel/printk", []byte("0"), 0) // its farewell would end every log
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	select {}
}

func boot(a *agent) (err error) {
	if err := errors.Join(mount("devtmpfs", "/dev", "devtmpfs", 0, ""), mount("proc", "/proc", "proc", 0, ""), mount("sysfs", "/sys", "sysfs", 0, ""), loadModules(ModulesDir)); err != nil {
		return err
	}
	if a.plan, err = readPlan(); err != nil {
		return err
	}
	if err := errors.Join(reseed(a.plan.Identity.Seed), mountRoot(), fillDev(), mountShares(a.plan.Shares)); err != nil {
		return err
	}
	// As in a container, any user may ping and bind low ports, and only the loopback link has IPv6.
	for _, setting := range [][2]string{
		{"ipv4/ip_unprivileged_port_start", "0"}, {"ipv4/ping_group_range", "0 2147483647"}, {"ipv6/conf/all/disable_ipv6", "1"}, {"ipv6/conf/lo/disable_ipv6", "0"},
	} {
		_ = os.WriteFile("/proc/sys/net/"+setting[0], []byte(setting[1]), 0)
	}
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 20, Max: 1 << 20})
	return errors.Join(a.plan.mountTmpfs(), a.mountFiles(), a.mountCredentials(), unix.Sethostname([]byte(a.plan.Identity.Hostname)), configureLinks(a.plan.Identity.Ports, nil), a.plan.setSysctls())
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if flags&unix.MS_BIND == 0 {
		_ = os.MkdirAll(target, 0o755) // mounting says what is wrong with it
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func loadModules(dir string) error {
	entries, _ := os.ReadDir("/" + dir)
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join("/", dir, entry.Name()))
		if err == nil {
			err = unix.InitModule(content, "")
		}
		// One that needs a feature which this processor lacks has a slower twin.
		if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load the kernel module %s: %w", entry.Name(), err)
		}
	}
	return os.RemoveAll("/" + dir)
}

// mountRoot lays the VM's own disk over the image's layers, so that it can keep the one when the others change.
func mountRoot() error {
	upper := awaitDrive(RootDrive)
	if err := errors.Join(mount(awaitDrive(LayersDrive), "/lower", "ext4", unix.MS_RDONLY, ""), mount(upper, "/upper", "ext4", 0, "noinit_itable")); err != nil {
		return err
	}
	grow(upper, "/upper")
	if err := errors.Join(os.MkdirAll("/upper/files", 0o755), os.MkdirAll("/upper/work", 0o755)); err != nil {
		return err
	}
	return mount("overlay", newRoot, "overlay", 0, "lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work,index=off,metacopy=off,xino=off")
}

// grow makes a mounted ext4 as large as its drive. If that fails it is still usable.
func grow(device, dir string) {
	const resize = 0x40086610 // EXT4_IOC_RESIZE_FS
	drive, err := os.Open(device)
	if err != nil {
		return
	}
	defer drive.Close()
	var stat unix.Statfs_t
	size, _ := drive.Seek(0, io.SeekEnd)
	if mounted, err := os.Open(dir); err == nil && unix.Statfs(dir, &stat) == nil {
		defer mounted.Close()
		// The filesystem's own tables take a part that it does not count.
		if blocks := uint64(size / stat.Bsize); stat.Blocks < blocks-blocks/25 {
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, mounted.Fd(), resize, uintptr(unsafe.Pointer(&blocks)))
		}
	}
}

func fillDev() error {
	for name, target := range map[string]string{"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		_ = os.Symlink(target, "/dev/"+name)
	}
	_ = os.MkdirAll("/dev/disk/by-id", 0o755)
	for serial, path := range devices(driveSerials) {
		_ = os.Symlink(path, "/dev/disk/by-id/virtio-"+serial)
	}
	const tame = unix.MS_NOSUID | unix.MS_NODEV
	_ = mount("mqueue", "/dev/mqueue", "mqueue", tame, "") // not every kernel has these two
	_ = mount("cgroup2", "/sys/fs/cgroup", "cgroup2", tame, "")
	err := errors.Join(mount("devpts", "/dev/pts", "devpts", 0, "ptmxmode=0666,mode=0620,gid=5"), mount("shm", "/dev/shm", "tmpfs", tame, "mode=1777"))
	for _, dir := range []string{"/dev", "/sys"} {
		err = errors.Join(err, os.MkdirAll(newRoot+dir, 0o755), mount(dir, newRoot+dir, "", unix.MS_BIND|unix.MS_REC, ""))
	}
	return err
}
