//go:build linux

package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/hostler/hostler/internal/namespace"
)

// An Attachment is an instance's address on the network with a number.
type Attachment struct {
	Network int        `json:"network"`
	Address netip.Addr `json:"address"`
	// Bridged says that the address is a guest's, behind a tap, and not the namespace's own.
	Bridged bool `json:"bridged,omitempty"`
}

// A port is an attachment to a network that is set up.
type port struct {
	*segment
	address netip.Addr
	bridged bool
	mtu     int
}

var errNotSetUp = errors.New("the node's network is not set up")

func (h *Host) portsOf(attachments []Attachment) (ports []port, complete bool) {
	for _, a := range attachments {
		if s := h.networks[a.Network]; s != nil {
			ports = append(ports, port{s, a.Address, a.Bridged, s.mtu})
		}
	}
	return ports, len(ports) == len(attachments)
}

// Attach gives an instance a network namespace at path, with a link to each of its networks, which Sync
// has set up. It changes nothing if the instance has them, and from then on they are put back if they go.
func (h *Host) Attach(path string, attachments []Attachment) error {
	h.mu.Lock()
	ports, complete := h.portsOf(attachments)
	delete(h.attached, path)
	h.mu.Unlock()
	if !complete {
		return errNotSetUp
	}
	err := attach(path, ports)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attached[path] = attachments
	return err
}

// Detach undoes Attach.
func (h *Host) Detach(path string, attachments []Attachment) error {
	h.mu.Lock()
	ports, _ := h.portsOf(attachments)
	delete(h.attached, path)
	h.mu.Unlock()
	// The kernel frees a namespace in its own time, and the address may be reused before that.
	for _, p := range ports {
		if err := removeLink(p.links, portName(p.address)); err != nil && namespace.Identity(p.path) != 0 {
			return err
		}
	}
	return namespace.RemoveNet(path)
}

// reattach repairs the instances whose port is amiss, and looks inside so many more.
func (h *Host) reattach(more int) (err error) {
	sound := map[*segment]map[string]bool{}
	for _, s := range h.networks {
		devices, _ := s.links.LinkList()
		sound[s] = map[string]bool{}
		for _, device := range devices {
			a := device.Attrs()
			sound[s][a.Name] = a.MasterIndex != 0 && a.MTU == s.mtu && a.Flags&net.FlagUp != 0 && a.OperState != netlink.OperLowerLayerDown
		}
	}
	for path, attachments := range h.attached {
		ports, complete := h.portsOf(attachments)
		if more--; complete && (more >= 0 || slices.ContainsFunc(ports, func(p port) bool { return !sound[p.segment][portName(p.address)] })) && namespace.Identity(path) != 0 {
			err = errors.Join(err, attach(path, ports))
		}
	}
	return err
}

// attach finishes what was half made. The first port has the default route.
func attach(path string, ports []port) error {
	sysctls := instanceSysctls
	if slices.ContainsFunc(ports, func(p port) bool { return p.bridged }) {
		sysctls = bridgedSysctls
	}
	if namespace.Identity(path) != 0 && isSetUp(path) {
		sysctls = nil // the instance may have its own by now
	}
	instance, err := openSpace(path, sysctls)
	if err != nil {
		return err
	}
	defer instance.close()
	err = configure(instance.links, "lo", netip.Prefix{}, netip.Addr{})
	for i, p := range ports {
		err = errors.Join(err, p.connect(instance, i))
	}
	return err
}

// isSetUp goes by the loopback link, which comes up after the namespace has had its sysctls.
func isSetUp(path string) (up bool) {
	_ = namespace.InNet(path, func() error {
		loopback, err := netlink.LinkByName("lo")
		up = err == nil && loopback.Attrs().Flags&net.FlagUp != 0
		return err
	})
	return up
}

func (p port) cidr() netip.Prefix { return netip.PrefixFrom(p.address, p.Instances().Bits()) }

func (p port) connect(instance *space, index int) error {
	outer, inner, mac := portName(p.address), fmt.Sprint("eth", index), macOf(p.address)
	if p.bridged {
		mac = nil // a bridge would keep the guest's frames for a port that has its MAC
	}
	if linkIndex(p.links, outer) == 0 || linkIndex(instance.links, inner) == 0 {
		if err := errors.Join(removeLink(p.links, outer), removeLink(instance.links, inner)); err != nil {
			return err
		}
		if err := addVeth(p.links, outer, p.mtu, instance, inner, mac); err != nil {
			return err
		}
	}
	// Hairpin is for an instance that is balanced to itself.
	if err := p.joinBridge(bridgeName, outer, p.mtu, func(device netlink.Link) error { return p.links.LinkSetHairpin(device, true) }); err != nil {
		return err
	}
	if p.bridged {
		return instance.bridgeToTap(inner, p.describe(index))
	}
	cidr := p.cidr()
	if index == 0 {
		return errors.Join(ensureMTU(instance.links, inner, p.mtu), configure(instance.links, inner, cidr, p.Gateway()))
	}
	return errors.Join(ensureMTU(instance.links, inner, p.mtu), configure(instance.links, inner, cidr, netip.Addr{}),
		instance.links.RouteReplace(&netlink.Route{LinkIndex: linkIndex(instance.links, inner), Dst: ipNet(p.Services()), Gw: p.Gateway().AsSlice()}))
}
