//go:build linux

package network

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/hostler/hostler/internal/policy"
)

// An attached network is one as the host sees it: a link, and the two addresses on it.
type attached struct {
	*layout
	uplink
}

// hostTable returns our one table in the host's namespace. It publishes ports, translates outbound
// traffic, takes VXLAN only from nodes, and keeps the opened links from routing anything else.
func hostTable(name string, f *facts, networks []attached, openedLinks []string) *table {
	t := newTable(nftables.TableFamilyIPv4, name)
	t.addressSet(nodesSet, f.nodes)
	// Without the first match, a neighbour could reach a port on 127.0.0.1 by sending to that address.
	t.chain("prerouting", nat(nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)).
		add(destination.beyond(policy.Loopback), toThisHost, jump("published"))
	t.chain("output", nat(nftables.ChainHookOutput, nftables.ChainPriorityNATDest)).add(toThisHost, jump("published"))
	published := t.chain("published", nil)
	postrouting := t.chain("postrouting", nat(nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource))
	peers := t.set("peers", nftables.TypeIPAddr)
	for _, peer := range f.others {
		peers.put("", peer.Address.AsSlice())
	}
	guard := func(name string, point *nftables.ChainHook) *chain {
		return t.chain(name, filter(point, nftables.ChainPolicyAccept))
	}
	input := guard("guard-input", nftables.ChainHookInput).add(isOverlay, notInSet("peers", source), drop)
	forward, output := guard("guard-forward", nftables.ChainHookForward), guard("guard-output", nftables.ChainHookOutput)
	for _, c := range []*chain{input, forward, output} {
		c.add(established, accept).add(redirected, accept)
	}
	for _, n := range networks {
		for _, pub := range n.published {
			addPublication(published, input, pub, redirect(address(n.inside), pub.inner))
		}
	}
	// Broadcast addresses and local routes lead to the node's own programs too, and so are not "outside".
	toNode := t.chain("to-node", nil)
	for _, r := range f.rules.Rules {
		for _, cidr := range r.To.CIDRs {
			if !r.To.OffNodes {
				toNode.add(destination.within(cidr), accept)
			}
		}
	}
	toNode.add(drop)
	for _, n := range networks {
		toUplink := outLink.is(linkName(n.name))
		postrouting.add(source.is(n.inside.AsSlice()), masquerade).
			// Replies to these sources would not find their way back out of the namespace.
			add(toUplink, source.within(policy.Loopback), masquerade).
			add(toUplink, source.within(n.Range), masquerade)
		input.add(inLink.is(linkName(n.name)), jump("to-node"))
		for _, c := range []*chain{forward, output} {
			for _, floating := range slices.SortedFunc(maps.Keys(n.floating), netip.Addr.Compare) {
				c.add(toUplink, destination.is(floating.AsSlice()), accept)
			}
			c.add(toUplink, drop)
		}
	}
	for _, opened := range openedLinks {
		// Frames that one of the host's own bridges passes on come in and go out by the same link.
		forward.add(inLink.is(linkName(opened)), outLink.isNot(linkName(opened)), drop)
	}
	return t
}

func addPublication(published, input *chain, pub publication, deliver clause) {
	arrives := toPort(pub.Protocol, pub.Port)
	if local, err := netip.ParseAddr(pub.Address); err == nil {
		arrives = append(arrives, destination.is(local.AsSlice())...)
	}
	if pub.open {
		published.add(arrives, deliver)
		return
	}
	for _, from := range sourcesOf(pub.sources) {
		published.add(arrives, from, deliver)
	}
	input.add(arrives, drop)
}
