//go:build linux

// Package isolated runs a test binary in network and mount namespaces of its own,
// so that no test can send a packet beyond them or leave a mount behind.
package isolated

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
)

const insideVariable = "HOSTLER_TEST_ISOLATED"

// Main is the body of a TestMain. It starts the binary again in the new namespaces, and there calls run.
func Main(run func() int) {
	if os.Getenv(insideVariable) != "" {
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
			fail(err)
		}
		os.Exit(run())
	}
	if os.Geteuid() != 0 {
		fail(fmt.Errorf("%w; run `make test`, which uses sudo", os.ErrPermission))
	}
	runtime.LockOSThread() // the child's life is tied to this thread
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Stdin, again.Stdout, again.Stderr = os.Stdin, os.Stdout, os.Stderr
	again.Env = append(os.Environ(), insideVariable+"=1")
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := again.Run(); again.ProcessState == nil {
		fail(err)
	}
	os.Exit(again.ProcessState.ExitCode())
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "cannot give the tests namespaces of their own:", err)
	os.Exit(1)
}
