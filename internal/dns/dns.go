//go:build linux

// Package dns answers the name queries of one network's instances.
package dns

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/hostler/hostler/internal/namespace"
)

const (
	// HostResolvConf names the resolvers that the host itself uses.
	HostResolvConf = "/etc/resolv.conf"
	// ttl is short because an instance's name moves to its replacement.
	ttl            = 5
	forwardTimeout = 2 * time.Second
	maxForwarding  = 512
)

// A Zone is all that the server knows of a network.
type Zone struct {
	// Namespace is the path of the network's namespace, and Address is where to listen in it.
	Namespace string       `json:"namespace"`
	Address   netip.Addr   `json:"address"`
	Range     netip.Prefix `json:"range"`
	// Names holds full names, such as db.shop and db-0.shop.
	Names   map[string]netip.Addr `json:"names"`
	Clients map[netip.Addr]Client `json:"clients"`
}

// A Client is an instance that may ask.
type Client struct {
	// Blueprint completes the client's short names.
	Blueprint string `json:"blueprint"`
	// Forward is set if its rules let it leave the cluster. Without that, queries would be a way out.
	Forward bool `json:"forward,omitempty"`
}

// A Server answers over UDP and TCP.
type Server struct {
	zone       atomic.Pointer[Zone]
	identity   uint64
	udp        net.PacketConn
	tcp        net.Listener
	forwarding chan struct{}
}

// Listen starts a server for the zone. It listens inside the zone's namespace,
// and forwards from the caller's, where a resolver such as 127.0.0.53 is reachable.
func Listen(zone Zone) (*Server, error) {
	s := &Server{identity: namespace.Identity(zone.Namespace), forwarding: make(chan struct{}, maxForwarding)}
	s.zone.Store(&zone)
	address := netip.AddrPortFrom(zone.Address, 53).String()
	err := namespace.InNet(zone.Namespace, func() (err error) {
		if s.udp, err = net.ListenPacket("udp4", address); err != nil {
			return err
		}
		if s.tcp, err = net.Listen("tcp4", address); err != nil {
			return errors.Join(err, s.udp.Close())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, server := range []*dns.Server{{PacketConn: s.udp, Handler: s, UDPSize: 1232}, {Listener: s.tcp, Handler: s}} {
		go func() { _ = server.ActivateAndServe() }() // it returns when Close closes its socket
	}
	return s, nil
}

// Update replaces the zone, unless the new one needs other sockets.
func (s *Server) Update(zone Zone) bool {
	if zone.Address != s.zone.Load().Address || namespace.Identity(zone.Namespace) != s.identity {
		return false
	}
	s.zone.Store(&zone)
	return true
}

// Close stops the server.
func (s *Server) Close() {
	_ = s.udp.Close()
	_ = s.tcp.Close()
}

// ServeDNS implements dns.Handler.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	reply := s.zone.Load().answer(from.Addr().Unmap(), query)
	if reply == nil {
		reply = s.forward(query, w.RemoteAddr().Network())
	}
	reply.Compress = true
	_ = w.WriteMsg(reply) // a client that is gone asks again, or does not care
}

// answer returns nil for a query that should be forwarded.
func (z *Zone) answer(from netip.Addr, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	client, known := z.Clients[from]
	if !known || len(query.Question) != 1 || query.Opcode != dns.OpcodeQuery {
		reply.Rcode = dns.RcodeRefused
		return reply
	}
	question := query.Question[0]
	name := strings.TrimSuffix(strings.ToLower(question.Name), ".")
	if !strings.Contains(name, ".") {
		name += "." + client.Blueprint
	}
	address, ours := z.Names[name]
	switch {
	case ours && (question.Qtype == dns.TypeA || question.Qtype == dns.TypeANY):
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: address.AsSlice()}}
	case ours:
	case client.Forward && !z.Range.Contains(reversed(name)):
		return nil
	default:
		reply.Rcode = dns.RcodeNameError
	}
	reply.Authoritative = true
	return reply
}

// reversed returns the address that a name in in-addr.arpa stands for.
func reversed(name string) netip.Addr {
	digits, _ := strings.CutSuffix(name, ".in-addr.arpa")
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	address, _ := netip.ParseAddr(strings.Join(parts, "."))
	return address
}

// forward asks the host's resolvers in turn. They are read each time, because they change with the host's links.
func (s *Server) forward(query *dns.Msg, network string) *dns.Msg {
	failure := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	select {
	case s.forwarding <- struct{}{}:
		defer func() { <-s.forwarding }()
	default:
		return failure
	}
	resolvers := []string{"127.0.0.1"} // what the C library assumes
	if config, err := dns.ClientConfigFromFile(HostResolvConf); err == nil && len(config.Servers) > 0 {
		resolvers = config.Servers
	}
	client := dns.Client{Net: network, Timeout: forwardTimeout}
	for _, resolver := range resolvers {
		reply, _, err := client.Exchange(query, net.JoinHostPort(resolver, "53"))
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			return reply
		}
	}
	return failure
}

// ResolvConf returns an instance's /etc/resolv.conf. It keeps the host's search
// domains, and ndots:0 makes the cluster's short names win over them.
func ResolvConf(gateway netip.Addr) string {
	text := "nameserver " + gateway.String() + "\n"
	if config, err := dns.ClientConfigFromFile(HostResolvConf); err == nil && len(config.Search) > 0 {
		text += "search " + strings.Join(config.Search, " ") + "\n"
	}
	return text + "options ndots:0\n"
}
