package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/api"
)

func signInPath(method string) string { return "/v1/sign-in/" + url.PathEscape(method) }

// SignInMethods lists the ways to sign in that are set up. It needs no token.
func (c *Client) SignInMethods(ctx context.Context) ([]api.SignInMethod, error) {
	return list[api.SignInMethod](ctx, c, "/v1/sign-in", nil)
}

// SignInSettings returns a method's settings, whose form depends on the method.
func (c *Client) SignInSettings(ctx context.Context, method string) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, get(signInPath(method), nil))
}

// RemoveSignIn turns a method off. The tokens that it has given stay valid.
func (c *Client) RemoveSignIn(ctx context.Context, method string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: signInPath(method)})
}
