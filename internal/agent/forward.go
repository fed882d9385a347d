//go:build linux

package agent

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/session"
)

// forward joins a session's input and output to a TCP port of the instance.
func (t target) forward(w http.ResponseWriter, r *http.Request) error {
	if err := t.requireRunning(); err != nil {
		return err
	}
	port, _ := strconv.ParseUint(r.URL.Query().Get("port"), 10, 16)
	conn, err := t.dial(r.Context(), uint16(port))
	if err != nil {
		return api.Problemf(http.StatusBadGateway, "nothing in %s accepts connections on port %d: %v; check the port, and that the program listens on it", t.assignment.Name(), port, err)
	}
	defer conn.Close()
	s, err := session.Accept(w, r)
	if err != nil {
		return nil // the handshake has answered already
	}
	s.Carry(conn)
	return nil
}

// dial tries the instance's loopback addresses, and then its own.
func (t target) dial(ctx context.Context, port uint16) (conn net.Conn, err error) {
	a, kind := t.worker.agent, t.worker.template.Load().Spec.Kind
	a.mu.Lock()
	places := a.attachmentsOf(t.assignment, kind)
	a.mu.Unlock()
	if machine, lack := t.machine(); lack != nil {
		places = append([]network.Attachment{{Address: netip.MustParseAddr("127.0.0.1")}, {Address: netip.IPv6Loopback()}}, places...)
	} else if conn, err = machine.Dial(ctx, t.worker.instance, port); err == nil {
		return conn, nil
	}
	for _, place := range places {
		if conn, err = t.worker.dial(ctx, place, port); err == nil {
			break
		}
	}
	return conn, err
}
