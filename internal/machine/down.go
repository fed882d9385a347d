//go:build linux

package machine

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/agent"
)

// Down ends `hostler up` if it is running, stops the machine's workloads, and removes its links,
// rules, mounts and cgroups. No instance gets longer than grace. It keeps the data, and returns how many instances were running.
func Down(ctx context.Context, config Config, grace time.Duration) (stopped int, err error) {
	if err := requireRoot("down"); err != nil {
		return 0, err
	}
	_, missing := os.Stat(config.DataDir)
	dir, err := openDataDir(config.DataDir)
	if err != nil {
		return 0, err
	}
	defer dir.close()
	if err := dir.checkRecords(config.Log); err != nil {
		return 0, err
	}
	if err := dir.takeOver(ctx); err != nil {
		return 0, err
	}
	// A directory that was deleted under a running node still names what that node made.
	if !dir.isOurs() {
		defer dir.removeTraces(missing != nil)
	} else {
		_ = dir.checkDisk() // stopping needs a little room
	}
	node, err := agent.Open(agent.Config{Dir: dir.path, Runtime: config.Runtime, Log: config.Log})
	if err != nil {
		return 0, err
	}
	return node.Down(ctx, grace)
}

// takeOver ends the process that has the directory. Killing it loses nothing, so it gets little patience.
func (d *dataDir) takeOver(ctx context.Context) error {
	err := d.take(ctx, 0)
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		if busy, ok := errors.AsType[*busyError](err); ok && busy.pid > 0 {
			_ = unix.Kill(busy.pid, signal)
			err = d.take(ctx, 10*time.Second)
		}
	}
	return err
}

// removeTraces takes back what looking into a directory that is not ours has put there.
func (d *dataDir) removeTraces(created bool) {
	for _, name := range append([]string{lockFile}, ownedDirs...) {
		_ = os.RemoveAll(d.file(name))
	}
	if created {
		_ = os.Remove(d.path)
	}
}
