//go:build linux

package network

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// A segment is this node's part of one network.
type segment struct {
	*space
	link.Network
	mtu          int
	uplink       uplink
	rules        *ruleset
	flows        *netlink.Handle
	stopWatching func()
	// overlay is the index of the VXLAN port or 0, madeFor what it was last made for, and remotes what it knows.
	overlay int
	madeFor overlayNeeds
	remotes map[netip.Addr]netip.Addr
	// inForce is the layout against which flows were last judged.
	inForce *layout
	// awaited holds, by address, the flows that can be adopted only once their guest is here.
	awaited map[netip.Addr][]Flow
}

type overlayNeeds struct {
	own    netip.Addr
	mtu    int
	shared bool
}

func (h *Host) syncSegment(l *layout) (*segment, error) {
	s, known := h.networks[l.Number]
	if known && (s.Range != l.Range || !h.checked && namespace.Identity(s.path) == 0) {
		_ = removeLink(s.links, overlayName) // a namespace that has lost its name lives until it is closed
		s.close()
		delete(h.networks, l.Number)
		known = false
	}
	if !known {
		var err error
		if s, err = h.openSegment(l.Network); err != nil {
			return nil, err
		}
		h.networks[l.Number] = s
	}
	if h.checked = h.checked && (!known || s.mtu == l.mtu); !h.checked && s.rules.verify() {
		s.inForce = nil // connections may have been made that no rule has judged
	}
	// Rules come before links, so that no packet passes unjudged.
	err := s.rules.apply(l.antiSpoofing(), l.traffic())
	if s.mtu = l.mtu; err == nil && (!known || !h.checked) {
		if err = s.ensureBridge(l.Network, l.mtu); err == nil {
			s.uplink, err = s.ensureUplink(h.links, h.uplinkName(l.Number), l.mtu, h.machine)
		}
	}
	return s, err
}

func (s *segment) syncOverlay(host *netlink.Handle, l *layout, checked bool) error {
	if needs := (overlayNeeds{l.self.Address, l.mtu, len(l.others) > 0}); !checked || needs != s.madeFor {
		if err := s.ensureOverlay(host, l); err != nil {
			return err
		}
		s.madeFor = needs
	}
	return s.syncRemotes(l.remotes())
}

func (h *Host) openSegment(network link.Network) (s *segment, err error) {
	if err := ensureBridgeFilter(); err != nil {
		return nil, err
	}
	s = &segment{Network: network, stopWatching: func() {}, awaited: map[netip.Addr][]Flow{}}
	if s.space, err = openSpace(h.namespacePath(network.Number), networkSysctls); err != nil {
		return nil, err
	}
	if s.holdsOtherRange(network) {
		err = errors.Join(removeLink(s.links, bridgeName), removeLink(s.links, overlayName))
	}
	if err == nil {
		s.rules, err = openRuleset(int(s.fd))
	}
	if err == nil {
		if s.flows, err = openFlows(s.fd); err != nil {
			s.rules.close()
		}
	}
	if err != nil {
		s.space.close()
		return nil, err
	}
	_ = namespace.InNet(s.path, func() error { // without it, the periodic check still finds most changes
		s.stopWatching = h.watch(s.rules, trafficTable)
		return nil
	})
	return s, nil
}

func (s *segment) close() {
	s.stopWatching()
	s.rules.close()
	s.flows.Close()
	s.space.close()
}
