package server

import (
	"context"
	"encoding/json"
	"net"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/store/fakeetcd"
)

// linkSaying returns the server's end of a link on which a node says hello, and then some reports.
func linkSaying(t *testing.T, reports ...link.Report) *link.ServerConn {
	near, far := net.Pipe()
	go func() {
		if session, err := link.Multiplex(near, true); err == nil {
			if stream, err := session.Open(); err == nil {
				for _, report := range append([]link.Report{{Machine: &link.Machine{}}}, reports...) {
					_ = json.NewEncoder(stream).Encode(report)
				}
			}
		}
	}()
	conn, err := link.Accept(far)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

func TestADeposedLeaderTakesNoLink(t *testing.T) {
	d := newDesk(t)
	d.openLinks("")
	etcd, err := fakeetcd.New().Open(store.EtcdConfig{Name: "s1", Address: "s1", Log: d.Log},
		func(_ context.Context, _ fakeetcd.Call, serve func()) error { serve(); return nil })
	if err != nil {
		t.Fatal(err)
	}
	defer etcd.Close()
	if _, d.Term, err = etcd.Campaign(t.Context()); err != nil || !d.isCurrent(t.Context()) {
		t.Fatalf("it does not lead: %v", err)
	}
	// The desk's own context goes on, as that of a leader which has not heard of its successor.
	if _, _, err = etcd.Campaign(t.Context()); err != nil {
		t.Fatal(err)
	}
	refusal := d.serveLink(auth.Peer{Name: "n1", Server: true}, linkSaying(t))
	if refusal == nil || refusal.Fatal || !strings.Contains(refusal.Reason, "cannot confirm that it still leads") {
		t.Errorf("the link has ended with %v", refusal)
	}
}
