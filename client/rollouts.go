package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// History lists a blueprint's last versions, oldest first.
func (c *Client) History(ctx context.Context, name string) ([]api.Revision, error) {
	return list[api.Revision](ctx, c, blueprintPath(name)+"/history", nil)
}

// Rollback starts making an earlier version a blueprint's next: the given one, or with 0 the last good one.
func (c *Client) Rollback(ctx context.Context, name string, to int, options ChangeOptions) (api.Operation, error) {
	return call[api.Operation](ctx, c, withJSON(options.request(http.MethodPost, blueprintPath(name)+"/rollback"), api.RollbackRequest{To: to}))
}

// Promote has the rollouts of a blueprint, or of one service, go on past their canaries.
func (c *Client) Promote(ctx context.Context, ref string, options ChangeOptions) (api.Operation, error) {
	return call[api.Operation](ctx, c, withJSON(options.request(http.MethodPost, "/v1/promote"), api.PromoteRequest{Ref: ref}))
}
