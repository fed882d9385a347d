//go:build linux

// Package fakenode is a made-up machine for the real agent to run on, in a simulation or by the thousand in a benchmark.
// It is all in memory, and has no goroutine but for the fence of an exclusive instance.
//
// A program is told by its command: "sleep DURATION" succeeds after that long, "false" fails, "deaf" ignores its
// stop signal, and any other runs until it is stopped. There are no logs, commands, health checks, devices or clones.
package fakenode

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/network"
)

// Config describes a machine.
type Config struct {
	Name             string
	Address          netip.Addr
	MilliCPU, Memory int64
	// Drift is how much faster its clock since boot runs, such as -0.01.
	Drift float64
	// Before, if set, is called before each step that an agent takes. It may end the agent, or fail the step.
	Before func(agent context.Context, step Step) error
	// Observe, if set, is told of all that happens to processes, in order. It must not use the machine.
	Observe func(Event)
}

// A Step is one thing that an agent has the machine do.
type Step struct {
	// Name is such as "attach", and Of is the ID of an instance or a volume, or "".
	Name, Of string
	// Instant says that the step must take no time, since the agent may hold a lock. Sure says that it cannot fail.
	Instant, Sure bool
}

// A Machine outlasts its agents.
type Machine struct {
	config Config

	mu      sync.Mutex
	boots   int
	booted  time.Time
	lastPID int
	// lease is the clock at which the leader last vouched for it, or 0.
	lease time.Duration
	// groups, programs, processes, disks and links are by the ID of an instance.
	groups    map[string]bool
	programs  map[string]Process
	processes map[string]*process
	disks     map[string]*int
	links     map[string][]network.Attachment
	plan      network.Plan
	// ruled holds the workload whose rules were last put in force for each of its own addresses.
	ruled   map[netip.Addr]string
	dirs    map[string]bool
	files   map[string]*file
	volumes map[string]*volumeCopy
	images  map[string]bool
}

// New returns a machine that has just booted for the first time.
func New(config Config) *Machine {
	if config.Before == nil {
		config.Before = func(context.Context, Step) error { return nil }
	}
	if config.Observe == nil {
		config.Observe = func(Event) {}
	}
	m := &Machine{
		config: config, lastPID: firstPID, processes: map[string]*process{}, disks: map[string]*int{},
		dirs: map[string]bool{}, files: map[string]*file{}, volumes: map[string]*volumeCopy{}, images: map[string]bool{},
	}
	m.boot()
	return m
}

func (m *Machine) boot() {
	m.boots, m.booted, m.lease, m.plan = m.boots+1, time.Now(), 0, network.Plan{}
	m.groups, m.programs, m.links, m.ruled = map[string]bool{}, map[string]Process{}, map[string][]network.Attachment{}, map[netip.Addr]string{}
}

func (m *Machine) bootID() string { return fmt.Sprint(m.config.Name, "-boot-", m.boots) }

func (m *Machine) clock() time.Duration {
	return time.Second + time.Duration(float64(time.Since(m.booted))*(1+m.config.Drift))
}

// dataDir is below no directory, so what an agent does with real files, such as keeping a log, fails and leaves nothing.
const (
	dataDir      = "/dev/null/hostler"
	instancesDir = dataDir + "/instances"
)

// Run runs an agent, whose Dir and Name it fills in. The end of ctx is that of SIGKILL: no later step has any effect.
func (m *Machine) Run(ctx context.Context, config agent.Config) error {
	config.Dir, config.Name = dataDir, m.config.Name
	h := hand{m, ctx}
	return agent.New(config, agent.System{
		Kernel: kernel{h}, Disk: disk{h}, Supervisor: keeper{h}, Network: host{h}, Images: images{h}, Volumes: volumes{h},
		Drivers: map[api.Kind]driver.Driver{api.KindContainer: runner{h}, api.KindProcess: runner{h}, api.KindVM: hypervisor{runner{h}}},
	}).Run(ctx)
}

// A hand is one agent's hold on the machine.
type hand struct {
	*Machine
	agent context.Context
}

// take carries out a step under mu, unless it fails or the agent has died.
func (h hand) take(step Step, effect func() error) error {
	if h.agent.Err() == nil {
		if err := h.config.Before(h.agent, step); err != nil {
			return fmt.Errorf("%s: %w", step.Name, err)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := context.Cause(h.agent); err != nil {
		return err
	}
	return effect()
}

func nothing() error { return nil }

func look[T any](m *Machine, find func() T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return find()
}

// CutPower reboots the machine, whose agent must have been ended. Fate decides over each file that was not yet on the disk.
func (m *Machine) CutPower(fate func(path string) Fate) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(m.processes)) {
		p := m.processes[id]
		if m.end(p, -1, ByAccident); time.Since(p.Started) < writeBack && fate(id) != Written {
			delete(m.processes, id)
		}
	}
	m.loseUnwritten(fate)
	m.boot()
}

// SkipClock makes the clock since boot jump ahead, as after a suspend.
func (m *Machine) SkipClock(by time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.booted = m.booted.Add(-by)
}

// Inventory returns what the machine really has.
func (m *Machine) Inventory() (found link.Inventory) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ids := slices.Concat(m.names(instancesDir), m.names(path.Join(dataDir, "orphans")), slices.Collect(maps.Keys(m.groups)), slices.Collect(maps.Keys(m.links)))
	for id, p := range m.processes {
		if p.Running() {
			found.Running = append(found.Running, id)
		}
	}
	slices.Sort(found.Running)
	found.Instances = slices.Compact(slices.Sorted(slices.Values(append(ids, found.Running...))))
	found.Volumes = slices.Sorted(maps.Keys(m.volumes))
	return found
}

// Plan returns the network that is in force.
func (m *Machine) Plan() network.Plan { return look(m, func() network.Plan { return m.plan }) }
