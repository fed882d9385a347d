//go:build linux

package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/hostler/hostler/internal/firstprocess"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/guest/enter"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/session"
)

// An invocation is a command with nothing left to look up.
type invocation struct {
	Path    string
	Args    []string
	Env     []string
	Workdir string
	User    driver.User
}

func (a *agent) resolve(root driver.Root, start api.SessionStart) (i invocation, err error) {
	a.mu.Lock()
	plan := a.plan
	a.mu.Unlock()
	if len(start.Command) == 0 {
		return i, errors.New("no command was given")
	}
	if i.User, err = root.User(cmp.Or(start.User, plan.User), plan.Groups...); err != nil {
		return i, err
	}
	base := []string{driver.DefaultPath, "HOME=" + i.User.Home, "HOSTNAME=" + plan.Identity.Hostname}
	i.Args, i.Workdir = start.Command, cmp.Or(start.Workdir, plan.Workdir)
	i.Env = driver.Environment(start.Env, base, driver.TerminalEnvironment(driver.ModeOf(start)), plan.Env, plan.Identity.Env)
	if !root.IsDir(i.Workdir) {
		return i, &driver.ProgramError{Code: 126, Message: "there is no directory " + i.Workdir + " to work in"}
	}
	i.Path, err = root.Program(i.Args[0], i.Workdir, i.Env)
	return i, err
}

func (i invocation) command() *exec.Cmd {
	credential := &syscall.Credential{Uid: i.User.UID, Gid: i.User.GID, Groups: append([]uint32{i.User.GID}, i.User.Groups...)}
	return &exec.Cmd{Path: i.Path, Args: i.Args, Env: i.Env, Dir: i.Workdir, SysProcAttr: &syscall.SysProcAttr{Credential: credential}}
}

// root waits until there is a place to run commands in. For a container's image that is the namespaces of a process, which it returns.
func (a *agent) root(ctx context.Context) (driver.Root, int, error) {
	if !a.contained {
		return "/", 0, nil
	}
	var pid int
	err := a.changed.Until(ctx, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.main != nil {
			pid = a.main.PID()
		}
		return pid != 0
	})
	return driver.RootOf(pid), pid, err
}

// beside returns a command that runs beside the program.
func (a *agent) beside(ctx context.Context, start api.SessionStart) (session.Program, error) {
	root, pid, err := a.root(ctx)
	if err != nil {
		return session.Program{}, err
	}
	i, err := a.resolve(root, start)
	program := session.Program{Cmd: i.command()}
	if pid != 0 {
		program.Launch = func() error {
			return namespace.OnThread(func() error {
				if err := join(pid); err != nil {
					return err
				}
				return program.Start()
			})
		}
	}
	return program, err
}

// join moves the calling thread, which must be locked, to a process's files, and its children among that one's processes.
func join(pid int) error {
	err := unix.Unshare(unix.CLONE_FS)
	for _, kind := range []string{"pid", "mnt"} {
		file, openErr := os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		if err = cmp.Or(err, openErr); err != nil {
			return fmt.Errorf("join the program: %w", err)
		}
		err = unix.Setns(int(file.Fd()), 0)
		_ = file.Close()
	}
	return err
}

// mainProgram returns the plan's program. In a container's image it is the first of its processes, as it expects.
func (a *agent) mainProgram(terminal *api.WindowSize) (session.Program, error) {
	start := api.SessionStart{Command: a.plan.Args, Terminal: terminal}
	if !a.contained {
		return a.beside(context.Background(), start)
	}
	_ = namespace.InRoot(newRoot, func() error { return os.MkdirAll(a.plan.Workdir, 0o755) }) // resolve says if it is missing
	i, err := a.resolve(newRoot, start)
	if err != nil {
		return session.Program{}, err
	}
	first := enter.Program{Root: newRoot, Path: i.Path, Workdir: i.Workdir, Env: i.Env, Args: i.Args, IDs: []int{int(i.User.UID), int(i.User.GID)}}
	if a.plan.Init { // the link leads to this binary from inside the image too
		first.Path, first.Args = "/proc/self/exe", append([]string{"init", firstprocess.Subcommand}, i.Args...)
	}
	for _, group := range i.User.Groups {
		first.IDs = append(first.IDs, int(group))
	}
	command := &exec.Cmd{Path: "/init", Args: first.Arguments(), SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}}
	return session.Program{Cmd: command, Launch: func() error {
		// The pipe ends when the helper has become the program, or has failed to.
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		defer ours.Close()
		command.ExtraFiles = []*os.File{theirs}
		err = command.Start()
		_ = theirs.Close()
		_, _ = ours.Read(make([]byte, 1))
		return err
	}}, nil
}

// runProgram runs the plan's program to its end: for a client that attaches, or else with its output on the serial ports.
func (a *agent) runProgram() Outcome {
	var end api.SessionEnd
	if a.plan.Attached {
		end = a.runFor(<-a.clients)
	} else {
		end = a.runDetached()
	}
	return Outcome{Code: end.Code, OutOfMemory: end.Code == 128+int(unix.SIGKILL) && oomKills() > 0}
}

func (a *agent) runFor(client *session.Session) (end api.SessionEnd) {
	if program, err := a.mainProgram(client.Start.Terminal); err != nil {
		end = session.FailedEnd(err)
	} else if end = client.Run(context.Background(), program, a.started); end.Code == 128+int(unix.SIGKILL) && oomKills() > 0 {
		end.Error = api.Exit{OutOfMemory: true}.String()
	}
	client.End(end)
	return end
}

func (a *agent) runDetached() api.SessionEnd {
	stdout, outErr := openPort(StdoutPort)
	stderr, errErr := openPort(StderrPort)
	program, err := a.mainProgram(nil)
	var child *session.Child
	if err = errors.Join(outErr, errErr, err); err == nil {
		child, err = session.StartChild(program, nil, stdout, stderr)
	}
	if err != nil {
		fmt.Fprintln(stderr, "hostler:", err)
		return session.FailedEnd(err)
	}
	if a.started(child); !a.plan.OpenInput {
		child.CloseInput()
	}
	return child.Wait(context.Background())
}

func (a *agent) started(child *session.Child) {
	a.mu.Lock()
	a.main = child
	a.mu.Unlock()
	a.changed.Notify()
}

func oomKills() int {
	content, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(content), "\noom_kill ")
	digits, _, _ := strings.Cut(rest, "\n")
	count, _ := strconv.Atoi(digits)
	return count
}
