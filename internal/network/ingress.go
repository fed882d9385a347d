//go:build linux

package network

import (
	"net/netip"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/ingress"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
)

// Targets returns where the ingress sends the requests for a port of a service: to those that the last Sync put in its balancer.
func (h *Host) Targets(of link.Service, port int) (targets []ingress.Target) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.networks {
		l := s.inForce
		if l == nil || l.key != of.Interfaces[0].Network {
			continue
		}
		for _, e := range l.members[of.WorkloadKey()] {
			target := ingress.Target{Namespace: s.path, From: l.Gateway(), To: netip.AddrPortFrom(e.address, uint16(port))}
			if !e.local { // every node has the gateway's address, so a reply to that would stay where it is
				target.From = relayOf(l.self)
			}
			if e.serving {
				targets = append(targets, target)
			}
		}
	}
	return targets
}

// routedPorts returns, by workload key, the ports that the other nodes' ingresses may connect to on this network.
func (l *layout) routedPorts() map[string][]int {
	ports := map[string][]int{}
	for _, s := range l.services {
		for _, route := range s.Routes {
			if key := s.WorkloadKey(); s.Interfaces[0].Network == l.key && !slices.Contains(ports[key], route.Port) {
				ports[key] = append(ports[key], route.Port)
			}
		}
	}
	return ports
}

// admitIngresses adds the routed ports of this node's instances to those that other nodes may relay to.
func (l *layout) admitIngresses(relayed *set) {
	for workload, ports := range l.routed {
		for _, e := range l.members[workload] {
			for _, port := range ports {
				if e.local {
					relayed.put("", e.address.AsSlice(), []byte{protocolNumber(api.TCP)}, bigEndian16(port))
				}
			}
		}
	}
}

func (l *layout) isRouted(target endpoint, port policy.Port) bool {
	return port.Protocol == api.TCP && slices.Contains(l.routed[target.WorkloadKey()], port.Number)
}
