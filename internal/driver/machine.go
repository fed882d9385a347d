//go:build linux

package driver

import (
	"context"
	"net"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/image"
)

// A Machine is a driver whose main process is a computer, with the instance's program somewhere inside.
// Signals to that process do not reach the program, and its exit status is not the program's.
type Machine interface {
	// Memory returns the most that its process may take.
	Memory(spec Spec) int64
	// Settle calls off what was being done to a running machine, and leaves it paused or not.
	Settle(ctx context.Context, instance Instance, paused bool) error
	// Unstall has a machine try again, and reports true, if a full disk has made it wait.
	Unstall(ctx context.Context, instance Instance) bool
	// AwaitUp returns once the machine can be checked, or with whole once it has booted.
	AwaitUp(ctx context.Context, instance Instance, whole bool, console Console) error
	// AwaitReset reports true when a guest has rebooted itself inside its process, and false when that or ctx has ended.
	AwaitReset(ctx context.Context, instance Instance) bool
	// Shutdown asks the machine to end, if need be again and again until ctx ends.
	Shutdown(ctx context.Context, instance Instance, signal int)
	// Outcome returns how the program has ended, given how the machine has.
	Outcome(instance Instance, exit api.Exit) api.Exit

	// Dial connects to a port of the machine's loopback address, and Open to its "console" or its "display".
	Dial(ctx context.Context, instance Instance, port uint16) (net.Conn, error)
	Open(ctx context.Context, instance Instance, device string) (net.Conn, error)

	// Snapshot copies the machine's disks, as they are at one moment, into dir.
	Snapshot(ctx context.Context, instance Instance, running bool, dir string) ([]image.Drive, error)
	// Cast ends a running machine, and moves it to a new directory, which a Spec can name as its Mould. It fails with an *UnfitError for one that cannot be cloned.
	Cast(ctx context.Context, instance Instance, dir string) error
	// IsSound reports whether clones can still be started from a mould.
	IsSound(dir string) bool

	// Depart sends a machine to Arrive on another node. One that runs is left paused, and may not go on unless the other is known not to.
	Depart(ctx context.Context, instance Instance, running bool, peer Peer) error
	// Arrive takes a machine in. If it runs, launch is called with its command, and it is left paused. Its disks are durable when that returns.
	Arrive(ctx context.Context, instance Instance, spec Spec, peer Peer, launch func(Command) error) error
}

// A Console waits until done accepts what a machine's console has shown, which it is given by name.
type Console func(ctx context.Context, done func(lines map[string]string) bool) error

// A Peer is the other node of a migration. The one that departs opens streams, and the other accepts them in that order.
type Peer interface {
	Open() (net.Conn, error)
	Accept() (net.Conn, error)
}

// An UnfitError says that a machine was not cast, and runs on as it did.
type UnfitError struct {
	Cause error
	// Unanswered says that its agent did not answer, which that of the next may do.
	Unanswered bool
}

func (e *UnfitError) Error() string {
	return `it has booted by itself, as with "clone: false", and is no clone: ` + e.Cause.Error()
}
