package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/api"
)

// Grants lists what each of the caller's tenants, and each above them, has been granted itself.
func (c *Client) Grants(ctx context.Context) ([]api.Grants, error) {
	return list[api.Grants](ctx, c, "/v1/grants", nil)
}

// ChangeGrants changes what a tenant and all below it may do on the nodes.
func (c *Client) ChangeGrants(ctx context.Context, tenant string, change api.GrantChange) (api.GrantsChanged, error) {
	return call[api.GrantsChanged](ctx, c, withJSON(request{method: http.MethodPatch, path: "/v1/grants", query: url.Values{"name": {tenant}}}, change))
}
