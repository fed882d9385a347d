//go:build linux

package network

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// Probe pings each other node through the overlay, with small packets and with the largest that instances send.
func (h *Host) Probe() (map[string]link.Echo, error) {
	var l *layout
	h.mu.Lock()
	for _, s := range h.networks {
		if s.inForce != nil && s.inForce.key == api.DefaultNetwork {
			l = s.inForce
		}
	}
	h.mu.Unlock()
	if l == nil {
		return nil, errors.New("its network is not set up")
	}
	var conn net.PacketConn
	if err := namespace.InNet(h.namespacePath(l.Number), func() (err error) {
		conn, err = net.ListenPacket("ip4:icmp", "0.0.0.0")
		return err
	}); err != nil {
		return nil, err
	}
	defer conn.Close()
	echoes, names := map[string]link.Echo{}, map[netip.Addr]string{}
	for name, peer := range l.Peers {
		if name != l.Self && peer.Address.IsValid() {
			echoes[name], names[relayOf(peer)] = link.Echo{Size: l.mtu + vxlanOverhead}, name
		}
	}
	const rounds, roundTrip, headers = 5, 300 * time.Millisecond, 28
	for round := 0; round < rounds && len(names) > 0; round++ {
		for relay := range names {
			for _, size := range []int{0, l.mtu - headers} {
				ping, _ := (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{Seq: round, Data: make([]byte, size)}}).Marshal(nil)
				_, _ = conn.WriteTo(ping, &net.IPAddr{IP: relay.AsSlice()}) // a failure shows as silence
			}
		}
		_ = conn.SetReadDeadline(time.Now().Add(roundTrip))
		for buffer := make([]byte, l.mtu); len(names) > 0; {
			size, from, err := conn.ReadFrom(buffer)
			if err != nil {
				break
			}
			relay, _ := netip.ParseAddr(from.String())
			if name := names[relay]; name != "" && ipv4.ICMPType(buffer[0]) == ipv4.ICMPTypeEchoReply {
				echo := echoes[name]
				echo.Small, echo.Full = true, size > headers
				if echoes[name] = echo; echo.Full {
					delete(names, relay)
				}
			}
		}
	}
	return echoes, nil
}
