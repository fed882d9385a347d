//go:build linux

// Package firstprocess is the first process of an instance with "init": it runs the program, passes signals on to it, and reaps orphans.
//
// It acts while packages are initialised, and imports next to nothing so that its turn comes
// before the rest of the binary has taken any of the instance's memory.
package firstprocess

import (
	"os"
	"syscall"
	"unsafe"
)

// Subcommand is the hidden first argument that makes the binary the first process. The program's own arguments follow.
const Subcommand = "internal-init"

// These are the runtime's side of os/signal. Importing that would put this package after nearly all others.
//
//go:linkname enableSignal os/signal.signal_enable
func enableSignal(number uint32)

//go:linkname nextSignal os/signal.signal_recv
func nextSignal() uint32

func init() {
	if len(os.Args) > 2 && os.Args[1] == Subcommand && os.Getpid() == 1 {
		run(find(os.Args[2]), os.Args[2:])
	}
}

// find returns the path of a program, as a shell would.
func find(name string) string {
	for _, letter := range name {
		if letter == '/' {
			return name
		}
	}
	dirs, start := os.Getenv("PATH")+":", 0
	for end, letter := range dirs {
		if letter != ':' {
			continue
		}
		path := dirs[start:end] + "/" + name
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path
		}
		start = end + 1
	}
	return name
}

// run starts the program, and exits with its status.
func run(path string, args []string) {
	for signal := syscall.SIGHUP; signal <= 64; signal++ {
		// The runtime sends itself the first. The others are the terminal's, for this process alone.
		if signal != syscall.SIGURG && signal != syscall.SIGTTIN && signal != syscall.SIGTTOU {
			enableSignal(uint32(signal))
		}
	}
	// In a group of its own, the program gets a terminal's signals once, and not from us too.
	child, err := syscall.ForkExec(path, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: hasTerminal()}})
	if err != nil {
		_, _ = os.Stderr.WriteString("hostler: cannot run " + path + ": " + err.Error() + "\n")
		os.Exit(126)
	}
	for {
		if signal := syscall.Signal(nextSignal()); signal == syscall.SIGCHLD {
			reap(child)
		} else {
			_ = syscall.Kill(child, signal) // if it has exited, the next signal says so
		}
	}
}

func hasTerminal() bool {
	var group int32
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, 0, syscall.TIOCGPGRP, uintptr(unsafe.Pointer(&group)))
	return errno == 0
}

// reap collects every process that has exited, and exits too if the program is among them.
func reap(program int) {
	for {
		var status syscall.WaitStatus
		switch pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case pid <= 0:
			return
		case pid == program && status.Signaled():
			os.Exit(128 + int(status.Signal()))
		case pid == program:
			os.Exit(status.ExitStatus())
		}
	}
}
