//go:build linux

package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/wake"
)

// A machine is what the host's own network looks like.
type machine struct {
	// links and addresses are the host's own, without any Hostler's uplinks.
	links     []string
	addresses []netip.Addr
	// transit holds the host's address on each uplink.
	transit map[string]netip.Addr
	routes  []netip.Prefix
	// mtu is that of the default route, so that instances need not discover it.
	mtu int
}

// uplinkPrefix starts the name of every Hostler's uplinks.
const uplinkPrefix = "hl-"

func readMachine(host *netlink.Handle) (machine, error) {
	for attempt := 0; ; attempt++ {
		m, err := readMachineOnce(host)
		// A dump is interrupted when a link changes during it.
		if err == nil || !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == 10 {
			return m, err
		}
	}
}

func readMachineOnce(host *netlink.Handle) (machine, error) {
	m := machine{transit: map[string]netip.Addr{}, mtu: 1500}
	links, linksErr := host.LinkList()
	addresses, addressesErr := host.AddrList(nil, unix.AF_INET)
	routes, routesErr := host.RouteListFiltered(unix.AF_INET, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err := errors.Join(linksErr, addressesErr, routesErr); err != nil {
		return m, fmt.Errorf("read the host's links and routes: %w", err)
	}
	byIndex := map[int]*netlink.LinkAttrs{}
	for _, device := range links {
		attributes := device.Attrs()
		byIndex[attributes.Index] = attributes
		if attributes.Flags&net.FlagLoopback == 0 && attributes.MasterIndex == 0 && !strings.HasPrefix(attributes.Name, uplinkPrefix) {
			m.links = append(m.links, attributes.Name)
		}
	}
	for _, address := range addresses {
		if device := byIndex[address.LinkIndex]; device != nil && strings.HasPrefix(device.Name, uplinkPrefix) {
			m.transit[device.Name] = addrOf(address.IP)
		} else {
			m.addresses = append(m.addresses, addrOf(address.IP))
		}
	}
	for _, route := range routes {
		// VPNs take over the default route with two halves, which say as little as it does.
		if route.Dst != nil && prefixOf(route.Dst).Bits() > 1 {
			m.routes = append(m.routes, prefixOf(route.Dst))
		} else if device := byIndex[route.LinkIndex]; device != nil {
			m.mtu = min(m.mtu, device.MTU)
		}
	}
	return m, nil
}

// uses reports whether the host has a route into a part of the link-local range.
func (m machine) uses(block netip.Prefix) bool {
	return slices.ContainsFunc(m.routes, func(route netip.Prefix) bool {
		return route.Bits() > linkLocal.Bits() && route.Overlaps(block)
	})
}

// Routes returns the ranges that the host routes, other than its loopback and link-local ones.
func Routes() ([]netip.Prefix, error) {
	m, err := readMachine(&netlink.Handle{})
	routes := slices.DeleteFunc(m.routes, func(route netip.Prefix) bool { return route.Overlaps(loopback) || route.Overlaps(linkLocal) })
	// A router's full table would make a node's record huge. Networks are chosen from private ranges.
	routes = slices.DeleteFunc(routes, func(route netip.Prefix) bool {
		return len(m.routes) > 1000 && !route.Addr().IsPrivate()
	})
	slices.SortFunc(routes, netip.Prefix.Compare)
	return slices.Compact(routes), err
}

// Watch rings the bell when the host's links, addresses, forwarding or nftables rules change, until stop is called.
func Watch(bell wake.Bell) (stop func()) {
	var sockets []*os.File
	for protocol, groups := range map[int]uint32{
		unix.NETLINK_ROUTE:     1<<(unix.RTNLGRP_LINK-1) | 1<<(unix.RTNLGRP_IPV4_IFADDR-1) | 1<<(unix.RTNLGRP_IPV4_NETCONF-1),
		unix.NETLINK_NETFILTER: 1 << (unix.NFNLGRP_NFTABLES - 1),
	} {
		// Without a socket, the periodic check still finds the change.
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
		if err != nil {
			continue
		}
		_ = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups})
		socket := os.NewFile(uintptr(fd), "netlink")
		sockets = append(sockets, socket)
		go func() {
			for buffer := make([]byte, 64); ; bell.Ring() {
				if _, err := socket.Read(buffer); err != nil && !errors.Is(err, unix.ENOBUFS) {
					return
				}
			}
		}()
	}
	return func() {
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}
}
