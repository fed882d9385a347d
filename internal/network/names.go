//go:build linux

package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
)

// hostSet names the set that holds, as client and address, what DNS has answered for a host pattern.
func hostSet(pattern string) string { return hostSetPrefix + policy.Hash(pattern) }

const hostSetPrefix = "host-"

// zone returns the names that can be resolved by the node's instances whose first network this is.
func (l *layout) zone(namespacePath string) dns.Zone {
	zone := dns.Zone{
		Namespace: namespacePath, Address: l.Gateway(), Range: l.Range, Table: trafficTable,
		Names: map[string]dns.Name{}, Clients: map[netip.Addr]string{}, Profiles: map[string]dns.Profile{},
	}
	reachable := map[string]bool{}
	for _, e := range l.endpoints {
		if !e.local || e.Interfaces[0].Network != l.key {
			continue
		}
		var networks []string
		for _, i := range e.Interfaces {
			networks, reachable[i.Network] = append(networks, i.Network), true
		}
		key := fmt.Sprint(e.WorkloadKey(), networks)
		if zone.Clients[e.address] = key; zone.Profiles[key].Blueprint == "" {
			zone.Profiles[key] = l.profile(e.Workload, networks)
		}
	}
	shown := func(interfaces []link.Interface) bool {
		return slices.ContainsFunc(interfaces, func(i link.Interface) bool { return reachable[i.Network] })
	}
	for key, holder := range l.holders {
		if shown(holder.Interfaces) {
			zone.Names[key] = dns.Name{Interfaces: holder.Interfaces}
		}
	}
	for _, s := range l.Plan.Services {
		if shown(s.Interfaces) {
			name := dns.Name{Interfaces: s.Interfaces, Port: l.portOf(s)}
			for _, e := range l.serving[s.WorkloadKey()] {
				name.Ready = append(name.Ready, api.InstanceName(e.Workload.Workload, e.Index))
			}
			slices.Sort(name.Ready)
			name.Ready = slices.Compact(name.Ready)
			zone.Names[s.WorkloadKey()] = name
		}
	}
	return zone
}

func (l *layout) profile(workload link.Workload, networks []string) dns.Profile {
	profile := dns.Profile{Tenant: workload.Tenant, Blueprint: workload.Blueprint, Networks: networks, Foreign: map[string]string{}, Hosts: map[string]string{}}
	for _, r := range l.rules.From[workload.WorkloadKey()] {
		profile.Forward = profile.Forward || r.To.Outside || len(r.To.CIDRs) > 0
		for _, pattern := range r.To.Hosts {
			profile.Hosts[pattern] = hostSet(pattern)
		}
		for _, target := range r.To.Workloads {
			if tenant, name := link.SplitKey(target); tenant != workload.Tenant {
				blueprint, _, _ := strings.Cut(name, "/")
				labels := append(strings.Split(tenant, "/"), blueprint)
				slices.Reverse(labels)
				profile.Foreign[strings.Join(labels, ".")] = link.BlueprintKey(tenant, blueprint)
			}
		}
	}
	return profile
}

// portOf returns the port for a service's SRV records: one that its own keys name, else the first that a rule opens to it.
func (l *layout) portOf(s link.Service) int {
	for _, r := range l.rules.To[s.WorkloadKey()] {
		if s.Port == 0 {
			s.Port = r.Ports[0].First
		}
	}
	return s.Port
}
