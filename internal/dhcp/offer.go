//go:build linux

// Package dhcp tells one guest its one address. Nothing is leased, so nothing is remembered.
package dhcp

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"

	"github.com/hostler/hostler/internal/panics"
)

// An Offer is what the guest on one link is told.
type Offer struct {
	// Namespace is the path of the network namespace that holds Link.
	Namespace string       `json:"namespace"`
	Link      string       `json:"link"`
	Address   netip.Prefix `json:"address"`
	Gateway   netip.Addr   `json:"gateway"`
	// Default says that this is the guest's first network, which has its default route and its name server.
	// Any other has only a route to Services.
	Default  bool         `json:"default,omitempty"`
	Services netip.Prefix `json:"services,omitzero"`
	MTU      int          `json:"mtu,omitempty"`
	Hostname string       `json:"hostname,omitempty"`
	Search   []string     `json:"search,omitempty"`
}

const (
	forEver = math.MaxUint32 * time.Second
	// largestReply is what every client must take, with its IP and UDP headers.
	largestReply = 576
	longestLabel = 63
)

func (o Offer) check() error {
	if !o.Address.Addr().Is4() || !o.Gateway.Is4() || !o.Default && !o.Services.Addr().Is4() {
		return errors.New("the address, the gateway and the services' range must be IPv4")
	}
	return nil
}

// answer returns the reply to a message, or nil if it gets none.
func (o Offer) answer(message []byte) []byte {
	defer panics.Handle(func(error) {}) // it is one guest's packet, and goes unanswered
	return o.reply(message)
}

func (o Offer) reply(message []byte) []byte {
	request, err := dhcpv4.FromBytes(message)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || request.HWType != iana.HWTypeEthernet || len(request.ClientHWAddr) != 6 {
		return nil
	}
	kind := o.verdict(request)
	if kind == dhcpv4.MessageTypeNone {
		return nil
	}
	reply := &dhcpv4.DHCPv4{Options: dhcpv4.OptionsFromList(dhcpv4.OptMessageType(kind), dhcpv4.OptServerIdentifier(o.Gateway.AsSlice()))}
	dhcpv4.WithReply(request)(reply)
	// RFC 6842 wants it back. A real one is a MAC or a DUID, and leaves room for the rest.
	if id := request.Options.Get(dhcpv4.OptionClientIdentifier); len(id) > 0 && len(id) <= 135 {
		reply.UpdateOption(dhcpv4.OptClientIdentifier(id))
	}
	if kind == dhcpv4.MessageTypeNak {
		return reply.ToBytes()
	}
	if kind == dhcpv4.MessageTypeAck {
		reply.ClientIPAddr = request.ClientIPAddr
	}
	if request.MessageType() != dhcpv4.MessageTypeInform {
		reply.YourIPAddr = o.Address.Addr().AsSlice()
		reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(forEver))
	}
	o.addSettings(reply)
	return reply.ToBytes()
}

func (o Offer) verdict(request *dhcpv4.DHCPv4) dhcpv4.MessageType {
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeInform:
		return dhcpv4.MessageTypeAck
	case dhcpv4.MessageTypeRequest:
		if chosen := request.ServerIdentifier(); chosen != nil && !chosen.Equal(o.Gateway.AsSlice()) {
			return dhcpv4.MessageTypeNone
		}
		wanted := request.RequestedIPAddress()
		if wanted == nil {
			wanted = request.ClientIPAddr
		}
		if wanted.Equal(o.Address.Addr().AsSlice()) {
			return dhcpv4.MessageTypeAck
		}
		return dhcpv4.MessageTypeNak
	}
	return dhcpv4.MessageTypeNone
}

func (o Offer) addSettings(reply *dhcpv4.DHCPv4) {
	gateway := net.IP(o.Gateway.AsSlice())
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(o.Address.Bits(), 32)))
	if o.MTU > 0 {
		reply.UpdateOption(dhcpv4.Option{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(min(o.MTU, math.MaxUint16))})
	}
	if o.Hostname != "" {
		reply.UpdateOption(dhcpv4.OptHostName(o.Hostname[:min(len(o.Hostname), longestLabel)]))
	}
	if !o.Default {
		services := &net.IPNet{IP: o.Services.Addr().AsSlice(), Mask: net.CIDRMask(o.Services.Bits(), 32)}
		reply.UpdateOption(dhcpv4.OptClasslessStaticRoute(&dhcpv4.Route{Dest: services, Router: gateway}))
		return
	}
	reply.UpdateOption(dhcpv4.OptRouter(gateway))
	reply.UpdateOption(dhcpv4.OptDNS(gateway))
	const optionHeader = 2
	if search := o.searchList(min(largestReply-headersSize-len(reply.ToBytes())-optionHeader, math.MaxUint8)); len(search.Labels) > 0 {
		reply.UpdateOption(dhcpv4.OptDomainSearch(search))
	}
}

// searchList returns the domains that can be encoded in so many bytes. A bad one would make a client refuse them all.
func (o Offer) searchList(room int) *rfc1035label.Labels {
	list := &rfc1035label.Labels{}
	for _, domain := range o.Search {
		domain = strings.TrimSuffix(domain, ".")
		bad := slices.ContainsFunc(strings.Split(domain, "."), func(label string) bool { return label == "" || len(label) > longestLabel })
		if size := len(domain) + 2; !bad && size <= room {
			list.Labels, room = append(list.Labels, domain), room-size
		}
	}
	return list
}
