package server

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type discoveryRequest struct {
	Coverage
	From    string `query:"from" enum:"inside,outside" default:"inside" doc:"Where Prometheus runs: as a workload of the cluster, or not."`
	Network string `query:"network" default:"default" maxLength:"63" doc:"The network that it is on, if it is inside."`
}

func (l *Leader) discover(ctx context.Context, in *discoveryRequest) ([]api.Target, error) {
	targets, covers := []api.Target{}, in.covers(ctx)
	l.Store.Read(func(v *store.View) {
		for _, service := range state.Services.All(v) {
			if service.Metrics == nil || !covers(service.Tenant) {
				continue
			}
			// Two instances that share an index in a rollout would share their labels.
			instances := slices.CompactFunc(state.ByName(state.InstancesByWorkload.Find(v, service.Key())), func(a, b *state.Instance) bool { return a.Index == b.Index })
			for _, i := range instances {
				if i.HoldsRoom() && !i.Stop && !i.Lost && i.Power == "" {
					targets = append(targets, in.target(v, service, i))
				}
			}
		}
	})
	return targets, nil
}

func (in *discoveryRequest) target(v *store.View, service *state.Service, i *state.Instance) api.Target {
	target := api.Target{Targets: []string{}, Labels: map[string]string{
		"instance": i.Name(), "tenant": i.Tenant, "blueprint": i.Blueprint, "workload": i.Workload.Workload, "index": strconv.Itoa(i.Index),
		"__metrics_path__": service.Metrics.Path, "__meta_hostler_node": i.Node,
	}}
	if host, port, lack := in.locate(v, service, i); lack == "" {
		target.Targets = append(target.Targets, net.JoinHostPort(host, strconv.Itoa(port)))
	} else {
		target.Labels["__meta_hostler_unreachable"] = lack
	}
	return target
}

// locate returns an address that leads to this instance and to no other, or says what is lacking for one.
func (in *discoveryRequest) locate(v *store.View, service *state.Service, i *state.Instance) (host string, port int, lack string) {
	port = service.Metrics.Port
	node := cmp.Or(cmp.Or(state.Nodes.Get(v, i.Node), &state.Node{}).Machine.Address, netip.AddrFrom4([4]byte{127, 0, 0, 1})).String()
	if state.Templates.Get(v, i.Template).Spec.HostNetwork {
		return node, port, ""
	}
	if in.From == "inside" {
		if address := link.AddressOn(i.Interfaces, link.NetworkKey(i.Tenant, in.Network)); address.IsValid() {
			return address.String(), port, ""
		}
		return "", 0, "it is not on the network " + in.Network + "; add that to its networks, or name another with the parameter network"
	}
	for _, p := range service.Publish {
		if p.Protocol == api.TCP && p.To == port && (p.Host || service.Count == 1 && !service.PerNode && service.Autoscale == nil) {
			return cmp.Or(p.Address, node), p.Port, ""
		}
	}
	if i.Index < len(service.Floating) {
		return service.Floating[i.Index].Address.String(), port, ""
	}
	return "", 0, "no port of a node leads to this instance alone; publish its metrics port with host: true"
}
