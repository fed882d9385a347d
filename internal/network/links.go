//go:build linux

package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// Links inside a network's namespace.
const (
	bridgeName = "bridge"
	uplinkName = "uplink"
)

// transitBlock holds the addresses of the uplinks. It is link-local, so no site routes it.
var transitBlock = netip.MustParsePrefix(api.HostGatewayRange)

// An uplink joins a network's namespace to the host's.
type uplink struct {
	// name is that of the host's end.
	name         string
	host, inside netip.Addr
}

// portName and macOf derive from the address, so that a reused address meets no stale ARP entry.
func portName(address netip.Addr) string { return fmt.Sprintf("i%x", address.AsSlice()) }

func macOf(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x48}, address.AsSlice()...)
}

// A space is an open network namespace.
type space struct {
	path  string
	fd    netns.NsHandle
	links *netlink.Handle
}

// openSpace opens the namespace at path, creates it if there is none, and sets its sysctls.
func openSpace(path string, sysctls map[string]string) (*space, error) {
	if namespace.Identity(path) == 0 {
		if err := namespace.CreateNet(path); err != nil {
			return nil, err
		}
	}
	s := &space{path: path}
	err := namespace.InNet(path, func() (err error) {
		for name, value := range sysctls {
			// A kernel without IPv6 needs no telling.
			if err := setSysctl(name, value); err != nil && !strings.HasPrefix(name, "ipv6/") {
				return err
			}
		}
		s.links, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.fd, err = netns.GetFromPath(path); err != nil {
		s.links.Close()
		return nil, err
	}
	return s, nil
}

func (s *space) close() {
	s.links.Close()
	_ = s.fd.Close()
}

func setSysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

func sysctlIsOn(name string) bool {
	value, _ := os.ReadFile("/proc/sys/net/" + name)
	return strings.TrimSpace(string(value)) == "1"
}

var networkSysctls = map[string]string{
	"ipv4/ip_forward": "1",
	// This is what puts traffic between two instances before the filter.
	"bridge/bridge-nf-call-iptables":   "1",
	"ipv4/conf/all/send_redirects":     "0",
	"ipv4/conf/default/send_redirects": "0",
	"ipv6/conf/default/disable_ipv6":   "1",
}

// As in Docker, any user may ping and bind low ports. The loopback link keeps its IPv6.
var instanceSysctls = map[string]string{
	"ipv4/ip_unprivileged_port_start": "0",
	"ipv4/ping_group_range":           "0 2147483647",
	"ipv6/conf/default/disable_ipv6":  "1",
}

const bridgeFilterSysctl = "/proc/sys/net/bridge/bridge-nf-call-iptables"

// ensureBridgeFilter loads br_netfilter, without which traffic between instances could not be filtered.
func ensureBridgeFilter() error {
	if _, err := os.Stat(bridgeFilterSysctl); err == nil {
		return nil
	}
	if output, err := exec.Command("modprobe", "br_netfilter").CombinedOutput(); err != nil {
		return fmt.Errorf("load the kernel module br_netfilter, which the traffic rules need: %w: %s", err, strings.TrimSpace(string(output)))
	}
	// The module starts out filtering the host's own bridges too. They were not filtered before.
	for _, family := range []string{"iptables", "ip6tables", "arptables"} {
		_ = setSysctl("bridge/bridge-nf-call-"+family, "0")
	}
	return nil
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}

func addrOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// configure gives a link its address, brings it up, and routes all else to gateway if that is set.
func configure(links *netlink.Handle, name string, address netip.Prefix, gateway netip.Addr) error {
	device, err := links.LinkByName(name)
	if err == nil && address.IsValid() {
		if err = links.AddrAdd(device, &netlink.Addr{IPNet: ipNet(address)}); errors.Is(err, unix.EEXIST) {
			err = nil
		}
	}
	if err == nil && device.Attrs().Flags&net.FlagUp == 0 {
		err = links.LinkSetUp(device)
	}
	if err == nil && gateway.IsValid() {
		err = links.RouteReplace(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: gateway.AsSlice()})
	}
	if err != nil {
		return fmt.Errorf("configure the link %s: %w", name, err)
	}
	return nil
}

// addVeth makes a pair of links, with the peer in another namespace.
func addVeth(links *netlink.Handle, name string, mtu int, peer *space, peerName string, peerMAC net.HardwareAddr) error {
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU = name, mtu
	// One queue each: a veth gains nothing from more, and each costs sysfs entries.
	attributes.NumTxQueues, attributes.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attributes)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = peerName, peerMAC, netlink.NsFd(peer.fd)
	if err := links.LinkAdd(veth); err != nil {
		return fmt.Errorf("create the link %s: %w", name, err)
	}
	return nil
}

// removeLink deletes a link, and with it its peer, if it exists.
func removeLink(links *netlink.Handle, name string) error {
	device, err := links.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	}
	if err == nil {
		err = links.LinkDel(device)
	}
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove the link %s: %w", name, err)
	}
	return nil
}

// linkIndex returns 0 if there is no such link.
func linkIndex(links *netlink.Handle, name string) int {
	device, err := links.LinkByName(name)
	if err != nil {
		return 0
	}
	return device.Attrs().Index
}

// addBridge makes a bridge unless it exists.
func (s *space) addBridge(name string, mtu int, mac net.HardwareAddr) error {
	if linkIndex(s.links, name) == 0 {
		attributes := netlink.NewLinkAttrs()
		attributes.Name, attributes.MTU, attributes.HardwareAddr = name, mtu, mac
		if err := s.links.LinkAdd(&netlink.Bridge{LinkAttrs: attributes, MulticastSnooping: new(false)}); err != nil {
			return fmt.Errorf("create a bridge: %w", err)
		}
	}
	return ensureMTU(s.links, name, mtu)
}

func (s *space) ensureBridge(network link.Network, mtu int) error {
	if err := s.addBridge(bridgeName, mtu, macOf(network.Gateway())); err != nil {
		return err
	}
	return errors.Join(
		configure(s.links, "lo", netip.Prefix{}, netip.Addr{}),
		configure(s.links, bridgeName, netip.PrefixFrom(network.Gateway(), network.Instances().Bits()), netip.Addr{}))
}

// holdsOtherRange reports whether the bridge was made for another range than the network has now.
func (s *space) holdsOtherRange(network link.Network) bool {
	bridge, err := s.links.LinkByName(bridgeName)
	if err != nil {
		return false
	}
	addresses, _ := s.links.AddrList(bridge, unix.AF_INET)
	return slices.ContainsFunc(addresses, func(a netlink.Addr) bool {
		return !relayBlock.Contains(addrOf(a.IP)) && prefixOf(a.IPNet) != netip.PrefixFrom(network.Gateway(), network.Instances().Bits())
	})
}

func prefixOf(cidr *net.IPNet) netip.Prefix {
	bits, _ := cidr.Mask.Size()
	return netip.PrefixFrom(addrOf(cidr.IP), bits)
}

// ensureUplink joins the namespace to the host. A link that exists keeps its addresses.
func (s *space) ensureUplink(host *netlink.Handle, name string, mtu int, machine machine) (uplink, error) {
	if linkIndex(s.links, uplinkName) == 0 || linkIndex(host, name) == 0 {
		if err := errors.Join(removeLink(host, name), removeLink(s.links, uplinkName)); err != nil {
			return uplink{}, err
		}
		if err := addVeth(host, name, mtu, s, uplinkName, nil); err != nil {
			return uplink{}, err
		}
	}
	u := uplink{name: name, host: machine.transit[name]}
	if !u.host.IsValid() {
		for u.host = transitBlock.Addr().Next(); machine.uses(netip.PrefixFrom(u.host, 30)); {
			u.host = u.host.Next().Next().Next().Next()
		}
	}
	if !transitBlock.Contains(u.host) {
		return u, errors.New("the node is on 256 networks, which is its limit")
	}
	u.inside, machine.transit[name] = u.host.Next(), u.host
	_ = setSysctl("ipv6/conf/"+name+"/disable_ipv6", "1")
	return u, errors.Join(
		ensureMTU(host, name, mtu), ensureMTU(s.links, uplinkName, mtu),
		ensureSysctlOn("ipv4/conf/"+name+"/forwarding"),
		// For published ports on 127.0.0.1. The namespace forwards nothing else to that range.
		ensureSysctlOn("ipv4/conf/"+name+"/route_localnet"),
		configure(host, name, netip.PrefixFrom(u.host, 30), netip.Addr{}),
		configure(s.links, uplinkName, netip.PrefixFrom(u.inside, 30), u.host))
}

func ensureSysctlOn(name string) error {
	if sysctlIsOn(name) {
		return nil
	}
	return setSysctl(name, "1")
}

func ensureMTU(links *netlink.Handle, name string, mtu int) error {
	device, err := links.LinkByName(name)
	if err == nil && device.Attrs().MTU != mtu {
		err = links.LinkSetMTU(device, mtu)
	}
	return err
}

// joinBridge makes a link a port of a bridge, and brings it up once tune has been called with it.
func (s *space) joinBridge(master, name string, mtu int, tune func(netlink.Link) error) error {
	device, err := s.links.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find the link %s: %w", name, err)
	}
	bridge, found := linkIndex(s.links, master), device.Attrs()
	if found.MasterIndex == bridge && found.Flags&net.FlagUp != 0 && found.MTU == mtu {
		return nil
	}
	if err := s.links.LinkSetMasterByIndex(device, bridge); errors.Is(err, unix.EXFULL) {
		return errors.New("the network has 1,022 instances on this node, which is all that a Linux bridge takes")
	} else if err != nil {
		return fmt.Errorf("add %s to the bridge: %w", name, err)
	}
	return errors.Join(tune(device), ensureMTU(s.links, name, mtu), s.links.LinkSetUp(device))
}
