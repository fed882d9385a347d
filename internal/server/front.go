// Package server is the cluster's one port: the HTTP API, and the agents' links.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

// startupWait is how long a request waits for a server that is starting.
const startupWait = 20 * time.Second

// A Front owns the port across terms of leadership, and hands each connection to the present Leader.
type Front struct {
	changed wake.Broadcast
	leader  atomic.Pointer[Leader]
}

// Serve answers on listener until ctx ends.
func (f *Front) Serve(ctx context.Context, listener net.Listener, config *tls.Config) error {
	server := &http.Server{
		Handler: http.HandlerFunc(f.serveRequest), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext:  func(net.Listener) context.Context { return ctx },
		ErrorLog:     log.New(io.Discard, "", 0), // failed handshakes, which the client is told of
		TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){link.Protocol: func(_ *http.Server, conn *tls.Conn, _ http.Handler) { f.serveLink(ctx, conn) }},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(tls.NewListener(listener, config)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return context.Cause(ctx)
}

// Seat gives a leader the agents' links, until its term ends.
func (f *Front) Seat(leader *Leader) {
	f.leader.Store(leader)
	f.changed.Notify()
}

// Open gives the seated leader the API's requests too. Until then they wait, so
// that none is answered from what the nodes said before a restart.
func (f *Front) Open() {
	f.leader.Load().open.Store(true)
	f.changed.Notify()
}

func (f *Front) await(ctx context.Context, needOpen bool) (leader *Leader, err error) {
	ctx, cancel := context.WithTimeout(ctx, startupWait)
	defer cancel()
	err = f.changed.Until(ctx, func() bool {
		leader = f.leader.Load()
		return leader != nil && leader.term.Err() == nil && (leader.open.Load() || !needOpen)
	})
	return leader, err
}

func (f *Front) serveRequest(w http.ResponseWriter, r *http.Request) {
	leader, err := f.await(r.Context(), true)
	if err != nil {
		link.WriteProblem(w, api.Problemf(http.StatusServiceUnavailable, "the server is still starting; see the output of `hostler up`, and try again"))
		return
	}
	leader.serveRequest(w, r)
}

func (f *Front) serveLink(ctx context.Context, conn *tls.Conn) {
	name, isNode := auth.NodeName(conn.ConnectionState())
	if !isNode {
		return
	}
	if leader, err := f.await(ctx, false); err == nil {
		leader.serveLink(name, conn)
	}
}
