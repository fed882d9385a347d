//go:build linux

package agent

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/wake"
)

const (
	// networkCheck catches the changes to the host that the kernel does not announce.
	networkCheck = 30 * time.Second
	networkRetry = 2 * time.Second
	// networkSettle lets someone else's burst of changes end before we look.
	networkSettle = 50 * time.Millisecond
)

// networkState is under the agent's mu.
type networkState struct {
	// wanted counts changes to the network's inputs, and applied is its value at the last pass.
	wanted, applied int64
	// ready holds what workers know of their own instances, which is newer than what the leader does.
	ready map[string]bool
	// newSupervisor says that zones and ports must be sent even if they have not changed.
	newSupervisor bool
	status        link.NetworkStatus
}

// networkChanged is called under mu.
func (a *Agent) networkChanged() {
	a.net.wanted++
	a.networkBell.Ring()
}

func (a *Agent) supervisorStarted() {
	a.update(func() {
		a.net.newSupervisor = true
		a.networkChanged()
	})
}

// awaitNetwork returns once all that the agent has been told so far is in force, or cannot be.
func (a *Agent) awaitNetwork(ctx context.Context) (err error) {
	a.mu.Lock()
	wanted := a.net.wanted
	a.mu.Unlock()
	if cancelled := a.await(ctx, func() bool {
		if a.net.applied >= wanted && a.net.status.Error != "" {
			err = errors.New(a.net.status.Error)
		}
		return a.net.applied >= wanted
	}); cancelled != nil {
		return cancelled
	}
	return err
}

// setReady puts an instance into its service's balancer or takes it out, and returns once that is in force.
func (a *Agent) setReady(ctx context.Context, id string, ready bool) {
	a.update(func() {
		was, known := a.net.ready[id]
		if endpoint := a.desired.Endpoints[id]; !known && endpoint != nil {
			was = endpoint.Ready
		}
		if a.net.ready[id] = ready; was != ready {
			a.networkChanged()
		}
	})
	_ = a.awaitNetwork(ctx) // a failure is reported for the node, not for each instance
}

// told is what the supervisor has last been sent.
type told struct {
	zones    []dns.Zone
	ports    []supervisor.Port
	refusals []string
}

func (a *Agent) keepNetwork(ctx context.Context) {
	hostChanged := wake.NewBell()
	defer network.Watch(hostChanged)()
	if a.await(ctx, func() bool { return a.desired.Full }) != nil {
		return
	}
	check := time.NewTimer(networkCheck)
	defer check.Stop()
	for last := new(told); ; {
		select {
		case <-ctx.Done():
			return
		case <-hostChanged:
			check.Reset(networkSettle)
			continue
		case <-check.C:
			a.host.Suspect()
			check.Reset(networkCheck)
		case <-a.networkBell:
		}
		if status := a.syncNetwork(ctx, last); status.Error != "" || len(status.Blocked) > 0 {
			check.Reset(networkRetry)
		}
	}
}

func (a *Agent) syncNetwork(ctx context.Context, last *told) link.NetworkStatus {
	a.mu.Lock()
	views, wanted := a.views(), a.net.wanted
	if a.net.newSupervisor {
		*last, a.net.newSupervisor = told{}, false
	}
	a.mu.Unlock()

	status := link.NetworkStatus{Generations: map[string]int64{}}
	var err error
	if status.Blocked, err = a.holdPorts(ctx, views, last); err == nil {
		var zones []dns.Zone
		if zones, err = a.host.Sync(views); err == nil && !reflect.DeepEqual(zones, last.zones) {
			if err = a.supervisor.SetZones(ctx, zones); err == nil {
				last.zones = zones
			}
		}
	}
	if err != nil {
		status.Error, *last = err.Error(), told{}
	}
	for _, view := range views {
		status.Generations[view.Tenant] = view.Generation
	}
	a.update(func() {
		if status.Error != a.net.status.Error && err != nil && ctx.Err() == nil {
			a.config.Log.Error("cannot set up the network", "error", err)
		}
		a.net.status, a.net.applied = status, wanted
	})
	a.reportBell.Ring()
	return status
}

// views is called under mu.
func (a *Agent) views() (views []network.View) {
	for _, tenant := range slices.Sorted(maps.Keys(a.desired.Networks)) {
		view := network.View{Tenant: tenant, Network: *a.desired.Networks[tenant]}
		for _, key := range slices.Sorted(maps.Keys(a.desired.Services)) {
			if service := a.desired.Services[key]; service.Tenant == tenant {
				view.Services = append(view.Services, *service)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(a.desired.Policies)) {
			if policy := a.desired.Policies[key]; policy.Tenant == tenant {
				view.Policies = append(view.Policies, *policy)
			}
		}
		for _, id := range slices.Sorted(maps.Keys(a.desired.Endpoints)) {
			if endpoint := *a.desired.Endpoints[id]; endpoint.Tenant == tenant {
				if ready, known := a.net.ready[id]; known {
					endpoint.Ready = ready
				}
				view.Endpoints = append(view.Endpoints, endpoint)
			}
		}
		views = append(views, view)
	}
	return views
}

// holdPorts reserves the published ports. It takes each that another program
// has out of the views, so that we never steal its traffic, and says why by workload.
func (a *Agent) holdPorts(ctx context.Context, views []network.View, last *told) (blocked map[string]string, err error) {
	ports := []supervisor.Port{}
	for _, view := range views {
		for _, service := range view.Services {
			for _, publish := range service.Publish {
				ports = append(ports, supervisor.PortOf(publish))
			}
		}
	}
	retry := slices.ContainsFunc(last.refusals, func(refusal string) bool { return refusal != "" })
	if retry || !reflect.DeepEqual(ports, last.ports) {
		if last.refusals, err = a.supervisor.HoldPorts(ctx, ports); err != nil {
			return nil, err
		}
		last.ports = ports
	}
	refusals, blocked := last.refusals, map[string]string{}
	for _, view := range views {
		for i, service := range view.Services {
			view.Services[i].Publish = nil
			for _, publish := range service.Publish {
				if refusals[0] == "" {
					view.Services[i].Publish = append(view.Services[i].Publish, publish)
				} else {
					blocked[service.WorkloadKey()] = refusals[0]
				}
				refusals = refusals[1:]
			}
		}
	}
	if len(blocked) == 0 {
		return nil, nil // as it reads after being stored
	}
	return blocked, nil
}
