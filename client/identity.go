package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// Issuer returns the issuer of the workloads' tokens, and its keys.
func (c *Client) Issuer(ctx context.Context) (api.WorkloadIssuer, error) {
	return call[api.WorkloadIssuer](ctx, c, get("/v1/identity", nil))
}

// SetIssuer sets the URL that the workloads' tokens name as their issuer.
func (c *Client) SetIssuer(ctx context.Context, url string) (api.WorkloadIssuer, error) {
	return call[api.WorkloadIssuer](ctx, c, withJSON(request{method: http.MethodPut, path: "/v1/identity"}, api.IssuerChange{URL: url}))
}

// RotateSigningKey has another key sign the workloads' tokens.
func (c *Client) RotateSigningKey(ctx context.Context, rotation api.SigningKeyRotation) (api.WorkloadIssuer, error) {
	return call[api.WorkloadIssuer](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/identity/rotate"}, rotation))
}
