package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/api"
)

func secretPath(name string) string { return "/v1/secrets/" + url.PathEscape(name) }

// Secrets lists the tenant's secrets and those of its blueprints. Nothing returns a value.
func (c *Client) Secrets(ctx context.Context) ([]api.Secret, error) {
	return list[api.Secret](ctx, c, "/v1/secrets", nil)
}

// CreateSecret makes a secret. It fails if there is one of the name with another value.
func (c *Client) CreateSecret(ctx context.Context, name string, value []byte) (api.SecretChange, error) {
	r := ChangeOptions{}.request(http.MethodPut, secretPath(name))
	r.query.Set("create", "true")
	return call[api.SecretChange](ctx, c, withJSON(r, api.SecretRequest{Value: append([]byte{}, value...)}))
}

// SetSecret makes or changes a secret, and starts rolling its users. Wait follows each of the operations to its end.
func (c *Client) SetSecret(ctx context.Context, name string, value []byte, options ChangeOptions) (api.SecretChange, error) {
	return call[api.SecretChange](ctx, c, withJSON(options.request(http.MethodPut, secretPath(name)), api.SecretRequest{Value: append([]byte{}, value...)}))
}

// RemoveSecret removes a secret that nothing uses.
func (c *Client) RemoveSecret(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: secretPath(name)})
}
