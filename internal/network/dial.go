//go:build linux

package network

import (
	"context"
	"net"
	"net/netip"

	"github.com/hostler/hostler/internal/namespace"
)

// Dial connects to a TCP port of an instance on this node. It comes from the gateway, which needs no rule.
func (h *Host) Dial(ctx context.Context, a Attachment, port uint16) (conn net.Conn, err error) {
	h.mu.Lock()
	s := h.networks[a.Network]
	h.mu.Unlock()
	if s == nil {
		return nil, errNotSetUp
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: s.Gateway().AsSlice()}}
	err = namespace.InNet(s.path, func() (err error) {
		conn, err = dialer.DialContext(ctx, "tcp4", netip.AddrPortFrom(a.Address, port).String())
		return err
	})
	return conn, err
}
