package client

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

// WhoAmI returns whom the client's credential stands for.
func (c *Client) WhoAmI(ctx context.Context) (api.Caller, error) {
	return call[api.Caller](ctx, c, get("/v1/whoami", nil))
}

// Tokens lists the caller's own tokens, and those of the tenants that it owns.
func (c *Client) Tokens(ctx context.Context) ([]api.Token, error) {
	return list[api.Token](ctx, c, "/v1/tokens", nil)
}

// CreateToken makes a token with a role on the client's tenant. Only this answer has its secret.
func (c *Client) CreateToken(ctx context.Context, token api.TokenRequest) (api.Token, error) {
	return call[api.Token](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/tokens", once: true}, token))
}

// ConfigFor returns a configuration that reaches the client's cluster with another token. It is for other machines, so it names loopback only if the client knows nothing else.
func (c *Client) ConfigFor(token string) Config {
	config := Config{Address: c.address, Servers: c.servers.known(), CA: c.CA(), Token: token}
	if others := slices.DeleteFunc(c.servers.known(), isLoopback); len(others) > 0 {
		if config.Servers = others; isLoopback(strings.TrimPrefix(c.address, "https://")) {
			config.Address = "https://" + others[0]
		}
	}
	return config
}

// isLoopback takes HOST or HOST:PORT.
func isLoopback(server string) bool {
	host := (&url.URL{Host: server}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// RevokeToken revokes the token with an ID, and ends its open requests.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/tokens/" + url.PathEscape(id)})
}

// Members lists the users and groups that have roles on the tenants that the caller owns.
func (c *Client) Members(ctx context.Context) ([]api.Member, error) {
	return list[api.Member](ctx, c, "/v1/members", nil)
}

func memberRequest(method, name string, role api.Role) request {
	return request{method: method, path: "/v1/members", query: url.Values{"name": {name}, "role": {string(role)}}}
}

// AddMember gives user:NAME or group:NAME a role on the client's tenant.
func (c *Client) AddMember(ctx context.Context, name string, role api.Role) error {
	return c.do(ctx, memberRequest(http.MethodPut, name, role))
}

// RemoveMember takes a role on the client's tenant away, or all of them if it is empty.
func (c *Client) RemoveMember(ctx context.Context, name string, role api.Role) error {
	return c.do(ctx, memberRequest(http.MethodDelete, name, role))
}
