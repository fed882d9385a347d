//go:build linux

package vm

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// copyPrefix marks the files and the nodes that a task adds.
const copyPrefix = "copy"

var errBusy = errors.New("a snapshot or a migration of it is under way; try again afterwards")

// task runs one of the long things that are done to a VM, which exclude each other. For one that runs it has a monitor, and leaves nothing behind in QEMU.
func (h home) task(ctx context.Context, running bool, do func(*monitor) error) error {
	lock, err := os.Open(h.dir)
	if err != nil {
		return errors.New("it has never been started, so it has no disk")
	}
	defer lock.Close()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return errBusy
	}
	defer func() { _ = unix.Flock(int(lock.Fd()), unix.LOCK_UN) }() // a child that is being forked has the descriptor too
	defer h.tidy(ctx, running)
	if !running {
		return do(nil)
	}
	m, err := h.monitor(ctx, taskSocket)
	if err != nil {
		return err
	}
	defer m.close()
	return do(m)
}

// tidy calls off whatever a task has begun. QEMU goes on by itself if it had paused the VM for a migration that is not complete.
func (h home) tidy(ctx context.Context, running bool) {
	defer func() {
		entries, _ := os.ReadDir(h.dir)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), copyPrefix) {
				_ = os.Remove(h.path(entry.Name()))
			}
		}
	}()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if !running {
		return
	}
	m, err := h.monitor(ctx, taskSocket)
	if err != nil {
		return
	}
	defer m.close()
	// Each of these fails if there is nothing to undo.
	_ = poll(m, "query-migrate", 10*time.Millisecond, func(s status) (bool, error) {
		over := s.Status == "" || s.Status == "completed" || s.Status == "failed" || s.Status == "cancelled"
		if !over {
			_ = m.do("migrate_cancel", arguments{})
		}
		return over, nil
	})
	_ = poll(m, "query-jobs", 10*time.Millisecond, func(jobs []status) (bool, error) {
		for _, job := range jobs {
			_ = m.do(map[bool]string{false: "job-cancel", true: "job-dismiss"}[job.Status == "concluded"], arguments{ID: job.ID})
		}
		return len(jobs) == 0, nil
	})
	nodes, _ := ask[[]struct {
		Name string `json:"node-name"`
	}](m, "query-named-block-nodes", arguments{Flat: true})
	for _, node := range nodes {
		if strings.HasPrefix(node.Name, copyPrefix) {
			_ = m.do("blockdev-del", arguments{Node: node.Name})
		}
	}
}
