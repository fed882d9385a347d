//go:build linux

package fakenode

import (
	"context"
	"errors"
	"path"
	"syscall"
	"time"

	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/ingress"
	"github.com/hostler/hostler/internal/supervisor"
)

// A keeper is the supervisor.
type keeper struct{ hand }

func (k keeper) Start(_ context.Context, instance supervisor.Instance, _ []string, _ string, fence *supervisor.Fence) (started supervisor.Process, err error) {
	id := path.Base(instance.Dir)
	if err := k.take(Step{Name: "launch", Of: id}, func() error {
		program, prepared := k.programs[id]
		p := k.running(id)
		switch {
		case p != nil:
		case fence != nil && !fence.Admits(k.clock(), k.left(*fence)):
			return errors.New("the node's lease has run out")
		case !prepared || !k.groups[id] || !k.dirs[instance.Dir]:
			return errors.New("its files or its cgroup are missing")
		default:
			for _, attachment := range k.links[id] {
				program.Addresses = append(program.Addresses, attachment.Address)
			}
			p = k.start(program, fence)
		}
		started = p.Process
		return nil
	}); err != nil {
		return started, err
	}
	if err := k.take(Step{Name: "hear of the launch", Of: id}, nothing); err != nil {
		return supervisor.Process{}, err
	}
	return started, nil
}

func (k keeper) Inspect(ctx context.Context, instance supervisor.Instance) (found supervisor.Process, err error) {
	id := path.Base(instance.Dir)
	err = k.take(Step{Name: "inspect", Of: id}, func() error {
		if p := k.processes[id]; p != nil && ctx.Err() == nil {
			found = p.Process
		}
		return context.Cause(ctx)
	})
	return found, err
}

func (k keeper) Wait(ctx context.Context, instance supervisor.Instance) (supervisor.Process, error) {
	p := look(k.Machine, func() *process { return k.processes[path.Base(instance.Dir)] })
	if p == nil || ctx.Err() != nil {
		return supervisor.Process{}, context.Cause(ctx)
	}
	select {
	case <-p.exited:
		return look(k.Machine, func() supervisor.Process { return p.Process }), nil
	case <-ctx.Done():
		return supervisor.Process{}, context.Cause(ctx)
	}
}

func (k keeper) Signal(ctx context.Context, instance supervisor.Instance, signal int) error {
	id := path.Base(instance.Dir)
	return k.take(Step{Name: "signal", Of: id}, func() error {
		if ctx.Err() == nil {
			k.signal(k.running(id), signal == int(syscall.SIGKILL), ByAgent)
		}
		return context.Cause(ctx)
	})
}

func (keeper) LeasePath() string { return "" }

func (k keeper) RenewLease(clock time.Duration) error {
	return k.take(Step{Name: "renew the lease"}, func() error {
		k.lease = clock
		return nil
	})
}

func (k keeper) Left(fence supervisor.Fence) time.Duration {
	return look(k.Machine, func() time.Duration { return k.left(fence) })
}

func (k keeper) HoldPorts(ctx context.Context, ports []supervisor.Port) ([]string, error) {
	return k.ProbePorts(ctx, ports)
}

func (keeper) ProbePorts(_ context.Context, ports []supervisor.Port) ([]string, error) {
	return make([]string, len(ports)), nil
}

func (keeper) SetZones(context.Context, []dns.Zone) error       { return nil }
func (keeper) SetIngress(context.Context, ingress.Config) error { return nil }
func (keeper) AwaitEnd(ctx context.Context)                     { <-ctx.Done() }
func (keeper) Stop() error                                      { return nil }
