//go:build linux

package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hostler/hostler/internal/link"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

type floatingRoute struct {
	link string
	// metric says whose address it is.
	metric int
}

// FloatingTag identifies, for ReleaseFloating, the floating address of the instance with a first interface.
func FloatingTag(first link.Interface) int { return int(hash32(fmt.Sprint(first))>>2) + 1 }

// ReleaseFloating makes the host stop answering for an instance's floating address, without an agent: the kernel answers only for what it routes.
func ReleaseFloating(tag int) {
	m, _ := readMachine(&netlink.Handle{})
	for floating, route := range m.floating {
		if route.metric == tag {
			_ = netlink.RouteDel(&netlink.Route{Dst: ipNet(netip.PrefixFrom(floating, 32)), Priority: tag}) // an agent may have been quicker
		}
	}
}

// syncFloating routes the floating addresses of this node's instances into their networks, and answers
// ARP for them. They are not the host's own addresses, so none of its programs can be reached by them.
func (h *Host) syncFloating(own netip.Addr, networks []attached) (err error) {
	wanted := map[netip.Addr]floatingRoute{}
	for _, n := range networks {
		for floating, holder := range n.floating {
			wanted[floating] = floatingRoute{n.name, FloatingTag(holder.Interfaces[0])}
		}
	}
	for floating, through := range h.machine.floating {
		if wanted[floating] != through && strings.HasPrefix(through.link, h.linkPrefix()) {
			h.dropFloating(floating)
		}
	}
	for floating, u := range wanted {
		if h.machine.floating[floating] != u || !h.checked {
			if failure := h.takeFloating(floating, own, u); failure != nil {
				err = errors.Join(err, fmt.Errorf("take the floating address %s: %w", floating, failure))
			}
		}
	}
	return err
}

// dropFloating ignores failures, because either part may have gone with its link.
func (h *Host) dropFloating(floating netip.Addr) {
	_ = h.links.RouteDel(&netlink.Route{Dst: ipNet(netip.PrefixFrom(floating, 32)), LinkIndex: linkIndex(h.links, h.machine.floating[floating].link)})
	for _, lan := range h.machine.own {
		_ = h.links.NeighDel(proxyEntry(lan, floating))
	}
	delete(h.machine.floating, floating)
}

func proxyEntry(lan ownAddress, floating netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: lan.device.Index, Family: unix.AF_INET, Flags: netlink.NTF_PROXY, IP: floating.AsSlice()}
}

func (h *Host) takeFloating(floating, own netip.Addr, u floatingRoute) error {
	lan, found := h.machine.linkFor(floating, own)
	if !found {
		return errors.New("the node has no link that it could be on")
	}
	route := &netlink.Route{
		Dst: ipNet(netip.PrefixFrom(floating, 32)), LinkIndex: linkIndex(h.links, u.link), Priority: u.metric,
		Gw: h.machine.transit[u.link].Next().AsSlice(), Src: lan.cidr.Addr().AsSlice(),
	}
	if err := errors.Join(h.links.RouteReplace(route), h.links.NeighSet(proxyEntry(lan, floating))); err != nil {
		return err
	}
	h.machine.floating[floating] = u
	announce(lan.device, floating)
	return nil
}

// announce sends a gratuitous ARP request, so that neighbours stop using the last node's MAC. If it is lost, the next check sends another.
func announce(device *netlink.LinkAttrs, address netip.Addr) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	go func() { // closing such a socket waits for a grace period of the kernel
		defer func() { _ = unix.Close(fd) }()
		const request = 1
		packet := slices.Concat(bigEndian16(unix.ARPHRD_ETHER), bigEndian16(unix.ETH_P_IP), []byte{6, 4}, bigEndian16(request),
			[]byte(device.HardwareAddr), address.AsSlice(), []byte(make(net.HardwareAddr, 6)), address.AsSlice())
		_ = unix.Sendto(fd, packet, 0, &unix.SockaddrLinklayer{
			Protocol: binary.NativeEndian.Uint16(bigEndian16(unix.ETH_P_ARP)), Ifindex: device.Index, Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255},
		})
	}()
}
