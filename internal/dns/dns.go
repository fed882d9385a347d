//go:build linux

// Package dns answers the name queries of one network's instances.
package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/miekg/dns"

	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/panics"
)

const (
	udpSize       = 1232
	maxForwarding = 512
)

// A Server answers over UDP and TCP.
type Server struct {
	zone     atomic.Pointer[Zone]
	identity uint64
	udp      net.PacketConn
	tcp      net.Listener
	serving  []*dns.Server
	// Queries for the node's resolvers and for the instances' own have separate room, as anyone can name one that is slow.
	forwarding, forwardingOwn chan struct{}
	admitter                  admitter
}

// Listen starts a server for the zone. It listens inside the zone's namespace,
// and forwards from the caller's, where a resolver such as 127.0.0.53 is reachable.
func Listen(zone Zone) (*Server, error) {
	s := newServer(zone)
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
	s.serve()
	return s, nil
}

// Resume starts a server on the Sockets of an earlier one. It closes the files.
func Resume(zone Zone, udp, tcp *os.File) (s *Server, err error) {
	defer udp.Close()
	defer tcp.Close()
	s = newServer(zone)
	if s.udp, err = net.FilePacketConn(udp); err != nil {
		return nil, err
	}
	if s.tcp, err = net.FileListener(tcp); err != nil {
		return nil, errors.Join(err, s.udp.Close())
	}
	s.serve()
	return s, nil
}

func newServer(zone Zone) *Server {
	s := &Server{identity: namespace.Identity(zone.Namespace), forwarding: make(chan struct{}, maxForwarding), forwardingOwn: make(chan struct{}, maxForwarding)}
	s.zone.Store(&zone)
	return s
}

func (s *Server) serve() {
	s.serving = []*dns.Server{{PacketConn: s.udp, Handler: s, UDPSize: udpSize}, {Listener: s.tcp, Handler: s}}
	for _, server := range s.serving {
		go func() { _ = server.ActivateAndServe() }() // it returns when Close closes its socket
	}
}

// Zone returns what the server answers.
func (s *Server) Zone() Zone { return *s.zone.Load() }

// Sockets returns what the server listens on.
func (s *Server) Sockets() (udp, tcp syscall.Conn) {
	udp, _ = s.udp.(syscall.Conn)
	tcp, _ = s.tcp.(syscall.Conn)
	return udp, tcp
}

// Finish is Close, but first answers the queries that have been read, or as many as it can before ctx ends.
func (s *Server) Finish(ctx context.Context) {
	for _, server := range s.serving {
		_ = server.ShutdownContext(ctx)
	}
	s.Close()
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
	s.admitter.close()
}

// ServeDNS implements dns.Handler.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	defer panics.Handle(func(error) { _ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)) })
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	zone, client := s.zone.Load(), from.Addr().Unmap()
	reply, sets := zone.answer(client, query)
	if reply == nil {
		if reply = s.forward(query, w.RemoteAddr().Network(), zone.Resolvers[client], len(sets) > 0); s.admitter.admit(zone, client, reply, sets) != nil {
			reply = new(dns.Msg).SetRcode(query, dns.RcodeServerFailure) // better than an address that is dropped
		}
	}
	fit(reply, query, w.RemoteAddr())
	_ = w.WriteMsg(reply) // a client that is gone asks again, or does not care
}
