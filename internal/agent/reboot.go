//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/supervisor"
)

// reboots carries out the leader's orders to reboot. Each new link repeats the order, so a file remembers the last.
type reboots struct {
	mu sync.Mutex
	// unreported is a failure that the leader has not been sent.
	unreported atomic.Pointer[link.RebootFailure]
}

// reboot is not waited for when the agent stops, since the command is the likely cause of that.
func (a *Agent) reboot(order link.Reboot) {
	if failure := a.reboots.obey(a.config.Dir, supervisor.BootID(), order); failure != "" {
		a.config.Log.Warn("does not reboot", "reason", failure)
		a.reboots.unreported.Store(&link.RebootFailure{ID: order.ID, Reason: failure})
		a.reportBell.Ring()
	}
}

// obey runs an order's command unless that has been done, and returns why no reboot will follow, or "".
func (r *reboots) obey(dir, boot string, order link.Reboot) string {
	if order.Boot != boot {
		return ""
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	path := filepath.Join(dir, "reboot.json")
	if last, err := atomicfile.Load[link.RebootFailure](path); err == nil && last.ID == order.ID {
		return last.Reason
	}
	if time.Now().After(order.NotAfter) {
		return "by the node's clock, the order came after the window had closed"
	}
	outcome := link.RebootFailure{ID: order.ID}
	if err := atomicfile.Save(path, outcome, atomicfile.SurviveCrash); err != nil {
		return "the node cannot record the order: " + err.Error()
	}
	if err := runReboot(order.Command, filepath.Join(dir, "reboot.log")); err != nil {
		outcome.Reason = fmt.Sprintf("the command %.200q failed: %v", strings.Join(order.Command, " "), err)
		_ = atomicfile.Save(path, outcome, atomicfile.SurviveCrash) // without it, the leader finds out by waiting
	}
	return outcome.Reason
}

// runReboot gives the command a file for its output, because a pipe would break when the agent stops.
func runReboot(arguments []string, logPath string) error {
	log, err := os.OpenFile(logPath, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	ctx, cancel := context.WithTimeout(context.Background(), link.RebootPatience)
	defer cancel()
	command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
	command.Dir, command.Stdout, command.Stderr, command.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	err = command.Run()
	exit, exited := errors.AsType[*exec.ExitError](err)
	if !exited {
		return err
	}
	// A shutdown ends the command that began it, too.
	if status, _ := exit.Sys().(syscall.WaitStatus); status.Signaled() && status.Signal() == syscall.SIGTERM {
		return nil
	}
	if words := lastWords(log); words != "" {
		return fmt.Errorf("%w: %s", err, words)
	}
	return err
}

func lastWords(log *os.File) string {
	tail := make([]byte, 300)
	size, _ := log.Seek(0, io.SeekEnd)
	read, _ := log.ReadAt(tail, max(size-int64(len(tail)), 0))
	return strings.Join(strings.Fields(strings.ToValidUTF8(string(tail[:read]), "")), " ")
}
