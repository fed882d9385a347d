package server

import (
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func TestWhySaysThatASilentNodesReportIsOld(t *testing.T) {
	d, viewer := teamDesk(t, func(tx *store.Tx) {
		state.Nodes.Put(tx, state.Node{Name: "rack1", State: api.NodeSuspect})
		state.Templates.Put(tx, state.Template{Hash: "t"})
		instance := state.Instance{Node: "rack1", Assignment: link.Assignment{
			ID: "i-0123456789ab", Template: "t", Workload: link.Workload{Tenant: "eng/web", Blueprint: "shop", Workload: "web"},
		}}
		instance.Status.State, instance.Status.Ready = api.StateRunning, true
		state.Instances.Put(tx, instance)
	})
	const want = "shop/web-0 is running and ready: this is as last reported, since its node rack1 is silent"
	if answer := d.ask("GET /v1/why?ref=i-0123456789ab", nil, viewer...); !strings.Contains(answer.Body.String(), want) {
		t.Errorf("got %s, want %q", answer.Body, want)
	}
}
