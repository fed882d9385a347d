//go:build linux

package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/driver"
)

// Subcommand is the hidden first argument that makes the binary a process's launcher.
const Subcommand = "internal-enter"

// Files in a command's directory.
const (
	planFile    = "plan.json"
	failureFile = "failure"
)

// A plan is all that the launcher needs.
type plan struct {
	Args    []string      `json:"args"`
	Env     []string      `json:"env"`
	Workdir string        `json:"workdir"`
	User    driver.User   `json:"user"`
	Mode    driver.Mode   `json:"mode"`
	Network string        `json:"network"`
	Cgroup  cgroup.Group  `json:"cgroup"`
	Binds   []driver.Bind `json:"binds"`

	Groups      []string        `json:"groups,omitempty"`
	Hostname    string          `json:"hostname,omitempty"`
	HostNetwork bool            `json:"host_network,omitempty"`
	Limits      []driver.Rlimit `json:"limits,omitempty"`
}

// Enter is the launcher: it carries out the plan in a command's directory. It
// returns an exit status, unless it has become the program.
func Enter(dir string) int {
	// Opened first, because the instance's user could not.
	failure, err := os.Create(filepath.Join(dir, failureFile))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	p, err := atomicfile.Load[plan](filepath.Join(dir, planFile))
	if err == nil {
		err = p.enter(driver.Command{Dir: dir}.PIDFile())
	}
	if err == nil {
		return 0
	}
	_, _ = failure.WriteString(err.Error())
	if program, ok := errors.AsType[*driver.ProgramError](err); ok {
		return program.Code
	}
	return 1
}

func (p plan) enter(pidFile string) error {
	runtime.LockOSThread() // namespaces belong to the thread that execs or forks
	if err := p.confine(); err != nil {
		return err
	}
	if err := p.mount(); err != nil {
		return err
	}
	if err := os.Chdir(p.Workdir); err != nil {
		return fmt.Errorf("enter the workdir: %w", err)
	}
	program, err := hostRoot.Program(p.Args[0], p.Workdir, p.Env)
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // it would inherit the supervisor's protection
	if err := p.Cgroup.Join(os.Getpid()); err != nil {
		return err
	}
	if p.Mode != driver.Detached {
		if err := writePID(pidFile, os.Getpid()); err != nil {
			return err
		}
		return p.become(program)
	}
	credential := &syscall.Credential{Uid: p.User.UID, Gid: p.User.GID, Groups: p.User.Groups}
	pid, err := syscall.ForkExec(program, p.Args, &syscall.ProcAttr{
		Env: p.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true, Credential: credential},
	})
	if err != nil {
		return cannotRun(program, err)
	}
	return writePID(pidFile, pid)
}

func writePID(path string, pid int) error {
	return os.WriteFile(path, []byte(strconv.Itoa(pid)), 0o600)
}

func (p plan) become(program string) error {
	var groups []int
	for _, group := range p.User.Groups {
		groups = append(groups, int(group))
	}
	if p.Mode == driver.Terminal {
		_ = unix.Fchown(0, int(p.User.UID), -1) // as login does, so that the user can reopen it
	}
	if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(p.User.GID)), syscall.Setuid(int(p.User.UID))); err != nil {
		return fmt.Errorf("become the user %d: %w", p.User.UID, err)
	}
	return cannotRun(program, syscall.Exec(program, p.Args, p.Env))
}

func cannotRun(program string, err error) error {
	message := fmt.Sprintf("cannot run %s: %v", program, err)
	if errors.Is(err, fs.ErrNotExist) {
		message += "; the interpreter that it names is missing"
	}
	return &driver.ProgramError{Code: 126, Message: message}
}

// resolverDirs hold the sockets through which the C library would ask the
// host's name services, and so miss the cluster's names and its rules.
var resolverDirs = []string{"/run/systemd/resolve", "/run/nscd"}

// mount gives the thread a mount namespace that follows the host's, with the instance's files on top.
func (p plan) mount() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("create a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("keep mounts from the host: %w", err)
	}
	// Usually a link into the first of resolverDirs, so it is followed before that is hidden.
	resolvConf, _ := filepath.EvalSymlinks("/etc/resolv.conf")
	for _, dir := range resolverDirs {
		if unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755") == nil && strings.HasPrefix(resolvConf, dir+"/") {
			_ = os.WriteFile(resolvConf, nil, 0o644)
		}
	}
	for _, bind := range p.Binds {
		if err := mountBind(bind); err != nil {
			return fmt.Errorf("put the file %s in place: %w", bind.Target, err)
		}
	}
	return nil
}
