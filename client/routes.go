package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// Routes lists the tenant's routes.
func (c *Client) Routes(ctx context.Context) ([]api.RouteStatus, error) {
	return list[api.RouteStatus](ctx, c, "/v1/routes", nil)
}

// ACME returns where the cluster orders certificates.
func (c *Client) ACME(ctx context.Context) (api.ACME, error) {
	return call[api.ACME](ctx, c, get("/v1/acme", nil))
}

// SetACME says where the cluster orders certificates, and has the orders that have failed tried again.
func (c *Client) SetACME(ctx context.Context, settings api.ACME) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: "/v1/acme"}, settings))
}
