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
}

// A port is an attachment to a network that is set up.
type port struct {
	*segment
	address netip.Addr
	mtu     int
}

func (h *Host) portsOf(attachments []Attachment) (ports []port, complete bool) {
	for _, a := range attachments {
		if s := h.networks[a.Network]; s != nil {
			ports = append(ports, port{s, a.Address, s.mtu})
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
		return errors.New("the node's network is not set up")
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
	instance, err := openSpace(path, instanceSysctls)
	if err != nil {
		return err
	}
	defer instance.close()
	err = configure(instance.links, "lo", netip.Prefix{}, netip.Addr{})
	for i, p := range ports {
		err = errors.Join(err, p.connect(instance, fmt.Sprint("eth", i), i == 0))
	}
	return err
}

func (p port) connect(instance *space, inner string, first bool) error {
	outer := portName(p.address)
	if linkIndex(p.links, outer) == 0 || linkIndex(instance.links, inner) == 0 {
		if err := errors.Join(removeLink(p.links, outer), removeLink(instance.links, inner)); err != nil {
			return err
		}
		if err := addVeth(p.links, outer, p.mtu, instance, inner, macOf(p.address)); err != nil {
			return err
		}
	}
	// Hairpin is for an instance that is balanced to itself.
	if err := p.joinBridge(outer, p.mtu, func(device netlink.Link) error { return p.links.LinkSetHairpin(device, true) }); err != nil {
		return err
	}
	cidr := netip.PrefixFrom(p.address, p.Instances().Bits())
	if first {
		return errors.Join(ensureMTU(instance.links, inner, p.mtu), configure(instance.links, inner, cidr, p.Gateway()))
	}
	return errors.Join(ensureMTU(instance.links, inner, p.mtu), configure(instance.links, inner, cidr, netip.Addr{}),
		instance.links.RouteReplace(&netlink.Route{LinkIndex: linkIndex(instance.links, inner), Dst: ipNet(p.Services()), Gw: p.Gateway().AsSlice()}))
}
