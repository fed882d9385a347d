package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

var (
	everyone = Side{CIDRs: []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}}
	// nodeLinks holds each node's own addresses on its links to the networks.
	nodeLinks = netip.MustParsePrefix(api.HostGatewayRange)
	allPorts  = []api.PortRange{{Protocol: api.AllProtocols}}
)

// Traffic is all the ways in which some blueprints let connections through.
type Traffic struct {
	rules *Set
	// places is by workload key, and blueprints by blueprint key.
	places     map[string]*place
	blueprints map[string]bool
	doors      []*door
	nodes      []netip.Addr
	// partial says that there may be other blueprints, and strangers that the rules name some.
	partial, strangers bool
	// agreed holds, for each rule that only one of two tenants speaks for, the ports on which the other does too.
	agreed map[*Rule][]api.PortRange
}

// A place is a workload. One that is known only from a rule has no networks, and is taken to be on all.
type place struct {
	link.Workload
	networks     []string
	pool, onHost bool
}

// A door lets connections into a workload from beyond its networks.
type door struct {
	to      *place
	sources Side
	// ports are the workload's, and nodePorts those that lead to them from a node's address, which may be just one.
	ports, nodePorts []api.PortRange
	address          netip.Addr
	// everywhere says that any node's address will do.
	everywhere bool
	by         string
}

// TrafficIn returns the traffic of a cluster with the given nodes. The blueprints have their tenants filled in.
func TrafficIn(blueprints []api.Blueprint, nodes []netip.Addr) *Traffic {
	t := &Traffic{places: map[string]*place{}, blueprints: map[string]bool{}, nodes: nodes}
	var policies []link.Policy
	for _, b := range blueprints {
		policies = append(policies, link.Policy{Tenant: b.Tenant, Blueprint: b.Name, Rules: b.Allow})
	}
	t.rules = Compile(policies)
	for _, b := range blueprints {
		t.blueprints[link.BlueprintKey(b.Tenant, b.Name)] = true
		workloads := b.Workloads()
		for _, name := range slices.Sorted(maps.Keys(workloads)) {
			spec := workloads[name]
			p := &place{Workload: link.Workload{Tenant: b.Tenant, Blueprint: b.Name, Workload: name}, pool: spec.Stock != nil, onHost: spec.HostNetwork}
			for _, network := range spec.NetworkNames() {
				p.networks = append(p.networks, link.NetworkKey(b.Tenant, network))
			}
			t.places[p.WorkloadKey()] = p
			t.addDoors(p, spec.Service)
		}
	}
	return t
}

// TrafficOf returns the traffic that can be told from some files, with no cluster.
func TrafficOf(blueprints []api.Blueprint) *Traffic {
	t := TrafficIn(blueprints, nil)
	t.partial = true
	for _, b := range blueprints {
		for _, rule := range b.Allow {
			for _, text := range slices.Concat(rule.From, rule.To) {
				end, _ := api.ParseEnd(text, b.Name)
				if other := WorkloadOf(end, b.Tenant); end.IsWorkload() && !t.blueprints[other.BlueprintKey()] {
					t.places[other.WorkloadKey()], t.strangers = &place{Workload: other}, true
				}
			}
		}
	}
	return t
}

func onePort(protocol api.Protocol, number int) []api.PortRange {
	return []api.PortRange{{Protocol: protocol, First: number, Last: number}}
}

func (t *Traffic) addDoors(p *place, spec api.Service) {
	if p.onHost {
		t.doors = append(t.doors, &door{to: p, sources: everyone, ports: allPorts, nodePorts: allPorts, by: "host network"})
	}
	for _, publish := range spec.Publish {
		d := &door{to: p, ports: onePort(publish.Protocol, publish.To), nodePorts: onePort(publish.Protocol, publish.Port), by: "published as " + publish.NodePort()}
		d.address, _ = netip.ParseAddr(publish.Address)
		d.everywhere = !publish.Host && publish.Address == ""
		var open bool
		if d.sources, open = t.rules.Sources(p.WorkloadKey(), publish); open {
			d.sources = everyone
		}
		if d.address.IsLoopback() {
			if !slices.ContainsFunc(d.sources.CIDRs, Loopback.Overlaps) {
				continue
			}
			d.sources = Side{CIDRs: []netip.Prefix{Loopback}}
		}
		t.doors = append(t.doors, d)
	}
	for _, route := range spec.Routes {
		t.doors = append(t.doors, &door{
			to: p, sources: everyone, ports: onePort(api.TCP, cmp.Or(route.Port, 80)), nodePorts: append(onePort(api.TCP, 80), onePort(api.TCP, 443)...),
			everywhere: true, by: "route " + route.Host + strings.TrimSuffix(route.Path, "/"),
		})
	}
	for _, r := range t.rules.To[p.WorkloadKey()] {
		if spec.Floating != "" && r.From.beyond() {
			t.doors = append(t.doors, &door{to: p, sources: r.From, ports: r.Ports, by: "floating address"})
		}
	}
}

// beyond reports whether the side has an end that is not a workload.
func (s Side) beyond() bool { return s.Outside || len(s.CIDRs)+len(s.Hosts) > 0 }

// touches reports whether a side names any part of an end that is beyond the cluster. Nothing is known of a host's addresses but that they are outside.
func (s Side) touches(end api.End, nodes []netip.Addr) bool {
	hasOutside := func(cidr netip.Prefix) bool {
		inside := func(other netip.Prefix) bool { return other.Overlaps(cidr) && other.Bits() <= cidr.Bits() }
		return !inside(LinkLocal) && !inside(Loopback) && (!cidr.IsSingleIP() || !slices.Contains(nodes, cidr.Addr()))
	}
	switch {
	case end.Outside || end.CIDR.Bits() == 0:
		return s.Outside || len(s.Hosts) > 0 || slices.ContainsFunc(s.CIDRs, func(cidr netip.Prefix) bool { return !end.Outside || hasOutside(cidr) })
	case end.Host != "":
		return party{End: end}.covered(s, nodes) || slices.ContainsFunc(s.Hosts, func(host string) bool { return api.MatchesHost(end.Host, host) })
	}
	return s.Outside && hasOutside(end.CIDR) || slices.ContainsFunc(s.CIDRs, end.CIDR.Overlaps)
}

// namesNode reports whether a side has the given address of a node, or without one that of any.
func (t *Traffic) namesNode(s Side, address netip.Addr) bool {
	return slices.ContainsFunc(s.CIDRs, func(cidr netip.Prefix) bool {
		return cidr.Contains(address) || !address.IsValid() && (cidr.Overlaps(nodeLinks) || slices.ContainsFunc(t.nodes, cidr.Contains))
	})
}

// joined reports whether a rule from one workload to the other lets anything through.
func joined(from, to *place) bool {
	return to != nil && (!from.pool || !to.pool) && (from.networks == nil || to.networks == nil ||
		slices.ContainsFunc(from.networks, func(network string) bool { return slices.Contains(to.networks, network) }))
}

// nameFor spells a workload as a rule of the given blueprint would.
func (p *place) nameFor(tenant, blueprint string) string {
	switch {
	case p.Tenant != tenant:
		return p.WorkloadKey()
	case p.Blueprint != blueprint:
		return p.Name()
	}
	return p.Workload.Workload
}

func spell(ports []api.PortRange) (texts []string) {
	for _, r := range ports {
		texts = append(texts, r.String())
	}
	return texts
}
