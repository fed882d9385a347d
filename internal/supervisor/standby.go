//go:build linux

package supervisor

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
)

// A standby is a shell in an instance that waits for one line, which makes it a command. It ends with the supervisor, and at a handover.
type standby struct {
	pid     int
	input   *os.File
	outputs []int
	exited  chan struct{}
	status  unix.WaitStatus
}

// startStandby launches the standby that keeps its pipes in dir.
func (p *processes) startStandby(dir string, launch Launch) error {
	defer p.reaper.beginLaunch()()
	s := &standby{exited: make(chan struct{})}
	var input int
	var err error
	if s.outputs, err = openPipes(dir, false); err != nil {
		return err
	}
	if input, s.input, err = openInput(); err == nil {
		s.pid, err = p.runLauncher(launch, []uintptr{uintptr(input), uintptr(s.outputs[0]), uintptr(s.outputs[1])})
		_ = unix.Close(input)
	}
	if err != nil {
		s.close()
		return err
	}
	exited := p.reaper.claim(s.pid)
	p.mu.Lock()
	defer p.mu.Unlock()
	if earlier := p.standbys[dir]; earlier != nil {
		earlier.close()
	}
	p.standbys[dir] = s
	go func() {
		s.status = <-exited
		close(s.exited)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.standbys[dir] == s {
			delete(p.standbys, dir)
			s.close()
		}
	}()
	return nil
}

func (s *standby) close() {
	_ = s.input.Close() // a nil file only says so
	closeAll(s.outputs)
}

// useStandby makes a standby the command in dir. It returns a nil function if there is none to be had.
func (p *processes) useStandby(dir string, launch Launch, t *tracked) (pid int, await func() api.Exit) {
	if launch.Command == nil || launch.Command.Line == "" {
		return 0, nil
	}
	from, line := launch.Command.Standby, launch.Command.Line
	p.mu.Lock()
	s := p.standbys[from]
	delete(p.standbys, from)
	p.mu.Unlock()
	if s == nil {
		return 0, nil
	}
	for at, pipe := range pipes {
		// A shell that has had something to say while it waited is not trusted to be silent.
		if waiting, _ := unix.IoctlGetInt(s.outputs[at], unix.TIOCINQ); waiting > 0 || os.Rename(filepath.Join(from, pipe.name), filepath.Join(dir, pipe.name)) != nil {
			s.close()
			return 0, nil
		}
	}
	if !launch.Command.Input {
		line += " </dev/null"
	}
	if _, err := fmt.Fprintln(s.input, line); err != nil {
		s.close()
		return 0, nil
	}
	// Our own ends of the pipes have kept what it may have written already.
	if p.copyOutput(t, dir, 0, launch.Command); launch.Command.Input {
		t.command.input, s.input = s.input, nil
	}
	s.close()
	return s.pid, func() api.Exit { <-s.exited; return ExitOf(s.status) }
}
