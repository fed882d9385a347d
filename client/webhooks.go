package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/api"
)

func webhookPath(name string) string { return "/v1/webhooks/" + url.PathEscape(name) }

// Webhooks lists the tenant's webhooks.
func (c *Client) Webhooks(ctx context.Context) ([]api.Webhook, error) {
	return list[api.Webhook](ctx, c, "/v1/webhooks", nil)
}

// CreateWebhook returns a new webhook with its secret, which nothing shows again.
func (c *Client) CreateWebhook(ctx context.Context, wanted api.WebhookRequest) (api.Webhook, error) {
	return call[api.Webhook](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/webhooks", once: true}, wanted))
}

// RemoveWebhook removes a webhook with the events that it is still owed.
func (c *Client) RemoveWebhook(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: webhookPath(name)})
}

// TestWebhook has one message posted now, and returns why the receiver has not taken it.
func (c *Client) TestWebhook(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodPost, path: webhookPath(name) + "/test", once: true})
}
