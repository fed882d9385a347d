//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/logs"
	"github.com/hostler/hostler/internal/spool"
)

// A Command marks a process as one beside an instance's main process. It has a directory of its own,
// its output goes to a spool there, and its signals to its whole group.
type Command struct {
	Input    bool          `json:"input,omitempty"`
	Lossless bool          `json:"lossless,omitempty"`
	Timeout  time.Duration `json:"timeout,omitempty"`
	// Line is given to the standby in the directory Standby, if that is still there, in place of running the launcher.
	Line    string `json:"line,omitempty"`
	Standby string `json:"standby,omitempty"`
}

// An Input is a piece of a command's input. What lies before the end of earlier pieces is ignored, so it can be sent twice.
type Input struct {
	Offset int64  `json:"offset"`
	Data   []byte `json:"data,omitempty"`
	Close  bool   `json:"close,omitempty"`
}

// A command is what the supervisor holds for one that runs.
type command struct {
	*spool.Writer
	timedOut atomic.Bool

	// input is nil if it takes none, or an earlier supervisor had it.
	input   *os.File
	feeding sync.Mutex
	fed     int64
}

func newCommand(dir string, spec Command) *command {
	return &command{Writer: spool.NewWriter(dir, int64(api.OutputWindow), spec.Lossless)}
}

func (c *command) Write(stream logs.Stream, data []byte) error {
	return c.Writer.Write(byte(stream), data)
}

// openInput returns the end that a command reads, and ours.
func openInput() (int, *os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, nil, fmt.Errorf("make a pipe: %w", err)
	}
	_ = unix.Fchmod(ends[0], 0o666) // it may reopen /dev/stdin as any user
	_ = unix.SetNonblock(ends[1], true)
	return ends[0], os.NewFile(uintptr(ends[1]), "input"), nil
}

func (c *command) feed(piece Input) error {
	c.feeding.Lock()
	defer c.feeding.Unlock()
	if c.input == nil {
		return errors.New(`it takes no input; start it with "input": true`)
	}
	if piece.Offset < 0 {
		piece.Offset = c.fed
	}
	if piece.Offset > c.fed {
		return fmt.Errorf("it has had %d bytes of input, so the offset %d would leave a gap", c.fed, piece.Offset)
	}
	fresh := piece.Data[min(c.fed-piece.Offset, int64(len(piece.Data))):]
	if _, err := c.input.Write(fresh); err != nil && len(fresh) > 0 {
		return errors.New("its input is closed")
	}
	if c.fed += int64(len(fresh)); piece.Close {
		_ = c.input.Close()
	}
	return nil
}

// limit kills the process if its time is up before it is gone.
func (c *command) limit(process Process, gone <-chan struct{}) {
	if process.Command.Timeout == 0 {
		return
	}
	select {
	case <-gone:
	case <-time.After(time.Until(process.Started.Add(process.Command.Timeout))):
		c.timedOut.Store(true)
		process.signal(unix.SIGKILL)
	}
}

// Close ends the command's input too.
func (c *command) Close() {
	_ = c.input.Close() // a nil file only says so
	c.Writer.Close()
}

func (p *processes) feed(dir string, piece Input) error {
	if _, t := p.inspect(dir, 0); t != nil && t.command != nil {
		return t.command.feed(piece)
	}
	return errors.New("it has ended")
}

// awaitOutput returns once a command has written beyond an offset, or has ended. A reader has all before taken.
func (p *processes) awaitOutput(ctx context.Context, dir string, taken, offset int64) (Process, error) {
	process, t := p.inspect(dir, 0)
	if t == nil || t.command == nil {
		return process, nil
	}
	for t.command.Take(taken); ; {
		changed := t.command.Changed.Next()
		if process.Output = t.command.Size(); process.Output > offset {
			return process, nil
		}
		select {
		case <-changed:
		case <-t.exited:
			return t.ended, nil
		case <-ctx.Done():
			return process, context.Cause(ctx)
		}
	}
}
