//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/wake"
)

const (
	qemu          = "qemu-system-x86_64"
	installAdvice = "apt-get install qemu-system-x86 qemu-utils e2fsprogs"
	kvmDevice     = "/dev/kvm"
)

// Support says what a node can do for VMs.
type Support struct {
	// Lack says why it can run none, or is "".
	Lack string
	// KVM says that the hardware runs them, and Slow why it does not.
	KVM  bool
	Slow string
}

func (s Support) lack(accelerated bool) error {
	switch {
	case s.Lack != "":
		return errors.New(s.Lack)
	case accelerated && !s.KVM:
		return errors.New("it needs acceleration, and " + s.Slow)
	}
	return nil
}

// Support looks for QEMU, and tries KVM the first time that it is found.
func (d *Driver) Support() Support {
	if runtime.GOARCH != "amd64" {
		return Support{Lack: "VMs need an amd64 node"}
	}
	for _, program := range []string{qemu, "qemu-img", "mkfs.ext4"} {
		if _, err := exec.LookPath(program); err != nil {
			return Support{Lack: fmt.Sprintf("%s is not installed on the node; on Debian, run `%s`", program, installAdvice)}
		}
	}
	d.probing.Lock()
	defer d.probing.Unlock()
	if d.probed == nil {
		err := errors.New("the node was started with --emulate")
		if _, absent := os.Stat(kvmDevice); !d.Emulate && absent != nil {
			err = errors.New("the node has no " + kvmDevice + "; turn virtualisation on in its firmware, or nested virtualisation on its host")
		} else if !d.Emulate {
			err = probe("kvm", 20_000_000)
		}
		if d.probed = (&Support{KVM: err == nil}); err != nil {
			d.probed.Slow = err.Error()
		}
	}
	return *d.probed
}

// credential returns what QEMU runs as: a user, who is in the group that may use KVM.
func credential(user int) *syscall.Credential {
	c := &syscall.Credential{Uid: uint32(user), Gid: uint32(user)}
	if device := new(unix.Stat_t); unix.Stat(kvmDevice, device) == nil && device.Gid != 0 {
		c.Groups = []uint32{device.Gid}
	}
	return c
}

// probe has a guest count down. On some hosts KVM opens, and yet runs guests a hundred times slower than emulation would.
// What is limited is processor time, so that a busy node is not taken for such a one.
func probe(accelerator string, count uint32) error {
	dir, err := os.MkdirTemp("", "hostler-probe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	const size, answer = 64 << 10, 42
	rom := make([]byte, size)
	// At the reset vector: mov ecx, count; dec ecx; jnz back; mov al, answer; out 0xf4, al; hlt.
	copy(rom[size-16:], []byte{0x66, 0xb9, byte(count), byte(count >> 8), byte(count >> 16), byte(count >> 24), 0x66, 0x49, 0x75, 0xfc, 0xb0, answer, 0xe6, 0xf4, 0xf4})
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "rom"), rom, 0o444), os.Chmod(filepath.Join(dir, "rom"), 0o444), os.Chmod(dir, 0o711)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	var said strings.Builder
	command := exec.CommandContext(ctx, qemu, slices.Concat(sandbox, []string{"-accel", accelerator, "-M", "microvm", "-m", "16", "-bios", "rom", "-device", "isa-debug-exit,iobase=0xf4"})...)
	if command.Dir, command.Stderr = dir, &said; os.Geteuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: credential(homeOf(driver.Instance{}).user)}
	}
	if err := command.Start(); err != nil {
		return err
	}
	go func() {
		// The kernel's own limit would need privileges over another user's process.
		for wake.Sleep(ctx, 50*time.Millisecond) {
			if processorTime(command.Process.Pid) > time.Second {
				cancel()
			}
		}
	}()
	_ = command.Wait()
	switch {
	case command.ProcessState.ExitCode() == answer<<1|1:
		return nil
	case ctx.Err() != nil:
		return errors.New("the node's KVM opens, but runs guests too slowly to use, as some nested ones do")
	}
	return fmt.Errorf("the node's KVM does not work for an unprivileged user of its group: %.200s", strings.Join(strings.Fields(said.String()), " "))
}

func processorTime(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used) // the kernel's name for a process's clock
	return time.Duration(used.Nano())
}
