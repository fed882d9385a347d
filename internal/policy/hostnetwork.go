package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/hostler/hostler/api"
)

// onHost answers a question in which a workload shares its node's network, and so is that node as far as the rules go.
func (w World) onHost(rules *Set, from, to party, port Port) api.Reachability {
	switch {
	case from.IsWorkload() && !from.service.HostNetwork:
		gateways := netip.MustParsePrefix(api.HostGatewayRange)
		return verdict(First(rules.From[from.service.WorkloadKey()], port, func(r *Rule) bool {
			return !r.To.OffNodes && slices.ContainsFunc(r.To.CIDRs, func(cidr netip.Prefix) bool {
				return cidr.Overlaps(gateways) || slices.ContainsFunc(w.Nodes, cidr.Contains)
			})
		}), fmt.Sprintf("%s is on its node's network, and no rule allows %s to a node's address on that port", to.Workload, from.Workload))
	case to.IsWorkload() && !to.service.HostNetwork:
		for _, publish := range to.service.Publish {
			if publish.Protocol != port.Protocol || publish.Port != port.Number && publish.To != port.Number {
				continue
			}
			sources, open := rules.Sources(to.service.WorkloadKey(), publish)
			if open || slices.ContainsFunc(sources.CIDRs, func(cidr netip.Prefix) bool {
				return cidr.Overlaps(Loopback) || slices.ContainsFunc(w.Nodes, cidr.Contains)
			}) {
				return api.Reachability{Allowed: true, Blueprint: to.service.Blueprint, Reason: fmt.Sprintf("%s publishes port %d as %s", to.service.Blueprint, publish.To, publish.NodePort())}
			}
		}
		return api.Reachability{Reason: from.Workload + " is on its node's network, from where only published ports are reached"}
	}
	host := from
	if !host.service.HostNetwork {
		host = to
	}
	return api.Reachability{Allowed: true, Blueprint: host.service.Blueprint, Reason: host.Workload + " is on its node's network, where no rule applies"}
}
