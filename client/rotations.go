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

// Rotate starts a rotation, or joins the one that is under way. Wait follows it to its end.
func (c *Client) Rotate(ctx context.Context, kind api.RotationKind, rotation api.RotationRequest, options ChangeOptions) (api.Operation, error) {
	return call[api.Operation](ctx, c, withJSON(options.request(http.MethodPost, "/v1/rotations/"+url.PathEscape(string(kind))), rotation))
}
