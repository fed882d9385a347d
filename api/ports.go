package api

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Protocol is a transport protocol.
type Protocol string

// The protocols. AllProtocols appears only in rules.
const (
	TCP          Protocol = "tcp"
	UDP          Protocol = "udp"
	AllProtocols Protocol = "all"
)

// A PortRange is one parsed entry of a rule's ports.
type PortRange struct {
	Protocol    Protocol
	First, Last int
}

// ParsePortRange reads 5432, 53/udp, 8000-8100 or all.
func ParsePortRange(text string) (PortRange, error) {
	if strings.EqualFold(text, string(AllProtocols)) {
		return PortRange{Protocol: AllProtocols}, nil
	}
	numbers, protocol, err := cutProtocol(text)
	if err != nil {
		return PortRange{}, err
	}
	firstText, lastText, isRange := strings.Cut(numbers, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstOK := parsePort(firstText)
	last, lastOK := parsePort(lastText)
	if !firstOK || !lastOK {
		return PortRange{}, fmt.Errorf("%q is not a port from 1 to 65535; write it like 5432, 53/udp, 8000-8100 or all", text)
	}
	if first > last {
		return PortRange{}, fmt.Errorf("the range %q runs backwards; write %d-%d", text, last, first)
	}
	return PortRange{Protocol: protocol, First: first, Last: last}, nil
}

// Contains reports whether the range covers a port of a protocol.
func (r PortRange) Contains(protocol Protocol, port int) bool {
	return r.Protocol == AllProtocols || r.Protocol == protocol && r.First <= port && port <= r.Last
}

func (r PortRange) String() string {
	if r.Protocol == AllProtocols {
		return string(AllProtocols)
	}
	text := strconv.Itoa(r.First)
	if r.Last != r.First {
		text += "-" + strconv.Itoa(r.Last)
	}
	if r.Protocol != TCP {
		text += "/" + string(r.Protocol)
	}
	return text
}

// ParsePublish reads the short form [ADDRESS:]PORT[:TO][/PROTOCOL].
func ParsePublish(text string) (Publish, error) {
	rest, protocol, err := cutProtocol(text)
	if err != nil {
		return Publish{}, err
	}
	p := Publish{Protocol: protocol}
	parts := strings.Split(rest, ":")
	if len(parts) > 1 && strings.Contains(parts[0], ".") {
		p.Address, parts = parts[0], parts[1:]
	}
	port, portOK := parsePort(parts[0])
	to, toOK := parsePort(parts[len(parts)-1])
	if !portOK || !toOK || len(parts) > 2 {
		return Publish{}, fmt.Errorf(`%q is not a published port; write it like "8080:80", "53:53/udp" or "127.0.0.1:8080:80", with ports from 1 to 65535`, text)
	}
	p.Port, p.To = port, to
	return p, nil
}

// NodePort names the claimed port, such as 8080/tcp or 127.0.0.1:53/udp.
func (p Publish) NodePort() string {
	text := strconv.Itoa(p.Port) + "/" + string(p.Protocol)
	if p.Address != "" {
		text = p.Address + ":" + text
	}
	return text
}

// ParseCIDR reads an IPv4 range, or a single address.
func ParseCIDR(text string) (netip.Prefix, error) {
	full := text
	if !strings.Contains(text, "/") {
		full += "/32"
	}
	cidr, err := netip.ParsePrefix(full)
	if err != nil || !cidr.Addr().Is4() {
		return netip.Prefix{}, fmt.Errorf("%q is not an IPv4 address or range; write it like 192.0.2.7 or 10.0.0.0/8", text)
	}
	if cidr != cidr.Masked() {
		return netip.Prefix{}, fmt.Errorf("%q has host bits set; write %s for the range or %s for the one address", text, cidr.Masked(), cidr.Addr())
	}
	return cidr, nil
}

func cutProtocol(text string) (string, Protocol, error) {
	rest, suffix, found := strings.Cut(text, "/")
	if !found {
		return rest, TCP, nil
	}
	protocol := Protocol(strings.ToLower(strings.TrimSpace(suffix)))
	if protocol != TCP && protocol != UDP {
		return "", "", fmt.Errorf("unknown protocol in %q; use /tcp or /udp", text)
	}
	return rest, protocol, nil
}

func parsePort(text string) (int, bool) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	return int(port), err == nil && port > 0
}
