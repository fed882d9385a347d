//go:build linux

package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hostler/hostler/internal/network"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/cgroup"
)

// Clock returns the time since the machine started. Nobody can set it, and it goes on during a suspend.
func Clock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano())
}

// A Fence ends an exclusive instance when the node's lease runs out, whatever has become of the agent.
type Fence struct {
	// Lease is the file that holds the Clock at which the leader last vouched for the node.
	Lease string `json:"lease"`
	// After is how long after that the instance must be dead. It is sent Signal so much Notice before.
	After  time.Duration `json:"after"`
	Notice time.Duration `json:"notice"`
	Signal int           `json:"signal"`
	Cgroup cgroup.Group  `json:"cgroup"`
	// LaunchBy, unless it is 0, is the Clock after which the process must not be launched, even under a newer lease.
	LaunchBy time.Duration `json:"launch_by,omitempty"`
	// Floating is the tag of its floating address, which the node gives up with it.
	Floating int `json:"floating"`
}

// LeasePath returns the file for a Fence's Lease.
func (c *Client) LeasePath() string { return filepath.Join(c.Dir, "lease") }

// RenewLease records that the leader still led after the given Clock. It writes in place, which a full disk allows.
func (c *Client) RenewLease(clock time.Duration) error {
	file, err := os.OpenFile(c.LeasePath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// Twice, so that a reader can tell a write that is half done.
	_, err = file.WriteAt(fmt.Appendf(nil, "%020d %020[1]d %s\n", clock.Nanoseconds(), BootID()), 0)
	return err
}

// Left returns what is left of a fence on this node.
func (*Client) Left(fence Fence) time.Duration { return fence.Left() }

// Left returns how long the instance may still run undisturbed.
func (f Fence) Left() time.Duration {
	left, _ := f.read()
	return left
}

func (f Fence) read() (left time.Duration, legible bool) {
	for range 3 {
		var clock, again time.Duration
		var boot string
		content, _ := os.ReadFile(f.Lease)
		if _, err := fmt.Sscanf(string(content), "%d %d %s", &clock, &again, &boot); err == nil && clock == again && boot == BootID() {
			return clock + f.After - f.Notice - Clock(), true
		}
	}
	return -f.Notice, false
}

// watch returns a Left by which a lease that was once read holds, whatever becomes of its file.
func (f Fence) watch() (left func() time.Duration) {
	until := Clock() - f.Notice
	return func() time.Duration {
		now := Clock()
		if left, legible := f.read(); legible {
			until = now + left
		}
		return until - Clock()
	}
}

// Admits reports whether the process may be launched at a Clock, when so much is Left.
func (f Fence) Admits(clock, left time.Duration) bool {
	return left > 0 && (f.LaunchBy == 0 || clock < f.LaunchBy)
}

// enforce returns when the process has exited, and leaves nothing of its instance running. It calls fenced before it acts.
func (f Fence) enforce(exited <-chan struct{}, fenced func(), signal func(unix.Signal)) {
	defer network.ReleaseFloating(f.Floating)
	defer f.Cgroup.Kill()
	// Timers stand still during a suspend, so the clock is read at least every second.
	await := func(left func() time.Duration) (hasExited bool) {
		for remaining := left(); remaining > 0; remaining = left() {
			select {
			case <-exited:
				return true
			case <-time.After(min(remaining, time.Second)):
			}
		}
		return false
	}
	left := f.watch()
	if await(left) {
		return
	}
	fenced()
	deadline := Clock() + left() + f.Notice
	signal(unix.Signal(f.Signal))
	await(func() time.Duration { return deadline - Clock() })
}
