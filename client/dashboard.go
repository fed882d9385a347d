package client

import (
	"context"
	"net/http"

	"github.com/hostler/hostler/api"
)

// DashboardLink returns an address that signs one browser in as the caller.
func (c *Client) DashboardLink(ctx context.Context, wanted api.BrowserLinkRequest) (string, error) {
	link, err := call[api.BrowserLink](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/browser/link"}, wanted))
	if err != nil {
		return "", err
	}
	return "https://" + c.servers.known()[0] + api.DashboardPath + "#code=" + link.Code, nil
}
