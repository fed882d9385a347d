//go:build linux

// Package enter turns a new process in a VM into the program of a container's image.
//
// It acts while packages are initialised, and imports next to nothing so that its turn comes early.
// Under emulation, the rest of the binary would take a second to get ready.
package enter

import (
	"os"
	"strconv"
	"syscall"
)

const subcommand = "internal-guest-enter"

// A Program is what to run, and where. IDs holds its user, its group and its further groups.
type Program struct {
	Root, Path, Workdir string
	IDs                 []int
	Env, Args           []string
}

// Arguments returns those with which this binary becomes the program. It must be the first of new namespaces for processes
// and mounts. Its descriptor 3 is closed when it has become the program, or has failed to.
func (p Program) Arguments() []string {
	args := []string{"hostler", subcommand, p.Root, p.Path, p.Workdir}
	for _, id := range p.IDs {
		args = append(args, strconv.Itoa(id))
	}
	return append(append(append(append(args, ""), p.Env...), ""), p.Args...)
}

func init() {
	if len(os.Args) < 5 || os.Args[1] != subcommand || os.Getpid() != 1 {
		return
	}
	p, rest := Program{Root: os.Args[2], Path: os.Args[3], Workdir: os.Args[4]}, os.Args[5:]
	for ; rest[0] != ""; rest = rest[1:] {
		id, _ := strconv.Atoi(rest[0])
		p.IDs = append(p.IDs, id)
	}
	for rest = rest[1:]; rest[0] != ""; rest = rest[1:] {
		p.Env = append(p.Env, rest[0])
	}
	p.Args = rest[1:]
	_, _ = os.Stderr.WriteString("hostler: cannot run " + p.Path + ": " + p.become().Error() + "\n")
	os.Exit(126)
}

func (p Program) become() (err error) {
	syscall.CloseOnExec(3)
	_ = os.Mkdir(p.Root+"/proc", 0o555)
	for fd := range 3 {
		_ = syscall.Fchown(fd, p.IDs[0], -1) // so that it can open /dev/stdout
	}
	for _, step := range []func() error{
		func() error {
			return syscall.Mount("proc", p.Root+"/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, "")
		},
		// A mere chroot would keep the program from making namespaces of its own.
		func() error { return os.Chdir(p.Root) },
		func() error { return syscall.Mount(".", "/", "", syscall.MS_MOVE, "") },
		func() error { return syscall.Chroot(".") },
		func() error { return os.Chdir(p.Workdir) },
		func() error { return syscall.Setgroups(p.IDs[1:]) },
		func() error { return syscall.Setgid(p.IDs[1]) },
		func() error { return syscall.Setuid(p.IDs[0]) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return syscall.Exec(p.Path, p.Args, p.Env)
}
