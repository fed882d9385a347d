package client

import (
	"context"
	"io"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

// UsageFilter picks consumers. The zero value is all those of the client's tenant, the busiest by CPU first.
type UsageFilter struct {
	// Within is a tenant, to cover with those below it, or * for all that the caller views.
	Within  string
	Subject api.Subject
	// Ref and Node leave only their instances, and that node.
	Ref, Node string
	// Sort is cpu, memory, network or name. Limit is the most of each subject.
	Sort  string
	Limit int
}

// Usage lists the nodes, tenants, pools and instances, in that order, with what they use now.
func (c *Client) Usage(ctx context.Context, f UsageFilter) ([]api.Consumer, error) {
	return call[[]api.Consumer](ctx, c, get("/v1/usage", url.Values{
		"within": {f.Within}, "subject": {string(f.Subject)}, "ref": {f.Ref}, "node": {f.Node}, "sort": {f.Sort}, "limit": {strconv.Itoa(f.Limit)},
	}))
}

// Series returns the use of a node, a tenant, a pool, an instance by its ID, or the cluster, over the last 10m, 1h or 24h.
func (c *Client) Series(ctx context.Context, subject api.Subject, name, span string) (api.Series, error) {
	return call[api.Series](ctx, c, get("/v1/series", url.Values{"subject": {string(subject)}, "name": {name}, "span": {span}}))
}

// Metrics returns the cluster's figures in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context) (io.ReadCloser, error) {
	return c.send(ctx, get(api.MetricsPath, url.Values{"only": {"cluster"}}))
}

// Discover lists the instances that have metrics, of all tenants that the caller views, as they are reached from inside or outside.
func (c *Client) Discover(ctx context.Context, from string) ([]api.Target, error) {
	return call[[]api.Target](ctx, c, get("/v1/discovery", url.Values{"within": {"*"}, "from": {from}}))
}
