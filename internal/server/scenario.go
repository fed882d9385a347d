package server

import (
	"context"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/store"
)

func (l *Leader) addScenarioRoute() {
	answer(l, route("GET /v1/scenario", "get-scenario", "Get the nodes, tenants and work as a scenario to simulate"),
		func(context.Context, *struct{}) (scenario api.Scenario, _ error) {
			l.Store.Read(func(v *store.View) { scenario = control.Scenario(v) })
			return scenario, nil
		})
}
