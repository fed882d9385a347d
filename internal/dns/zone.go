//go:build linux

package dns

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// ttl is short because an instance's name moves to its replacement.
const ttl = 5

// A Zone is all that the server knows of a network.
type Zone struct {
	// Namespace is the path of the network's namespace, and Address is where to listen in it.
	Namespace string       `json:"namespace"`
	Address   netip.Addr   `json:"address"`
	Range     netip.Prefix `json:"range"`
	// Table is the nftables table that holds the sets of host rules.
	Table string `json:"table"`
	// Names is by keys such as default:shop/db and default:shop/db-0.
	Names map[string]Name `json:"names"`
	// Clients holds the key in Profiles of each instance that may ask.
	Clients  map[netip.Addr]string `json:"clients"`
	Profiles map[string]Profile    `json:"profiles"`
}

// A Name is a service or an instance.
type Name struct {
	Interfaces []link.Interface `json:"interfaces"`
	// Ready holds the names of a service's ready instances, and Port what they listen on, or 0.
	Ready []string `json:"ready,omitempty"`
	Port  int      `json:"port,omitempty"`
}

// A Profile says what a client can see.
type Profile struct {
	Tenant    string `json:"tenant"`
	Blueprint string `json:"blueprint"`
	// Networks holds the keys of its networks. A name resolves on the first that it shares.
	Networks []string `json:"networks"`
	// Foreign maps a domain, such as shop.web.eng, to the key of another tenant's blueprint that it may reach.
	Foreign map[string]string `json:"foreign,omitempty"`
	// Forward is set if its rules let it leave the cluster. Without that, queries would be a way out.
	Forward bool `json:"forward,omitempty"`
	// Hosts maps each host pattern of its rules to the set that takes the answers. Those names are forwarded too.
	Hosts map[string]string `json:"hosts,omitempty"`
}

// find returns what a label in a domain names, and its address for the client.
func (z *Zone) find(client Profile, label, domain string) (Name, netip.Addr) {
	blueprint := client.Foreign[domain]
	if domain == "" {
		blueprint = link.BlueprintKey(client.Tenant, client.Blueprint)
	} else if blueprint == "" {
		blueprint = link.BlueprintKey(client.Tenant, domain)
	}
	name := z.Names[blueprint+"/"+label]
	for _, network := range client.Networks {
		if address := link.AddressOn(name.Interfaces, network); address.IsValid() {
			return name, address
		}
	}
	return name, netip.Addr{}
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

// answer returns nil for a query that should be forwarded, and then the sets that take its answer.
func (z *Zone) answer(from netip.Addr, query *dns.Msg) (reply *dns.Msg, sets []string) {
	reply = new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	client, known := z.Profiles[z.Clients[from]]
	if !known || len(query.Question) != 1 || query.Opcode != dns.OpcodeQuery {
		reply.Rcode = dns.RcodeRefused
		return reply, nil
	}
	question := query.Question[0]
	asked := strings.TrimSuffix(strings.ToLower(question.Name), ".")
	port, host := cutService(asked)
	label, domain, _ := strings.Cut(host, ".")
	name, address := z.find(client, label, domain)
	for pattern, set := range client.Hosts {
		if api.MatchesHost(pattern, asked) {
			sets = append(sets, set)
		}
	}
	switch {
	case !address.IsValid() && (len(sets) > 0 || client.Forward && !z.Range.Contains(reversed(asked))):
		return nil, sets
	case !address.IsValid():
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeSRV:
		if port == 0 {
			port = name.Port
		}
		for _, instance := range name.Ready {
			if _, address := z.find(client, instance, domain); address.IsValid() {
				target := dns.Fqdn(instance + "." + map[bool]string{true: client.Blueprint, false: domain}[domain == ""])
				reply.Answer = append(reply.Answer, &dns.SRV{Hdr: header(question.Name, dns.TypeSRV), Weight: 1, Port: uint16(port), Target: target})
				reply.Extra = append(reply.Extra, &dns.A{Hdr: header(target, dns.TypeA), A: address.AsSlice()})
			}
		}
	case host == asked && (question.Qtype == dns.TypeA || question.Qtype == dns.TypeANY):
		reply.Answer = []dns.RR{&dns.A{Hdr: header(question.Name, dns.TypeA), A: address.AsSlice()}}
	}
	reply.Authoritative = true
	return reply, nil
}

// cutService takes _SERVICE._PROTOCOL off a name. The port is the service's if that is a number, and else 0.
func cutService(name string) (port int, host string) {
	labels := strings.SplitN(name, ".", 3)
	if len(labels) < 3 || !strings.HasPrefix(labels[0], "_") || labels[1] != "_tcp" && labels[1] != "_udp" {
		return 0, name
	}
	if number, err := strconv.ParseUint(labels[0][1:], 10, 16); err == nil {
		port = int(number)
	}
	return port, labels[2]
}

// reversed returns the address that a name in in-addr.arpa stands for.
func reversed(name string) netip.Addr {
	digits, _ := strings.CutSuffix(name, ".in-addr.arpa")
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	address, _ := netip.ParseAddr(strings.Join(parts, "."))
	return address
}

// fit cuts a reply down to what its client takes.
func fit(reply, query *dns.Msg, client net.Addr) {
	size := dns.MinMsgSize
	if options := query.IsEdns0(); client.Network() == "tcp" {
		size = dns.MaxMsgSize
	} else if options != nil {
		size = min(int(options.UDPSize()), udpSize)
	}
	reply.Truncate(size)
	reply.Compress = true
}
