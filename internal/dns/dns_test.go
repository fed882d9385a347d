//go:build linux

package dns

import (
	"net"
	"testing"

	"github.com/miekg/dns"

	"github.com/hostler/hostler/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m.Run) }

type client struct {
	dns.ResponseWriter
	reply *dns.Msg
}

func (*client) RemoteAddr() net.Addr            { return &net.UDPAddr{IP: asker.AsSlice(), Port: 1} }
func (c *client) WriteMsg(reply *dns.Msg) error { c.reply = reply; return nil }

func TestAPanicCostsOnlyItsQuery(t *testing.T) {
	s := &Server{}
	for _, want := range []int{dns.RcodeServerFailure, dns.RcodeSuccess} { // at first it has no zone at all
		c := &client{}
		if s.ServeDNS(c, new(dns.Msg).SetQuestion("db.", dns.TypeA)); c.reply.Rcode != want {
			t.Errorf("got %v", c.reply)
		}
		s.zone.Store(zoneFor(engineer))
	}
}

func TestForwardingHasALimit(t *testing.T) {
	resolver, err := net.ListenPacket("udp4", "127.0.0.1:53")
	if err != nil {
		t.Fatal(err)
	}
	defer resolver.Close()
	s, query := &Server{forwardingOwn: make(chan struct{}, maxForwarding)}, new(dns.Msg).SetQuestion("example.com.", dns.TypeA)
	own := []Resolver{{Address: "127.0.0.1", Protocols: []string{"udp"}}}
	go func() {
		_ = (&dns.Server{PacketConn: resolver, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetReply(q)) })}).ActivateAndServe()
	}()
	for range maxForwarding - 1 {
		s.forwardingOwn <- struct{}{}
	}
	for _, want := range []int{dns.RcodeSuccess, dns.RcodeServerFailure} {
		if got := s.forward(query, "udp", own, false).Rcode; got != want {
			t.Errorf("with %d under way: %s", len(s.forwardingOwn), dns.RcodeToString[got])
		}
		select {
		case s.forwardingOwn <- struct{}{}:
		default:
		}
	}
}
