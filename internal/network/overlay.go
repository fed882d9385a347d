//go:build linux

package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
)

const (
	overlayName = "overlay"
	// overlayMark is the first byte of our VXLAN identifiers, by which our rules leave others' VXLAN alone.
	overlayMark = 0x48
)

// remotes returns, for each address of the network that is on another node, the address of that node.
func (l *layout) remotes() map[netip.Addr]netip.Addr {
	remotes := map[netip.Addr]netip.Addr{}
	for _, peer := range l.others {
		remotes[relayOf(peer)] = peer.Address
	}
	for _, e := range l.endpoints {
		if node := l.Peers[e.Node].Address; !e.local && node.IsValid() {
			remotes[e.address] = node
		}
	}
	return remotes
}

// ensureOverlay gives the bridge its VXLAN port, whose socket is in the host's namespace, and reads what
// that port knows. A lone node has none. Its MAC is that of the node's relay address, which the bridge so takes for its own.
func (s *segment) ensureOverlay(host *netlink.Handle, l *layout) error {
	s.overlay, s.remotes = 0, map[netip.Addr]netip.Addr{}
	if len(l.others) == 0 || !l.self.Address.IsValid() {
		return removeLink(s.links, overlayName)
	}
	relay := relayOf(l.self)
	device, _ := s.links.LinkByName(overlayName)
	if found, ok := device.(*netlink.Vxlan); !ok || addrOf(found.SrcAddr) != l.self.Address || found.HardwareAddr.String() != macOf(relay).String() {
		attributes := netlink.NewLinkAttrs()
		attributes.Name, attributes.MTU, attributes.HardwareAddr, attributes.Namespace = overlayName, l.mtu, macOf(relay), netlink.NsFd(s.fd)
		err := removeLink(s.links, overlayName)
		if err == nil {
			err = host.LinkAdd(&netlink.Vxlan{
				LinkAttrs: attributes, VxlanId: overlayMark<<16 | l.Number, SrcAddr: l.self.Address.AsSlice(), Port: link.OverlayPort, Proxy: true, UDPCSum: true,
			})
		}
		if errors.Is(err, unix.EEXIST) {
			return errors.New("another node on this machine has the overlay's VXLAN port; give each node a network namespace of its own")
		}
		if err != nil {
			return fmt.Errorf("create a VXLAN link: %w", err)
		}
	}
	if err := s.joinBridge(bridgeName, overlayName, l.mtu, func(port netlink.Link) error { return s.links.LinkSetLearning(port, false) }); errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("UDP port %d, which the overlay needs, is in use by another program: %w", link.OverlayPort, err)
	} else if err != nil {
		return err
	}
	s.overlay = linkIndex(s.links, overlayName)
	return errors.Join(configure(s.links, bridgeName, netip.PrefixFrom(relay, relayBlock.Bits()), netip.Addr{}), s.readRemotes())
}

// readRemotes finds the remote addresses that have an entry. One that lacks any of its three is on no node, and so is written again.
func (s *segment) readRemotes() error {
	forwarding, forwardingErr := s.links.NeighList(s.overlay, unix.AF_BRIDGE)
	neighbours, neighboursErr := s.links.NeighList(s.overlay, unix.AF_INET)
	entries := map[netip.Addr]int{}
	for _, entry := range append(forwarding, neighbours...) {
		if len(entry.HardwareAddr) != 6 || entry.Family == unix.AF_BRIDGE && entry.IP == nil && entry.State&netlink.NUD_PERMANENT != 0 {
			continue // the port's own
		}
		address := netip.AddrFrom4([4]byte(entry.HardwareAddr[2:]))
		if entries[address]++; entry.Family == unix.AF_BRIDGE && entry.IP != nil {
			s.remotes[address] = addrOf(entry.IP)
		}
	}
	for address, count := range entries {
		if count < 3 {
			s.remotes[address] = netip.IPv4Unspecified()
		}
	}
	return errors.Join(forwardingErr, neighboursErr)
}

// entriesOf returns what sends an address's frames to its node: the VXLAN port's entry, the bridge's, and the answer to ARP.
func (s *segment) entriesOf(address, node netip.Addr) []*netlink.Neigh {
	return []*netlink.Neigh{
		{LinkIndex: s.overlay, Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF, State: netlink.NUD_PERMANENT, HardwareAddr: macOf(address), IP: node.AsSlice()},
		{LinkIndex: s.overlay, Family: unix.AF_BRIDGE, Flags: netlink.NTF_MASTER, State: netlink.NUD_NOARP, HardwareAddr: macOf(address)},
		{LinkIndex: s.overlay, Family: unix.AF_INET, State: netlink.NUD_PERMANENT, HardwareAddr: macOf(address), IP: address.AsSlice()},
	}
}

func (s *segment) syncRemotes(wanted map[netip.Addr]netip.Addr) error {
	if s.overlay == 0 {
		return nil
	}
	for address := range s.remotes {
		if !wanted[address].IsValid() {
			for _, entry := range s.entriesOf(address, netip.IPv4Unspecified()) {
				_ = s.links.NeighDel(entry) // it may be the one that was missing
			}
			delete(s.remotes, address)
		}
	}
	for address, node := range wanted {
		if s.remotes[address] == node {
			continue
		}
		for _, entry := range s.entriesOf(address, node) {
			if err := s.links.NeighSet(entry); err != nil {
				return fmt.Errorf("route %s to %s: %w", address, node, err)
			}
		}
		s.remotes[address] = node
	}
	return nil
}
