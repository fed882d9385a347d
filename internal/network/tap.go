//go:build linux

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

// A Port is where a guest plugs into a network, and what it is to call itself there.
type Port struct {
	// Tap and Bridge name links in the instance's namespace.
	Tap      string       `json:"tap"`
	Bridge   string       `json:"bridge"`
	MAC      string       `json:"mac"`
	Address  netip.Prefix `json:"address"`
	Gateway  netip.Addr   `json:"gateway"`
	Services netip.Prefix `json:"services"`
	MTU      int          `json:"mtu"`
}

// Ports describes what Attach makes of bridged attachments, in their order.
func (h *Host) Ports(attachments []Attachment) ([]Port, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ports, complete := h.portsOf(attachments)
	if !complete {
		return nil, errNotSetUp
	}
	var described []Port
	for i, p := range ports {
		described = append(described, p.describe(i))
	}
	return described, nil
}

func (p port) describe(index int) Port {
	return Port{
		Tap: fmt.Sprint("tap", index), Bridge: fmt.Sprint("br", index), MAC: macOf(p.address).String(),
		Address: p.cidr(), Gateway: p.Gateway(), Services: p.Services(), MTU: p.mtu,
	}
}

// A guest's frames are judged in the network's namespace, and only pass through the instance's.
var bridgedSysctls = map[string]string{
	"bridge/bridge-nf-call-iptables":  "0",
	"bridge/bridge-nf-call-ip6tables": "0",
	"bridge/bridge-nf-call-arptables": "0",
	"ipv4/ip_forward":                 "0",
	"ipv6/conf/default/disable_ipv6":  "1",
}

// bridgeToTap joins a link to a guest's tap. It never replaces the tap, which the guest may have open.
func (s *space) bridgeToTap(inner string, p Port) error {
	if linkIndex(s.links, p.Tap) == 0 {
		if err := namespace.InNet(s.path, func() error { return addTap(p.Tap) }); err != nil {
			return fmt.Errorf("create the tap %s with /dev/net/tun: %w", p.Tap, err)
		}
	}
	if err := s.addBridge(p.Bridge, p.MTU, nil); err != nil {
		return err
	}
	// The network's hairpin sends the guest's broadcasts back, from which a bridge would learn that the guest is out there.
	forgetful := func(device netlink.Link) error { return s.links.LinkSetLearning(device, false) }
	return errors.Join(s.joinBridge(p.Bridge, inner, p.MTU, forgetful), s.joinBridge(p.Bridge, p.Tap, p.MTU, forgetful),
		configure(s.links, p.Bridge, netip.Prefix{}, netip.Addr{}))
}

// addTap makes a tap that outlives its descriptor, in the calling thread's namespace.
func addTap(name string) error {
	// A child that was forked now would keep the tap busy until it had started.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := openTap(name)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1), unix.Close(fd))
}

func openTap(name string) (fd int, err error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err != nil {
		return 0, err
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}
