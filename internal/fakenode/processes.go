//go:build linux

package fakenode

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/supervisor"
)

const (
	// firstPID is above all that Linux gives out, so that no real process can be taken for one of these.
	firstPID = 1 << 23
	// stopTime is how long a program takes over its stop signal.
	stopTime = 300 * time.Millisecond

	codeKilled, codeTerminated = 137, 143
)

// A Process is what really runs for an instance.
type Process struct {
	Node, ID string
	// Name is such as shop/web-0.
	Name      string
	Exclusive bool
	Addresses []netip.Addr
	// Volumes holds the names of those that are its index's own.
	Volumes []string
	// Paused says that it is a VM that stands still, and Hollow that it is one whose memory has not arrived.
	Paused, Hollow bool

	workload string
	command  []string
	// data holds the volumes and the disk that only it may write to.
	data map[string]*int
}

// An Event is a change to a process, which is as it is afterwards.
type Event struct {
	Process
	What What
	// By is the cause of Stopping and of Ended.
	By Cause
	// Unruled says that it has begun to run before the rules for its addresses were in force.
	Unruled bool
	// Found holds, for each volume or disk, the number of writes that it had. A process makes one whenever it begins or ceases to run.
	Found map[string]int
}

// What is the kind of an Event.
type What string

// Stopping comes once, and before Ended, if something ends a process on purpose.
const (
	Started  What = "starts"
	Paused   What = "is paused"
	Resumed  What = "is resumed"
	Stopping What = "is told to stop"
	Ended    What = "ends"
)

// A Cause is what ends a process.
type Cause string

// The causes.
const (
	ByAgent    Cause = "its agent"
	ByFence    Cause = "its fence"
	ByItself   Cause = "itself"
	ByAccident Cause = "accident"
)

// All of a process is under the machine's mu.
type process struct {
	supervisor.Process
	is      Process
	stopper Cause
	exited  chan struct{}
}

func (m *Machine) running(id string) *process {
	if p := m.processes[id]; p != nil && p.Running() {
		return p
	}
	return nil
}

// tell has a process write first, if it has begun or ceased to run.
func (m *Machine) tell(p *process, what What, by Cause, writes bool) {
	event := Event{Process: p.is, What: what, By: by}
	if writes {
		event.Found = map[string]int{}
		for name, count := range p.is.data {
			event.Found[name] = *count
			*count++
		}
	}
	if writes && (what == Started || what == Resumed) {
		event.Unruled = slices.ContainsFunc(p.is.Addresses, func(address netip.Addr) bool { return m.ruled[address] != p.is.workload })
	}
	m.config.Observe(event)
}

func (m *Machine) start(program Process, fence *supervisor.Fence) *process {
	m.lastPID++
	p := &process{Process: supervisor.Process{PID: m.lastPID, Started: time.Now().UTC(), Boot: m.bootID()}, is: program, exited: make(chan struct{})}
	m.processes[program.ID] = p
	m.tell(p, Started, "", !program.Paused)
	switch command := append(slices.Clip(program.command), "", ""); command[0] {
	case "false":
		m.endIn(time.Millisecond, p, 1, ByItself)
	case "sleep":
		length, _ := time.ParseDuration(command[1])
		m.endIn(length, p, 0, ByItself)
	}
	if fence != nil {
		go m.enforce(p, *fence)
	}
	return p
}

func (m *Machine) endIn(delay time.Duration, p *process, code int, by Cause) {
	time.AfterFunc(delay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.end(p, code, by)
	})
}

func (m *Machine) end(p *process, code int, by Cause) {
	if p != nil && p.Running() {
		p.Exit = &api.Exit{Code: code, Time: time.Now().UTC()}
		close(p.exited)
		m.tell(p, Ended, by, !p.is.Paused)
	}
}

func (m *Machine) signal(p *process, kill bool, by Cause) {
	if p == nil || !p.Running() {
		return
	}
	if p.stopper == "" {
		p.stopper = by
		m.tell(p, Stopping, by, false)
	}
	if kill {
		m.end(p, codeKilled, p.stopper)
	} else if !slices.Contains(p.is.command, "deaf") {
		m.endIn(stopTime, p, codeTerminated, p.stopper)
	}
}

func (m *Machine) pause(p *process, paused bool) {
	if p.is.Paused != paused {
		p.is.Paused = paused
		m.tell(p, map[bool]What{true: Paused, false: Resumed}[paused], "", true)
	}
}

// Crash ends an instance's process, if it has one, as a fault of its own would.
func (m *Machine) Crash(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.end(m.running(id), 1, ByAccident)
}

func (m *Machine) left(fence supervisor.Fence) time.Duration {
	if m.lease == 0 {
		return -fence.Notice
	}
	return m.lease + fence.After - fence.Notice - m.clock()
}

// enforce does as the supervisor does with a fence.
func (m *Machine) enforce(p *process, fence supervisor.Fence) {
	act := func(kill bool, left func() time.Duration) (deadline time.Duration) {
		for remaining := look(m, left); remaining > 0; remaining = look(m, left) {
			select {
			case <-p.exited:
				return 0
			case <-time.After(min(remaining+time.Millisecond, time.Second)):
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		p.Fenced = p.Fenced || p.Running()
		m.signal(p, kill, ByFence)
		return m.clock() + m.left(fence) + fence.Notice
	}
	deadline := act(false, func() time.Duration { return m.left(fence) })
	act(true, func() time.Duration { return deadline - m.clock() })
}
