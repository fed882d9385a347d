//go:build linux

package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// A Flow is a connection as one node tracks it. A service's address is translated on the client's node,
// so the same connection looks different on the two nodes that it passes.
type Flow struct {
	Network  int          `json:"network"`
	Protocol api.Protocol `json:"protocol"`
	// The client sends From to Asked, and the server gets that as Seen to Reached.
	From    netip.AddrPort `json:"from"`
	Asked   netip.AddrPort `json:"asked"`
	Seen    netip.AddrPort `json:"seen"`
	Reached netip.AddrPort `json:"reached"`
	Mark    uint32         `json:"mark,omitempty"`
	// State is the kernel's for TCP, and Seconds is how long the flow may stay idle.
	State    uint8  `json:"state,omitempty"`
	Seconds  uint32 `json:"seconds"`
	Answered bool   `json:"answered,omitempty"`
}

// onward returns the flow as it is after translation.
func (f Flow) onward() Flow {
	f.From, f.Asked = f.Seen, f.Reached
	return f
}

// open leaves out what the client will begin again, and what has ended.
func (f Flow) open() bool {
	if f.Protocol == api.TCP {
		return f.State >= nl.TCP_CONNTRACK_SYN_RECV && f.State <= nl.TCP_CONNTRACK_LAST_ACK
	}
	return f.Protocol == api.UDP && (f.Answered || !f.cameIn())
}

// wentOut says that the node gave the flow its own address, and cameIn that it took it at a published port for an instance of its own.
func (f Flow) wentOut() bool { return f.Seen != f.From && transitBlock.Contains(f.Seen.Addr()) }
func (f Flow) cameIn() bool {
	return f.Asked != f.Reached && transitBlock.Contains(f.Asked.Addr()) && f.Seen == f.From
}

// belongsTo leaves out an instance's talk with its node, which cannot move.
func (f Flow) belongsTo(p port) bool {
	from, to := f.From.Addr(), f.Reached.Addr()
	return (from == p.address || to == p.address) && from != p.Gateway() && to != p.Gateway() &&
		from.Is4() && to.Is4() && f.Asked.Addr().Is4() && f.Seen.Addr().Is4()
}

// mostFlows bounds how long a guest can keep its new node busy. Those that would expire soonest are left behind.
const mostFlows = 10_000

// Flows returns the open connections of an instance that is about to move. It should be paused.
func (h *Host) Flows(attachments []Attachment) (flows []Flow, err error) {
	h.mu.Lock()
	ports, complete := h.portsOf(attachments)
	h.mu.Unlock()
	if !complete {
		return nil, errNotSetUp
	}
	for _, p := range ports {
		err = errors.Join(err, withTracker(p.path, func(t tracker) error {
			all, err := t.list()
			for _, f := range all {
				if f.Network = p.Number; f.open() && f.belongsTo(p) {
					flows = append(flows, f)
				}
			}
			return err
		}))
	}
	slices.SortStableFunc(flows, func(a, b Flow) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return flows[:min(len(flows), mostFlows)], err
}

// AdoptFlows lets the connections that Flows found on the node named from go on here, once the instance's
// endpoint is on this node. It disturbs none of them if the instance stays where it is, and adopts all that it can.
func (h *Host) AdoptFlows(attachments []Attachment, from string, flows []Flow) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ports, complete := h.portsOf(attachments)
	if !complete || slices.ContainsFunc(ports, func(p port) bool { return p.inForce == nil }) {
		return errNotSetUp
	}
	for _, p := range ports {
		old, known := p.inForce.Peers[from]
		if !known {
			return fmt.Errorf("adopt connections from %s: there is no such node", from)
		}
		err = errors.Join(err, withTracker(p.path, func(t tracker) error { return p.adopt(t, old, flows) }))
	}
	return err
}

func (p port) adopt(t tracker, old link.Peer, flows []Flow) (err error) {
	l, detours := p.inForce, map[uint32]bool{}
	delete(p.awaited, p.address)
	for _, f := range flows {
		if f.Network != p.Number || !f.open() || !f.belongsTo(p) || l.staleInside(flow{f.Protocol, f.From.Addr(), f.Mark, f.Asked, f.Reached}) {
			continue
		}
		f = p.inherit(f, old)
		// If the other end is on this node, the flow passes here already. Any other entry is left from an earlier stay.
		passes := l.byAddress[f.From.Addr()].local || l.byAddress[f.Reached.Addr()].local || f.From.Addr() == relayOf(l.self)
		switch {
		case f.Mark == detourMark(l.self):
			continue
		case isDetour(f.Mark):
			detours[f.Mark] = true
		case passes && f.From.Addr() == p.address && f.Asked != f.Reached:
			// The entry that is here must begin to translate, but not while the old node does.
			p.awaited[p.address] = append(p.awaited[p.address], f)
			continue
		}
		err = cmp.Or(err, t.add(f, !passes))
	}
	for _, peer := range l.others {
		if detours[detourMark(peer)] {
			err = errors.Join(err, p.ensureDetour(peer))
		}
	}
	return errors.Join(err, p.followArrivals(l))
}

// inherit returns a flow of the old node as this one must track it.
func (p port) inherit(f Flow, old link.Peer) Flow {
	_, fromInstance := p.inForce.byAddress[f.From.Addr()]
	switch {
	case f.wentOut() && f.Protocol == api.UDP:
		// It would never notice that a detour had ended, so it changes its source now.
		f.Seen = netip.AddrPortFrom(p.uplink.inside, f.Seen.Port())
	case f.wentOut():
		f.Seen, f.Mark = f.From, detourMark(old)
	case f.cameIn():
		f.Asked, f.Mark = f.Reached, detourMark(old)
	case f.From.Addr() != p.address && (fromInstance || relayBlock.Contains(f.Seen.Addr())):
		f = f.onward()
	}
	return f // what is left is the guest's own, or came to its floating address, which moves with it
}

// followArrivals adopts the flows that waited for their guest, and forgets those of one that is not coming.
func (s *segment) followArrivals(l *layout) (err error) {
	for address, flows := range s.awaited {
		e := l.byAddress[address]
		if e.local {
			err = errors.Join(err, withTracker(s.path, func(t tracker) (err error) {
				for _, f := range flows {
					err = cmp.Or(err, t.add(f, true))
				}
				return err
			}))
		}
		if e.local || e.Bound != l.Self {
			delete(s.awaited, address)
		}
	}
	return err
}

// followDepartures mends the flows that still pass here when their guest has gone to another node.
func (s *segment) followDepartures(l *layout) error {
	remote := func(address netip.Addr) bool {
		e, known := l.byAddress[address]
		return known && !e.local
	}
	if !slices.ContainsFunc(l.endpoints, func(e endpoint) bool { return !e.local && (s.inForce == nil || s.inForce.byAddress[e.address].local) }) {
		return nil
	}
	return withTracker(s.path, func(t tracker) error {
		flows, err := t.list()
		for _, f := range flows {
			switch to := f.Reached.Addr(); {
			case f.open() && f.Asked != f.Reached && remote(f.From.Addr()) && l.byAddress[to].local:
				err = cmp.Or(err, t.add(f.onward(), true)) // its new node translates
			case !f.Answered && f.cameIn() && remote(to):
				err = cmp.Or(err, t.remove(f)) // it came during the pause, and is relayed when it tries again
			}
		}
		return err
	})
}
