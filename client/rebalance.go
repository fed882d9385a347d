package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// PlanRebalance returns the moves that Rebalance would make.
func (c *Client) PlanRebalance(ctx context.Context, rebalance api.RebalanceRequest) (api.RebalancePlan, error) {
	return call[api.RebalancePlan](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/rebalance/plan"}, rebalance))
}

// Rebalance starts the moves that restore spread, or free a node. Wait follows it to its end.
func (c *Client) Rebalance(ctx context.Context, rebalance api.RebalanceRequest, options ChangeOptions) (api.Operation, error) {
	return call[api.Operation](ctx, c, withJSON(options.request(http.MethodPost, "/v1/rebalance"), rebalance))
}
