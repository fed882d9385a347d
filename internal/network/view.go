//go:build linux

// Package network gives a node's instances their links, addresses and traffic rules.
//
// Each network is a namespace that holds a bridge, a link to the host and its
// own nftables tables. What should be there is computed from a View as plain
// values; a Host then makes the kernel match.
package network

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/link"
)

// A View is the desired state of one network. Its lists are in a stable order.
type View struct {
	Tenant string
	link.Network
	Services  []link.Service
	Endpoints []link.Endpoint
	Policies  []link.Policy
}

var (
	linkLocal = netip.MustParsePrefix("169.254.0.0/16")
	loopback  = netip.MustParsePrefix("127.0.0.0/8")
)

// A rule is a blueprint's rule with its ends parsed.
type rule struct {
	// name is derived from the content, so that a rule keeps its chains while others change.
	name     string
	from, to side
	ports    []api.PortRange
}

type side struct {
	workloads []string
	cidrs     []netip.Prefix
	outside   bool
}

func parseSide(policy link.Policy, texts []string) (s side) {
	for _, text := range texts {
		switch end, err := api.ParseEnd(text, policy.Blueprint); {
		case err != nil: // what cannot be read allows nothing
		case end.Outside:
			s.outside = true
		case end.IsWorkload():
			s.workloads = append(s.workloads, link.Workload{Tenant: policy.Tenant, Blueprint: end.Blueprint, Workload: end.Workload}.WorkloadKey())
		default:
			s.cidrs = append(s.cidrs, end.CIDR)
		}
	}
	return s
}

func (r *rule) coversPort(protocol api.Protocol, port int) bool {
	return slices.ContainsFunc(r.ports, func(ports api.PortRange) bool { return ports.Contains(protocol, port) })
}

// A policy is a view with its rules parsed and indexed.
type policy struct {
	View
	// nodes holds the addresses of the nodes themselves.
	nodes []netip.Addr
	rules []*rule
	// rulesFrom and members are by workload key.
	rulesFrom map[string][]*rule
	members   map[string][]link.Endpoint
	byAddress map[netip.Addr]link.Endpoint
	published []publication
}

func compile(view View, nodes []netip.Addr) *policy {
	p := &policy{
		View: view, nodes: nodes, rulesFrom: map[string][]*rule{},
		members: map[string][]link.Endpoint{}, byAddress: map[netip.Addr]link.Endpoint{},
	}
	for _, endpoint := range view.Endpoints {
		p.members[endpoint.WorkloadKey()] = append(p.members[endpoint.WorkloadKey()], endpoint)
		p.byAddress[endpoint.Address] = endpoint
	}
	seen := map[string]bool{}
	for _, declared := range view.Policies {
		for _, text := range declared.Rules {
			r := &rule{
				name: hashName(fmt.Sprintf("%s:%s%q", declared.Tenant, declared.Blueprint, text)),
				from: parseSide(declared, text.From), to: parseSide(declared, text.To),
			}
			if seen[r.name] {
				continue
			}
			seen[r.name] = true
			for _, ports := range text.Ports {
				if parsed, err := api.ParsePortRange(ports); err == nil {
					r.ports = append(r.ports, parsed)
				}
			}
			p.rules = append(p.rules, r)
			for _, workload := range r.from.workloads {
				p.rulesFrom[workload] = append(p.rulesFrom[workload], r)
			}
		}
	}
	p.published = p.publications()
	return p
}

// allows reports whether an instance may open a connection. It is the twin of
// the forward chain, and to is the address after balancing.
func (p *policy) allows(from, to netip.Addr, protocol api.Protocol, port int) bool {
	source, known := p.byAddress[from]
	return known && slices.ContainsFunc(p.rulesFrom[source.WorkloadKey()], func(r *rule) bool {
		if !r.coversPort(protocol, port) {
			return false
		}
		if p.Range.Contains(to) {
			target, known := p.byAddress[to]
			return known && slices.Contains(r.to.workloads, target.WorkloadKey())
		}
		return anyContains(r.to.cidrs, to) || r.to.outside && isOutside(to, p.nodes)
	})
}

func isOutside(address netip.Addr, nodes []netip.Addr) bool {
	return !linkLocal.Contains(address) && !loopback.Contains(address) && !slices.Contains(nodes, address)
}

func anyContains(cidrs []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
}

// A publication is one published port.
type publication struct {
	api.Publish
	workload string
	// inner is the port on the network's side of the uplink. It stands for this
	// publication alone, since two may have one port on different addresses.
	inner int
	// sources is who may connect, unless open is set.
	sources side
	open    bool
}

func (p *policy) publications() (all []publication) {
	taken := map[int]bool{}
	for _, service := range p.Services {
		for _, publish := range service.Publish {
			pub := publication{Publish: publish, workload: service.WorkloadKey(), open: len(publish.From) == 0}
			pub.sources = parseSide(link.Policy{}, publish.From)
			for _, r := range p.rules {
				if !pub.open && slices.Contains(r.to.workloads, pub.workload) && r.coversPort(publish.Protocol, publish.To) {
					pub.sources.cidrs = append(pub.sources.cidrs, r.from.cidrs...)
					pub.sources.outside = pub.sources.outside || r.from.outside
				}
			}
			hash := fnv.New32a()
			fmt.Fprint(hash, pub.workload, publish.NodePort(), publish.To)
			for pub.inner = int(hash.Sum32()%65535) + 1; taken[pub.inner] && len(taken) < 65535; {
				pub.inner = pub.inner%65535 + 1
			}
			taken[pub.inner] = true
			all = append(all, pub)
		}
	}
	return all
}

func (pub publication) admits(source netip.Addr, nodes []netip.Addr) bool {
	return pub.open || anyContains(pub.sources.cidrs, source) || pub.sources.outside && isOutside(source, nodes)
}

// zone returns the names that the network's instances can resolve.
func (p *policy) zone(namespacePath string) dns.Zone {
	zone := dns.Zone{
		Namespace: namespacePath, Address: p.Gateway(), Range: p.Range,
		Names: map[string]netip.Addr{}, Clients: map[netip.Addr]dns.Client{},
	}
	for _, endpoint := range p.Endpoints {
		zone.Names[api.InstanceName(endpoint.Workload.Workload, endpoint.Index)+"."+endpoint.Blueprint] = endpoint.Address
		zone.Clients[endpoint.Address] = dns.Client{
			Blueprint: endpoint.Blueprint,
			Forward:   slices.ContainsFunc(p.rulesFrom[endpoint.WorkloadKey()], func(r *rule) bool { return r.to.outside || len(r.to.cidrs) > 0 }),
		}
	}
	for _, service := range p.Services {
		zone.Names[service.Workload.Workload+"."+service.Blueprint] = service.Address
	}
	return zone
}

// hashName keeps users' text out of the names of chains and sets.
func hashName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:10])
}
