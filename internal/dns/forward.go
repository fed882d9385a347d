//go:build linux

package dns

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/hostler/hostler/internal/namespace"
)

const (
	// HostResolvConf names the resolvers that the host itself uses.
	HostResolvConf = "/etc/resolv.conf"
	forwardTimeout = 2 * time.Second
)

// A Resolver is where queries for names beyond the cluster go.
type Resolver struct {
	Address string `json:"address"`
	// Protocols holds those of udp and tcp by which it may be asked.
	Protocols []string `json:"protocols,omitempty"`
	// From is the client's network namespace, for a resolver that is in the cluster or is the client itself. The rules then judge the packets.
	From string `json:"from,omitempty"`
}

// hostResolvers are read each time, because they change with the host's links.
func hostResolvers() (resolvers []Resolver) {
	config, err := dns.ClientConfigFromFile(HostResolvConf)
	if err != nil || len(config.Servers) == 0 {
		return []Resolver{{Address: "127.0.0.1"}} // what the C library assumes
	}
	for _, address := range config.Servers {
		resolvers = append(resolvers, Resolver{Address: address})
	}
	return resolvers
}

// forward asks a client's own resolvers in turn, or else the host's. An answer that admits
// connections is never taken from within the cluster, where an instance could make it up.
func (s *Server) forward(query *dns.Msg, network string, own []Resolver, admits bool) *dns.Msg {
	failure := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	room, resolvers := s.forwardingOwn, slices.DeleteFunc(slices.Clone(own), func(r Resolver) bool {
		return !slices.Contains(r.Protocols, network) || admits && r.From != ""
	})
	if own == nil || admits && len(resolvers) == 0 {
		room, resolvers = s.forwarding, hostResolvers()
	}
	select {
	case room <- struct{}{}:
		defer func() { <-room }()
	default:
		return failure
	}
	for _, resolver := range resolvers {
		reply, err := resolver.ask(query, network)
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			return reply
		}
	}
	return failure
}

func (r Resolver) ask(query *dns.Msg, network string) (reply *dns.Msg, err error) {
	client := dns.Client{Net: network, Timeout: forwardTimeout}
	var conn *dns.Conn
	dial := func() (err error) {
		conn, err = client.Dial(net.JoinHostPort(r.Address, "53"))
		return err
	}
	if r.From == "" {
		err = dial()
	} else {
		err = namespace.InNet(r.From, dial)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	reply, _, err = client.ExchangeWithConn(query, conn)
	return reply, err
}

// ResolvConf returns an instance's /etc/resolv.conf. Without search domains of its own it keeps
// the host's, and ndots:0 makes the cluster's short names win over them.
func ResolvConf(gateway netip.Addr, search []string) string {
	if config, err := dns.ClientConfigFromFile(HostResolvConf); err == nil && search == nil {
		search = config.Search
	}
	return "nameserver " + gateway.String() + "\n" + searchLine(search) + "options ndots:0\n"
}

// ResolvConfOnHost returns the host's /etc/resolv.conf, with the resolvers and the search domains replaced if any are given.
func ResolvConfOnHost(resolvers, search []string) string {
	var text strings.Builder
	for _, address := range resolvers {
		text.WriteString("nameserver " + address + "\n")
	}
	text.WriteString(searchLine(search))
	content, _ := os.ReadFile(HostResolvConf) // without one, the host has the same defaults
	replaced := map[string]bool{"nameserver": resolvers != nil, "search": search != nil, "domain": search != nil}
	for line := range strings.Lines(string(content)) {
		if words := strings.Fields(line); len(words) > 0 && !replaced[words[0]] {
			text.WriteString(line)
		}
	}
	return text.String()
}

func searchLine(domains []string) string {
	if len(domains) == 0 {
		return ""
	}
	return "search " + strings.Join(domains, " ") + "\n"
}
