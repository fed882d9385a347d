//go:build linux

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
)

// A flow is a tracked connection. Rules judge only its first packet, so one
// that they would no longer admit must be deleted.
type flow struct {
	protocol api.Protocol
	from     netip.Addr
	// asked is where the client sent it, and reached is where it went after translation.
	asked, reached netip.AddrPort
}

// staleFlows adapts a judgement of flows to netlink's filter.
type staleFlows func(flow) bool

func (stale staleFlows) MatchConntrackFlow(tracked *netlink.ConntrackFlow) bool {
	f := flow{
		from:    addrOf(tracked.Forward.SrcIP),
		asked:   netip.AddrPortFrom(addrOf(tracked.Forward.DstIP), tracked.Forward.DstPort),
		reached: netip.AddrPortFrom(addrOf(tracked.Reverse.SrcIP), tracked.Reverse.SrcPort),
	}
	switch tracked.Forward.Protocol {
	case unix.IPPROTO_TCP:
		f.protocol = api.TCP
	case unix.IPPROTO_UDP:
		f.protocol = api.UDP
	}
	return stale(f)
}

// openFlows connects to the connection tracking of a namespace. The socket is
// kept open, because closing a netfilter socket waits for a grace period of the kernel.
func openFlows(namespace netns.NsHandle) (*netlink.Handle, error) {
	return netlink.NewHandleAt(namespace, unix.NETLINK_NETFILTER)
}

func deleteFlows(flows *netlink.Handle, stale staleFlows) error {
	_, err := flows.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, stale)
	// A flow may end by itself between being listed and being deleted.
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("end connections that are no longer allowed: %w", err)
	}
	return nil
}

// staleInside judges a flow in the network's namespace.
func (p *policy) staleInside(f flow) bool {
	target, known := p.byAddress[f.reached.Addr()]
	switch {
	case f.reached.Addr() == p.Gateway():
		return false
	case f.protocol == api.UDP && f.asked != f.reached && !target.Ready:
		return true // UDP never closes, so it would stay with an instance that has left the balancer
	case p.Range.Contains(f.from):
		return !p.allows(f.from, f.reached.Addr(), f.protocol, int(f.reached.Port()))
	}
	return !known
}

// staleOnHost judges a flow in the host's namespace.
func (n attached) staleOnHost(f flow) bool {
	if f.reached.Addr() == n.inside {
		return !slices.ContainsFunc(n.published, func(pub publication) bool {
			return pub.inner == int(f.reached.Port()) && pub.admits(f.from, n.nodes)
		})
	}
	// A UDP client that began before its port was published would never be translated.
	toNode := loopback.Contains(f.asked.Addr()) || slices.Contains(n.nodes, f.asked.Addr())
	return f.protocol == api.UDP && toNode && f.asked == f.reached && slices.ContainsFunc(n.published, func(pub publication) bool {
		return pub.Protocol == api.UDP && pub.Port == int(f.asked.Port())
	})
}

// withdraws reports whether p takes away anything that old allowed, since listing flows is not free.
func (p *policy) withdraws(old *policy) bool {
	if old == nil || !slices.Equal(old.nodes, p.nodes) {
		return true
	}
	for _, was := range old.Endpoints {
		if is := p.byAddress[was.Address]; is.Workload != was.Workload || was.Ready && !is.Ready {
			return true
		}
	}
	kept := map[string]bool{}
	for _, r := range p.rules {
		kept[r.name] = true
	}
	return slices.ContainsFunc(old.rules, func(r *rule) bool { return !kept[r.name] })
}

func (p *policy) republishes(old *policy) bool {
	return old == nil || !reflect.DeepEqual(old.published, p.published)
}
