package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

// Version returns the server's build.
func (c *Client) Version(ctx context.Context) (api.Version, error) {
	return call[api.Version](ctx, c, get("/v1/version", nil))
}

// Checks has the nodes try each other, and returns the findings.
func (c *Client) Checks(ctx context.Context) ([]api.Check, error) {
	return call[[]api.Check](ctx, c, get("/v1/checks", nil))
}

// Breaches returns where the cluster's promises do not hold. With atRest, all that is still to be done counts too.
func (c *Client) Breaches(ctx context.Context, atRest bool) ([]api.Breach, error) {
	return call[[]api.Breach](ctx, c, get("/v1/breaches", url.Values{"at_rest": {strconv.FormatBool(atRest)}}))
}

func nodePath(name string) string { return "/v1/nodes/" + url.PathEscape(name) }

// Nodes lists the nodes.
func (c *Client) Nodes(ctx context.Context) ([]api.Node, error) {
	return list[api.Node](ctx, c, "/v1/nodes", nil)
}

// ChangeNode changes a node's partition, labels or overcommit.
func (c *Client) ChangeNode(ctx context.Context, name string, change api.NodeChange) error {
	return c.do(ctx, withJSON(request{method: http.MethodPatch, path: nodePath(name)}, change))
}

// FreezeNode keeps new instances off a node.
func (c *Client) FreezeNode(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodPost, path: nodePath(name) + "/freeze"})
}

// ResumeNode lets a frozen or drained node take work again.
func (c *Client) ResumeNode(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodPost, path: nodePath(name) + "/resume"})
}

// DrainNode starts moving a node's instances to other nodes.
func (c *Client) DrainNode(ctx context.Context, name string, options ChangeOptions) (api.Operation, error) {
	return call[api.Operation](ctx, c, options.request(http.MethodPost, nodePath(name)+"/drain"))
}

// RemoveOptions overrules what keeps a node's removal safe. The zero value overrules nothing.
type RemoveOptions struct {
	// Force removes a node that has the last copy of an imported image.
	Force bool
	// PoweredOff vouches that the machine is off, so that its exclusive instances start elsewhere at once.
	PoweredOff bool
}

// RemoveNode locks a node out at once. Drain it first, if it still runs.
func (c *Client) RemoveNode(ctx context.Context, name string, options RemoveOptions) error {
	query := url.Values{"force": {strconv.FormatBool(options.Force)}, "powered_off": {strconv.FormatBool(options.PoweredOff)}}
	return c.do(ctx, request{method: http.MethodDelete, path: nodePath(name), query: query})
}

// CreateJoinToken makes a token for `hostler up --join`.
func (c *Client) CreateJoinToken(ctx context.Context, wanted api.JoinTokenRequest) (api.JoinToken, error) {
	return call[api.JoinToken](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/join-tokens"}, wanted))
}

// JoinTokens lists the join tokens that are still good.
func (c *Client) JoinTokens(ctx context.Context) ([]api.JoinToken, error) {
	return list[api.JoinToken](ctx, c, "/v1/join-tokens", nil)
}

// RevokeJoinToken makes the token with an ID useless.
func (c *Client) RevokeJoinToken(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/join-tokens/" + url.PathEscape(id)})
}

func networkPath(name string) string { return "/v1/networks/" + url.PathEscape(name) }

// Networks lists the networks.
func (c *Client) Networks(ctx context.Context) ([]api.Network, error) {
	return list[api.Network](ctx, c, "/v1/networks", nil)
}

// CreateNetwork makes a network that stays until it is removed.
func (c *Client) CreateNetwork(ctx context.Context, name string, spec api.NetworkSpec) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: networkPath(name)}, spec))
}

// RemoveNetwork removes a network that nothing uses.
func (c *Client) RemoveNetwork(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: networkPath(name)})
}

// Reach says whether a connection would be let through. The port is spelt like 5432 or 53/udp.
func (c *Client) Reach(ctx context.Context, from, to, port string) (api.Reachability, error) {
	return call[api.Reachability](ctx, c, get("/v1/reach", url.Values{"from": {from}, "to": {to}, "port": {port}}))
}
