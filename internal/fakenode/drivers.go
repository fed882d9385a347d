//go:build linux

package fakenode

import (
	"context"
	"errors"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/volume"
)

// A runner is the driver of containers and processes.
type runner struct{ hand }

func (r runner) Start(_ context.Context, instance driver.Instance, spec driver.Spec, _ driver.Mode) (driver.Command, error) {
	return r.prepare(instance.ID, spec, false)
}

func (r runner) prepare(id string, spec driver.Spec, arriving bool) (driver.Command, error) {
	program := Process{Node: r.config.Name, ID: id, Exclusive: spec.Exclusive, Paused: arriving, Hollow: arriving, command: spec.Command, data: map[string]*int{}}
	for _, variable := range spec.Identity {
		if name, is := strings.CutPrefix(variable, "HOSTLER_INSTANCE="); is {
			program.Name, program.workload = name, name[:strings.LastIndexByte(name, '-')]
		}
	}
	return driver.Command{StandsIn: true, Failure: func() string { return "" }}, r.take(Step{Name: "prepare", Of: id}, func() error {
		for name, copyID := range spec.Data.IDs {
			switch mounted := r.volumes[copyID]; {
			case mounted == nil:
				return volume.ErrMissing
			case !strings.HasSuffix(mounted.name, "/"+name): // it has an index
				program.Volumes, program.data["the volume "+mounted.name] = append(program.Volumes, mounted.name), &mounted.writes
			}
		}
		if spec.Kind == api.KindVM {
			program.data["the disk of "+id] = r.diskOf(id)
		}
		r.programs[id] = program
		return nil
	})
}

func (m *Machine) diskOf(id string) *int {
	if m.disks[id] == nil {
		m.disks[id] = new(0)
	}
	return m.disks[id]
}

func (r runner) Release(instance driver.Instance) error {
	return r.take(Step{Name: "release", Of: instance.ID, Instant: true, Sure: true}, func() error {
		delete(r.programs, instance.ID)
		return nil
	})
}

func (runner) Ended(driver.Instance) error { return nil }

func (runner) Give(context.Context, driver.Instance, int, map[string]api.File) error { return nil }
func (runner) Refresh(context.Context, driver.Instance, driver.Credentials) error    { return nil }

// A hypervisor is the driver of VMs.
type hypervisor struct{ runner }

var errNoVM = errors.New("the VM does not run")

func (h hypervisor) Settle(ctx context.Context, instance driver.Instance, paused bool) error {
	return h.take(Step{Name: "settle", Of: instance.ID}, func() error {
		p := h.running(instance.ID)
		if p == nil || p.is.Hollow || ctx.Err() != nil {
			return errNoVM
		}
		h.pause(p, paused)
		return nil
	})
}

// Shutdown wakes a paused VM, which could not shut down otherwise.
func (h hypervisor) Shutdown(ctx context.Context, instance driver.Instance, _ int) {
	_ = h.take(Step{Name: "shut down", Of: instance.ID, Sure: true}, func() error {
		if p := h.running(instance.ID); p != nil && ctx.Err() == nil {
			if h.signal(p, false, ByAgent); !p.is.Hollow {
				h.pause(p, false)
			}
		}
		return nil
	})
}

// Depart says whether the VM runs, waits for the other node to have room for it, and sends its disk once it stands still.
func (h hypervisor) Depart(ctx context.Context, instance driver.Instance, running bool, peer driver.Peer) error {
	conn, err := peer.Open()
	if err == nil {
		err = link.Say(conn, running)
	}
	if err == nil {
		_, err = link.Hear[bool](conn)
	}
	if err != nil {
		return err
	}
	var writes int
	if err := h.take(Step{Name: "depart", Of: instance.ID}, func() error {
		if p := h.running(instance.ID); running != (p != nil) || ctx.Err() != nil {
			return errNoVM
		} else if running {
			h.pause(p, true)
		}
		writes = *h.diskOf(instance.ID)
		return nil
	}); err != nil {
		return err
	}
	return link.Say(conn, writes)
}

func (h hypervisor) Arrive(_ context.Context, instance driver.Instance, spec driver.Spec, peer driver.Peer, launch func(driver.Command) error) error {
	conn, err := peer.Accept()
	if err != nil {
		return err
	}
	running, err := link.Hear[bool](conn)
	if err == nil && running {
		var command driver.Command
		if command, err = h.prepare(instance.ID, spec, true); err == nil {
			err = launch(command)
		}
	}
	if err == nil {
		err = link.Say(conn, true)
	}
	if err != nil {
		return err
	}
	writes, err := link.Hear[int](conn)
	if err != nil {
		return err
	}
	return h.take(Step{Name: "arrive", Of: instance.ID}, func() error {
		if p := h.running(instance.ID); running != (p != nil) {
			return errNoVM
		} else if running {
			p.is.Hollow = false
		}
		*h.diskOf(instance.ID) = writes
		return nil
	})
}

func (hypervisor) AwaitReset(ctx context.Context, _ driver.Instance) bool {
	<-ctx.Done()
	return false
}

func (hypervisor) AwaitUp(context.Context, driver.Instance, bool, driver.Console) error { return nil }
func (hypervisor) Memory(spec driver.Spec) int64                                        { return int64(spec.ReservedMemory()) }
func (hypervisor) Unstall(context.Context, driver.Instance) bool                        { return false }
func (hypervisor) Outcome(_ driver.Instance, exit api.Exit) api.Exit                    { return exit }
func (hypervisor) IsSound(string) bool                                                  { return false }
