package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// SetOIDC sets up OpenID Connect, in place of its present settings.
func (c *Client) SetOIDC(ctx context.Context, settings api.OIDC) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: signInPath(api.MethodOIDC)}, settings))
}

// SetForges replaces the rules by which CI jobs sign in.
func (c *Client) SetForges(ctx context.Context, settings api.Forges) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: signInPath(api.MethodForge)}, settings))
}

// TradeIDToken returns a token for an ID token, which works once. The method is api.MethodOIDC or api.MethodForge. It needs no token of its own.
func (c *Client) TradeIDToken(ctx context.Context, method, idToken string) (api.Token, error) {
	return call[api.Token](ctx, c, withJSON(request{method: http.MethodPost, path: signInPath(method)}, api.IDToken{Token: idToken}))
}

// URL returns the address that the client was configured with.
func (c *Client) URL() string { return c.address }
