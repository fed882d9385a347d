package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/api"
)

// Rotations says how the latest rotation of each kind stands.
func (c *Client) Rotations(ctx context.Context) ([]api.Rotation, error) {
	return list[api.Rotation](ctx, c, "/v1/rotations", nil)
}

// Rotate starts a rotation, or joins the one that is under way. Only that of the admin tokens is done when it returns.
func (c *Client) Rotate(ctx context.Context, kind api.RotationKind, options api.RotationRequest) (api.Rotation, error) {
	return call[api.Rotation](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/rotations/" + url.PathEscape(string(kind))}, options))
}
