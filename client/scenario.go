package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// Scenario returns the cluster's present state, with the work of all tenants, for a simulation to start from.
func (c *Client) Scenario(ctx context.Context) (api.Scenario, error) {
	return call[api.Scenario](ctx, c, request{method: http.MethodGet, path: "/v1/scenario"})
}
