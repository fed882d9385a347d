package client

import (
	"context"
	"net/url"

	"github.com/hostler/hostler/api"
)

// Graph returns the connections that are allowed to and from a blueprint, or without a name all of the tenant's.
func (c *Client) Graph(ctx context.Context, blueprint string) (api.Graph, error) {
	return call[api.Graph](ctx, c, get("/v1/graph", url.Values{"blueprint": {blueprint}}))
}

// Drops returns where a blueprint's workloads have lately failed to connect for want of a rule, the most tried first.
func (c *Client) Drops(ctx context.Context, blueprint string) ([]api.Drop, error) {
	return call[[]api.Drop](ctx, c, get("/v1/blueprints/"+url.PathEscape(blueprint)+"/drops", nil))
}
