package server

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func TestAPanicCostsOnlyItsRequest(t *testing.T) {
	d := newDesk(t)
	if err := d.Store.Update(t.Context(), func(tx *store.Tx) error {
		state.Nodes.Put(tx, state.Node{Name: "n1"})
		state.Instances.Put(tx, state.Instance{Node: "n1", Assignment: link.Assignment{ID: "stray", Template: "lost"}})
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	if answer := d.ask("GET /v1/nodes", nil); answer.Code != http.StatusInternalServerError || !strings.Contains(answer.Body.String(), "internal error at control/mirror.go") {
		t.Errorf("got %d %s", answer.Code, answer.Body)
	}
	if answer := d.ask("POST /v1/nodes/n1/freeze", nil); answer.Code >= 300 {
		t.Errorf("a change is then answered with %d %s", answer.Code, answer.Body)
	}
}

// A desk has no term to confirm a node's lease with, so asking for one panics on a goroutine of the link's.
func TestAPanicCostsOnlyItsLink(t *testing.T) {
	d := newDesk(t)
	d.openLinks("")
	for range 2 {
		conn := linkSaying(t, link.Report{Beat: &link.Beat{Clock: 1}})
		var log strings.Builder
		d.Log = slog.New(slog.NewTextHandler(&log, nil))
		if refusal := d.serveLink(auth.Peer{Name: "n1", Server: true}, conn); refusal != nil || !strings.Contains(log.String(), "internal error at") {
			t.Errorf("the link has ended with %v, and the log has %q", refusal, &log)
		}
	}
}
