//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/excerpt"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/supervisor"
)

// LaunchSubcommand is the hidden first argument that makes the binary QEMU's launcher.
const LaunchSubcommand = "internal-launch-vm"

// Files in a command's directory.
const orderFile, failureFile = "order.json", "failure"

func failureIn(dir string) string {
	message, _ := os.ReadFile(filepath.Join(dir, failureFile))
	return string(message)
}

func noteFailure(dir, message string) {
	_ = os.WriteFile(filepath.Join(dir, failureFile), fmt.Appendf(nil, "%.1000s", message), 0o600) // the exit status is told all the same
}

// A launch is what the launcher needs besides the hardware.
type launch struct {
	Instance   driver.Instance `json:"instance"`
	Supervisor string          `json:"supervisor"`
	Mode       driver.Mode     `json:"mode"`
	// Restore has it go on from its state file, and Incoming wait for a migration.
	Restore  bool `json:"restore,omitempty"`
	Incoming bool `json:"incoming,omitempty"`
	// console is that of a VM which has no log.
	console *excerpt.Excerpt
}

var errExited = errors.New("QEMU has exited")

// Launch starts QEMU as the order in a command's directory says. Unless that is detached, it then stands in for the VM's program.
func Launch(dir string) int {
	l, err := atomicfile.Load[launch](filepath.Join(dir, orderFile))
	var pid int
	if l.console = excerpt.Tail(600); err == nil {
		pid, err = l.start()
	}
	if err == nil && l.Mode != driver.Detached {
		s := standIn{Supervisor: l.Supervisor, Dir: homeOf(l.Instance).dir, Route: "/attach", Mode: l.Mode}
		if l.Mode == driver.Terminal {
			s.Start.Terminal = &api.WindowSize{}
		}
		defer func() { _ = unix.Kill(pid, unix.SIGKILL) }()
		status := s.run(dir)
		if failure := failureIn(dir); failure == (silentError{}).Error() {
			noteFailure(dir, failure+"; its console ends with: "+l.console.Line())
		}
		return status
	}
	if err == nil {
		err = os.WriteFile(driver.Command{Dir: dir}.PIDFile(), []byte(strconv.Itoa(pid)), 0o600)
	}
	if err != nil {
		if noteFailure(dir, err.Error()); pid != 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		return 1
	}
	return 0
}

func (l launch) start() (int, error) {
	h := homeOf(l.Instance)
	hw, err := h.load()
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread() // a namespace belongs to the thread that forks
	// Its user could not enter the directory, for it may not pass those above.
	if err := errors.Join(os.Chdir(h.dir), namespace.EnterNet(l.Instance.Network), unix.Unshare(unix.CLONE_NEWIPC), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return 0, err
	}
	sockets := []string{controlSocket, taskSocket, consoleSocket, eventSocket}
	if hw.Agent {
		sockets = append(sockets, supervisor.GuestSocket)
	}
	command := exec.Command(qemu, hw.arguments(sockets)...)
	if l.Restore || l.Incoming {
		command.Args = append(command.Args, "-S", "-incoming", "defer")
	}
	command.Env, command.SysProcAttr = []string{}, &syscall.SysProcAttr{Setsid: true, Credential: credential(h.user)}
	if command.ExtraFiles, err = openInherited(h, hw, sockets); err != nil {
		return 0, err
	}
	if command.Stdout, command.Stderr, err = l.outputs(); err != nil {
		return 0, err
	}
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // it would inherit the supervisor's protection
	if err := l.Instance.Cgroup.Join(os.Getpid()); err != nil {
		return 0, err
	}
	for _, s := range hw.Shares {
		conn, err := s.serve(h, command.Stderr)
		if err != nil {
			return 0, err
		}
		command.ExtraFiles = append(command.ExtraFiles, conn)
	}
	for _, d := range hw.remotes() {
		conn, err := d.Remote.dial()
		if err != nil {
			return 0, err
		}
		command.ExtraFiles = append(command.ExtraFiles, conn)
	}
	if err := command.Start(); err != nil {
		return 0, err
	}
	for _, file := range command.ExtraFiles {
		_ = file.Close() // so that the sockets end with QEMU
	}
	m, err := h.monitor(context.Background(), controlSocket)
	if err == nil {
		defer m.close()
		if l.Restore {
			err = m.restore(h)
		}
	}
	if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
		_ = command.Process.Kill()
		_ = command.Wait()
		return 0, errExited
	}
	return command.Process.Pid, err
}

func openInherited(h home, hw hardware, sockets []string) (files []*os.File, err error) {
	for _, name := range sockets {
		file, err := supervisor.ListenIn(h.dir, name)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	for _, port := range hw.Ports {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		var request *unix.Ifreq
		if err == nil {
			request, err = unix.NewIfreq(port.Tap)
		}
		if err == nil {
			request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
			err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		}
		if err != nil {
			return nil, fmt.Errorf("open the link %s: %w", port.Tap, err)
		}
		files = append(files, os.NewFile(uintptr(fd), port.Tap))
	}
	return files, nil
}

// outputs returns where QEMU writes. It opens them again by name, which a client's pipes and terminal would not allow its user.
func (l launch) outputs() (stdout, stderr *os.File, err error) {
	if l.Mode == driver.Detached {
		return os.Stdout, os.Stderr, nil
	}
	pipeTo := func(destination io.Writer) (*os.File, error) {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		go func() { _, _ = io.Copy(destination, reader) }()
		return writer, writer.Chmod(0o666)
	}
	stdout, outErr := pipeTo(l.console)
	stderr, err = pipeTo(os.Stderr)
	return stdout, stderr, errors.Join(outErr, err)
}
