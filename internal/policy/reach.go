package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// A World is all that decides whether a connection is let through.
type World struct {
	Policies []link.Policy
	// Services is by workload key.
	Services map[string]link.Service
	// Floating holds the ranges of floating addresses, which instances reach only by rules between workloads.
	Floating []netip.Prefix
	// The rest is known only to a cluster.
	Endpoints []link.Endpoint
	Ranges    map[string]netip.Prefix
	Nodes     []netip.Addr
}

// WorldOf returns the world in which only the given blueprints exist. They have their tenants filled in.
func WorldOf(blueprints []api.Blueprint) World {
	w := World{Services: map[string]link.Service{}}
	for _, b := range blueprints {
		w.Policies = append(w.Policies, link.Policy{Tenant: b.Tenant, Blueprint: b.Name, Rules: b.Allow})
		for _, network := range b.Networks {
			if cidr, _ := network.Prefix(); network.Floating {
				w.Floating = append(w.Floating, cidr)
			}
		}
		for name, spec := range b.Workloads() {
			service := link.Service{Workload: link.Workload{Tenant: b.Tenant, Blueprint: b.Name, Workload: name}, Publish: spec.Publish, Routes: spec.Routes, Pool: spec.Stock != nil, HostNetwork: spec.HostNetwork}
			for _, network := range spec.NetworkNames() {
				service.Interfaces = append(service.Interfaces, link.Interface{Network: link.NetworkKey(b.Tenant, network)})
			}
			if spec.Floating != "" {
				service.Floating = []link.Interface{{Network: link.NetworkKey(b.Tenant, spec.Floating)}}
			}
			w.Services[service.WorkloadKey()] = service
		}
	}
	return w
}

// A Question asks about one connection. Its ends are spelt as in a rule of Blueprint, which may be empty, and may also name instances.
type Question struct {
	Tenant, Blueprint, From, To, Port string
	// Sees is what the asker may learn of. Nil is all.
	Sees api.Sight
}

// A party is an end with its workload found.
type party struct {
	api.End
	service link.Service
}

// covered reports whether a side names all of an end that is beyond the cluster.
func (p party) covered(side Side, nodes []netip.Addr) bool {
	if p.CIDR.IsValid() {
		return side.coversAll(p.CIDR, nodes)
	}
	return side.Outside || slices.ContainsFunc(side.CIDRs, func(cidr netip.Prefix) bool { return cidr.Bits() == 0 }) ||
		slices.ContainsFunc(side.Hosts, func(pattern string) bool { return api.MatchesHost(pattern, p.Host) })
}

// coversAll is Covers for every address of a range. It halves the range until each part has one answer.
func (s Side) coversAll(whole netip.Prefix, nodes []netip.Addr) bool {
	if outside := !LinkLocal.Overlaps(whole) && !Loopback.Overlaps(whole) && !slices.ContainsFunc(nodes, whole.Contains); outside && s.Outside || !outside && s.OffNodes {
		return outside
	}
	s.CIDRs = slices.DeleteFunc(slices.Clone(s.CIDRs), func(cidr netip.Prefix) bool { return !cidr.Overlaps(whole) })
	if slices.ContainsFunc(s.CIDRs, func(cidr netip.Prefix) bool { return cidr.Bits() <= whole.Bits() }) {
		return true
	}
	if whole.IsSingleIP() {
		return false
	}
	upper, bit := whole.Addr().As4(), whole.Bits()
	upper[bit/8] |= 0x80 >> (bit % 8)
	return s.coversAll(netip.PrefixFrom(whole.Addr(), bit+1), nodes) && s.coversAll(netip.PrefixFrom(netip.AddrFrom4(upper), bit+1), nodes)
}

// find reads an end. An address is looked for on the given networks, or on the default one.
func (w World) find(q Question, text string, on []link.Interface) (party, error) {
	end, err := api.ParseEnd(text, q.Blueprint)
	if err != nil || end.Outside || end.Host != "" {
		return party{End: end}, err
	}
	workload := WorkloadOf(end, q.Tenant)
	if !end.IsWorkload() {
		if workload = w.owner(end.CIDR, on); workload.Workload == "" {
			return party{End: end}, nil
		}
	}
	owner, _, _ := api.SplitInstanceName(workload.Workload)
	for _, candidate := range []link.Workload{workload, workload.Sibling(owner)} {
		if service, ok := w.Services[candidate.WorkloadKey()]; ok {
			return party{End: api.End{Workload: candidate.Workload}, service: service}, nil
		}
	}
	if !q.Sees(workload.Tenant) { // whether it exists is not the asker's to learn
		return party{End: api.End{Workload: workload.Workload}, service: link.Service{Workload: workload}}, nil
	}
	var known []string
	for _, key := range slices.Sorted(maps.Keys(w.Services)) {
		name := strings.TrimPrefix(key, q.Tenant+":")
		if w.Services[key].Workload.Workload == text {
			return party{}, fmt.Errorf("no workload is named %q; did you mean %q?", text, name)
		}
		known = append(known, strings.TrimPrefix(name, q.Blueprint+"/"))
	}
	return party{}, fmt.Errorf("no workload is named %q; %s", text, api.Suggest(text, known))
}

func (w World) owner(cidr netip.Prefix, on []link.Interface) link.Workload {
	if len(on) == 0 {
		on = []link.Interface{{Network: api.DefaultNetwork}}
	}
	has := func(interfaces []link.Interface) bool {
		return cidr.IsSingleIP() && slices.ContainsFunc(on, func(i link.Interface) bool { return link.AddressOn(interfaces, i.Network) == cidr.Addr() })
	}
	for _, endpoint := range w.Endpoints {
		if has(endpoint.Interfaces) {
			return endpoint.Workload
		}
	}
	for _, service := range w.Services {
		if has(service.Interfaces) || slices.ContainsFunc(service.Floating, func(i link.Interface) bool { return cidr.IsSingleIP() && i.Address == cidr.Addr() }) {
			return service.Workload
		}
	}
	return link.Workload{}
}

// Reach answers a question. An error means that the question is at fault.
func (w World) Reach(q Question) (api.Reachability, error) {
	ports, err := api.ParsePortRange(q.Port)
	if err != nil || ports.First != ports.Last || ports.Protocol == api.AllProtocols {
		return api.Reachability{}, fmt.Errorf("%q is not one port; write it like 5432 or 53/udp", q.Port)
	}
	if q.Sees == nil {
		q.Sees = api.SeesAll
	}
	rules, port := Compile(w.Policies), Port{ports.Protocol, ports.First}
	w = w.seenBy(rules, q.Sees)
	from, err := w.find(q, q.From, nil)
	if err != nil {
		return api.Reachability{}, err
	}
	to, err := w.find(q, q.To, from.service.Interfaces)
	if err != nil {
		return api.Reachability{}, err
	}
	seen := func(p party) bool { return p.IsWorkload() && q.Sees(p.service.Tenant) }
	denied := fmt.Sprintf("no rule allows %s to %s on %s", q.From, q.To, ports)
	switch {
	case from.Host != "" || !from.IsWorkload() && !to.IsWorkload():
		return api.Reachability{}, errors.New("ask about a workload and another end; a host name can only be the target")
	case !seen(from) && !seen(to):
		return api.Reachability{}, errors.New("neither end is a workload of a tenant that you can view; ask about one that is")
	case from.service.HostNetwork || to.service.HostNetwork:
		return w.onHost(rules, from, to, port), nil
	case !from.IsWorkload():
		return w.inbound(rules, from, to.service, port, denied), nil
	case to.IsWorkload():
		return between(rules, from.service, to.service, port, q.Sees, denied), nil
	}
	return verdict(First(rules.From[from.service.WorkloadKey()], port, func(r *Rule) bool {
		inside := slices.ContainsFunc(from.service.Interfaces, func(i link.Interface) bool { return w.Ranges[i.Network].Overlaps(to.CIDR) })
		return !inside && !slices.ContainsFunc(w.Floating, to.CIDR.Overlaps) && to.covered(r.To, w.Nodes)
	}), denied), nil
}

func verdict(r *Rule, denied string) api.Reachability {
	if r == nil {
		return api.Reachability{Reason: denied}
	}
	return api.Reachability{Allowed: true, Rule: &r.Text, Blueprint: r.Blueprint, Reason: r.Blueprint + " allows " + r.Text.String()}
}

func between(rules *Set, from, to link.Service, port Port, sees api.Sight, denied string) api.Reachability {
	p, always := pair{from.WorkloadKey(), to.WorkloadKey()}, func(*Rule) bool { return true }
	rule := rules.Between(p.from, p.to, port)
	// What each side declares is told only to those who see it.
	var offer, consent *Rule
	if sees(from.Tenant) {
		offer = First(rules.offers[p], port, always)
	}
	if sees(to.Tenant) {
		consent = First(rules.consents[p], port, always)
	}
	shared := slices.ContainsFunc(from.Interfaces, func(i link.Interface) bool {
		return slices.ContainsFunc(to.Interfaces, func(j link.Interface) bool { return i.Network == j.Network })
	})
	switch {
	case from.Pool && to.Pool:
		return api.Reachability{Reason: "the instances of pools reach each other only if they belong to one lease, whatever the rules say"}
	case rule != nil && !shared:
		return api.Reachability{Reason: "a rule allows it, but they are on no common network"}
	case rule != nil:
		rule = cmp.Or(offer, consent, rule) // they have the text for this port
	case offer != nil:
		denied = fmt.Sprintf("a rule between tenants needs both to declare it, and %s does not", to.BlueprintKey())
	case consent != nil:
		denied = fmt.Sprintf("a rule between tenants needs both to declare it, and %s does not", from.BlueprintKey())
	}
	answer := verdict(rule, denied)
	if answer.Allowed && to.Pool {
		answer.Reason += ", but not to an instance that is lent to a tenant other than " + from.Tenant
	}
	return answer
}

// inbound takes the port for the node's or the instance's, since people ask in both ways.
func (w World) inbound(rules *Set, from party, to link.Service, port Port, denied string) api.Reachability {
	for _, publish := range to.Publish {
		if publish.Protocol != port.Protocol || publish.Port != port.Number && publish.To != port.Number ||
			strings.HasPrefix(publish.Address, "127.") && !Loopback.Overlaps(from.CIDR) {
			continue
		}
		if sources, open := rules.Sources(to.WorkloadKey(), publish); open || from.covered(sources, w.Nodes) {
			reason := fmt.Sprintf("%s publishes port %d as %s", to.Blueprint, publish.To, publish.NodePort())
			if publish.Host {
				reason += ", only on the nodes that have an instance"
			}
			return api.Reachability{Allowed: true, Blueprint: to.Blueprint, Reason: reason}
		}
	}
	if verdict := routed(to, port); verdict.Allowed {
		return verdict
	}
	rule := First(rules.To[to.WorkloadKey()], port, func(r *Rule) bool { return from.covered(r.From, w.Nodes) })
	if rule != nil && len(to.Floating) == 0 {
		return api.Reachability{Reason: "a rule allows it, but traffic from beyond the cluster arrives only at published ports and floating addresses"}
	}
	return verdict(rule, denied)
}
