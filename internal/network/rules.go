//go:build linux

package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
)

const nodesSet = "nodes"

// antiSpoofing lets a bridge port send only IPv4 and ARP, and only as the instance behind it.
// The other rules can therefore take a source address for an identity.
func (p *policy) antiSpoofing() *table {
	t := newTable(nftables.TableFamilyBridge, "hostler-ports")
	ports := t.set("ports", nftables.TypeIFName, nftables.TypeEtherAddr, nftables.TypeIPAddr)
	for _, endpoint := range p.Endpoints {
		ports.put("", linkName(portName(endpoint.Address)), macOf(endpoint.Address), endpoint.Address.AsSlice())
	}
	// Before br_netfilter, at priority 0, shows the frame to the ip family.
	early := &hook{nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRef(-200), nftables.ChainPolicyDrop}
	t.chain("prerouting", early).
		add(etherType.is(bigEndian16(unix.ETH_P_IP)), inSet("ports", inLink, sourceMAC, source), accept).
		add(etherType.is(bigEndian16(unix.ETH_P_ARP)), inSet("ports", inLink, sourceMAC, arpSender), inSet("ports", inLink, arpSenderMAC, arpSender), accept)
	return t
}

// traffic returns the table that balances, filters and translates inside the network's namespace.
func (p *policy) traffic() *table {
	t := newTable(nftables.TableFamilyIPv4, "hostler")
	t.addressSet(nodesSet, p.nodes)
	p.addBalancing(t)
	p.addFiltering(t)
	selves := t.set("selves", nftables.TypeIPAddr, nftables.TypeIPAddr)
	for _, endpoint := range p.Endpoints {
		selves.put("", endpoint.Address.AsSlice(), endpoint.Address.AsSlice())
	}
	t.chain("postrouting", nat(nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)).
		add(outLink.is(linkName(uplinkName)), masquerade).
		// An instance that is balanced to itself would refuse a packet from its own address.
		add(inSet("selves", source, destination), appearAs(p.Gateway()))
	return t
}

// addBalancing sends connections for service addresses and published ports to the ready instances in turn.
func (p *policy) addBalancing(t *table) {
	services := t.mapTo(nftables.TypeVerdict, "services", nftables.TypeIPAddr)
	published := t.mapTo(nftables.TypeVerdict, "published", nftables.TypeInetProto, nftables.TypeInetService)
	t.chain("prerouting", nat(nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)).
		add(inLink.isNot(linkName(uplinkName)), dispatch("services", destination)).
		add(inLink.is(linkName(uplinkName)), toThisHost, dispatch("published", transport, destinationPort))
	next := map[string]clause{}
	for _, service := range p.Services {
		name := "service-" + hashName(service.WorkloadKey())
		backends := t.mapTo(nftables.TypeIPAddr, name, nftables.TypeMark)
		for _, endpoint := range p.members[service.WorkloadKey()] {
			if endpoint.Ready {
				backends.put(string(endpoint.Address.AsSlice()), binary.NativeEndian.AppendUint32(nil, uint32(len(backends.elements))))
			}
		}
		services.put(name, service.Address.AsSlice())
		if c := t.chain(name, nil); len(backends.elements) > 0 {
			next[service.WorkloadKey()] = nextOf(name, len(backends.elements))
			c.add(redirect(next[service.WorkloadKey()], 0))
		}
	}
	for _, pub := range p.published {
		name := fmt.Sprint("published-", pub.inner)
		published.put(name, []byte{protocolNumber(pub.Protocol)}, bigEndian16(pub.inner))
		if c := t.chain(name, nil); next[pub.workload] != nil {
			c.add(transport.is([]byte{protocolNumber(pub.Protocol)}), redirect(next[pub.workload], pub.To))
		}
	}
}

// addFiltering drops what no rule allows. A new connection looks up its source's
// workload and walks only that workload's rules, however many others there are.
func (p *policy) addFiltering(t *table) {
	fromUplink := inLink.is(linkName(uplinkName))
	t.chain("refuse", nil).add(resetTCP).add(portUnreachable)
	t.chain("input", filter(nftables.ChainHookInput, nftables.ChainPolicyDrop)).
		add(established, accept).
		add(fromUplink, jump("refuse")). // a published port with no ready instance
		add(destination.is(p.Gateway().AsSlice()), toPort(api.UDP, 53), accept).
		add(destination.is(p.Gateway().AsSlice()), toPort(api.TCP, 53), accept)
	t.chain("forward", filter(nftables.ChainHookForward, nftables.ChainPolicyDrop)).
		add(established, accept).
		add(invalid, drop).
		add(fromUplink, redirected, accept).
		add(fromUplink, drop).
		add(dispatch("sources", source)).
		add(count)
	t.chain("allowed", nil).
		add(destination.within(p.Network.Services()), jump("refuse")). // no instance was ready to balance to
		add(accept)

	serviceAddresses := map[string]netip.Addr{}
	for _, service := range p.Services {
		serviceAddresses[service.WorkloadKey()] = service.Address
	}
	for _, r := range p.rules {
		p.addRule(t, r, serviceAddresses)
	}
	sources := t.mapTo(nftables.TypeVerdict, "sources", nftables.TypeIPAddr)
	for workload, rules := range p.rulesFrom {
		name := "from-" + hashName(workload)
		c := t.chain(name, nil)
		for _, r := range rules {
			c.add(jump("rule-" + r.name))
		}
		for _, endpoint := range p.members[workload] {
			sources.put(name, endpoint.Address.AsSlice())
		}
	}
}

func (p *policy) addRule(t *table, r *rule, serviceAddresses map[string]netip.Addr) {
	ports := t.chain("ports-"+r.name, nil)
	for _, portRange := range r.ports {
		ports.add(toPorts(portRange), jump("allowed"))
	}
	c, checkPorts := t.chain("rule-"+r.name, nil), jump("ports-"+r.name)
	if len(r.to.workloads) > 0 {
		var targets []netip.Addr
		for _, workload := range r.to.workloads {
			if address, ok := serviceAddresses[workload]; ok {
				targets = append(targets, address)
			}
			for _, endpoint := range p.members[workload] {
				targets = append(targets, endpoint.Address)
			}
		}
		t.addressSet("to-"+r.name, targets)
		c.add(inSet("to-"+r.name, destination), checkPorts)
	}
	for _, cidr := range r.to.cidrs {
		c.add(destination.beyond(p.Range), destination.within(cidr), checkPorts)
	}
	if r.to.outside {
		c.add(destination.beyond(p.Range), outside(destination), checkPorts)
	}
}

// An attached network is one as the host sees it: a link, and the two addresses on it.
type attached struct {
	*policy
	uplink
}

// hostTable returns our one table in the host's namespace. It publishes ports,
// translates outbound traffic, and keeps the opened links from routing anything else.
func hostTable(name string, networks []attached, nodes []netip.Addr, openedLinks []string) *table {
	t := newTable(nftables.TableFamilyIPv4, name)
	t.addressSet(nodesSet, nodes)
	// Without the first match, a neighbour could reach a port on 127.0.0.1 by sending to that address.
	t.chain("prerouting", nat(nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)).
		add(destination.beyond(loopback), toThisHost, jump("published"))
	t.chain("output", nat(nftables.ChainHookOutput, nftables.ChainPriorityNATDest)).add(toThisHost, jump("published"))
	published := t.chain("published", nil)
	postrouting := t.chain("postrouting", nat(nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource))
	guard := func(name string, point *nftables.ChainHook) *chain {
		return t.chain(name, filter(point, nftables.ChainPolicyAccept)).add(established, accept).add(redirected, accept)
	}
	input := guard("guard-input", nftables.ChainHookInput)
	named := t.chain("named", nil)
	forward := guard("guard-forward", nftables.ChainHookForward)
	output := guard("guard-output", nftables.ChainHookOutput)
	for _, n := range networks {
		toUplink := outLink.is(linkName(n.name))
		postrouting.add(source.is(n.inside.AsSlice()), masquerade).
			// Replies to these sources would not find their way back out of the namespace.
			add(toUplink, source.within(loopback), masquerade).
			add(toUplink, source.within(n.Range), masquerade)
		// Broadcast addresses and local routes lead to the node's own programs too, and so are not "outside".
		fromUplink := inLink.is(linkName(n.name))
		for _, r := range n.rules {
			for _, cidr := range r.to.cidrs {
				input.add(fromUplink, destination.within(cidr), jump("named"))
			}
		}
		input.add(fromUplink, drop)
		forward.add(toUplink, drop)
		output.add(toUplink, drop)
		for _, pub := range n.published {
			addPublication(published, []*chain{input, named}, pub, redirect(address(n.inside), pub.inner))
		}
	}
	named.add(accept)
	for _, opened := range openedLinks {
		// Frames that one of the host's own bridges passes on come in and go out by the same link.
		forward.add(inLink.is(linkName(opened)), outLink.isNot(linkName(opened)), drop)
	}
	return t
}

func addPublication(published *chain, inputs []*chain, pub publication, deliver clause) {
	arrives := toPort(pub.Protocol, pub.Port)
	if local, err := netip.ParseAddr(pub.Address); err == nil {
		arrives = append(arrives, destination.is(local.AsSlice())...)
	}
	if pub.open {
		published.add(arrives, deliver)
		return
	}
	for _, cidr := range pub.sources.cidrs {
		published.add(arrives, source.within(cidr), deliver)
	}
	if pub.sources.outside {
		published.add(arrives, outside(source), deliver)
	}
	for _, input := range inputs {
		input.add(arrives, drop)
	}
}
