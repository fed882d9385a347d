package server

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
)

type (
	planRebalanceRequest struct {
		Scope
		Body api.RebalanceRequest
	}
	rebalanceRequest struct {
		Changing
		Body api.RebalanceRequest
	}
)

func (l *Leader) addRebalanceRoutes() {
	answer(l, route("POST /v1/rebalance/plan", "plan-rebalance", "Propose the moves that restore spread, or free a node"),
		func(_ context.Context, in *planRebalanceRequest) (api.RebalancePlan, error) {
			return control.PlanRebalance(l.Store, in.Tenant, in.Body)
		})
	answer(l, withStatus(http.StatusAccepted, route("POST /v1/rebalance", "rebalance", "Make the moves that restore spread, or free a node")),
		func(ctx context.Context, in *rebalanceRequest) (api.Operation, error) {
			return l.Control.Rebalance(ctx, in.request(ctx), in.Body)
		})
}
