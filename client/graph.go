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
