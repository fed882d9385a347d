package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

// SetLDAP sets up the directory, in place of its present settings.
func (c *Client) SetLDAP(ctx context.Context, settings api.LDAP) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: signInPath(api.MethodLDAP)}, settings))
}

// SetKerberos says whose tickets are taken.
func (c *Client) SetKerberos(ctx context.Context, settings api.Kerberos) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: signInPath(api.MethodKerberos)}, settings))
}

// TradePassword returns a token for a person's password in the directory. It needs no token of its own.
func (c *Client) TradePassword(ctx context.Context, user, password string) (api.Token, error) {
	return call[api.Token](ctx, c, withJSON(request{method: http.MethodPost, path: signInPath(api.MethodLDAP)}, api.PasswordSignIn{User: user, Password: password}))
}

// TradeTicket returns a token for a SPNEGO token in base64, which works once.
func (c *Client) TradeTicket(ctx context.Context, negotiate string) (api.Token, error) {
	return call[api.Token](ctx, c, request{
		method: http.MethodPost, path: signInPath(api.MethodKerberos), header: http.Header{"Authorization": {"Negotiate " + negotiate}}, once: true,
	})
}

// DirectoryStatus describes the last sync.
func (c *Client) DirectoryStatus(ctx context.Context) (api.DirectoryStatus, error) {
	return call[api.DirectoryStatus](ctx, c, get("/v1/directory", nil))
}

// SyncDirectory reads the directory now. With force, an answer is believed however much it removes.
// A directory that fails is told by the status, and not by an error.
func (c *Client) SyncDirectory(ctx context.Context, force bool) (api.DirectoryStatus, error) {
	return call[api.DirectoryStatus](ctx, c, request{method: http.MethodPost, path: "/v1/directory/sync", query: url.Values{"force": {strconv.FormatBool(force)}}})
}
