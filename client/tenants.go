package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

// Tenants lists the tenants, with their shares and their use.
func (c *Client) Tenants(ctx context.Context) ([]api.Tenant, error) {
	return list[api.Tenant](ctx, c, "/v1/tenants", nil)
}

// CreateTenant makes a tenant, and those above it. It is no error if the tenant exists, unless with another share than is given.
func (c *Client) CreateTenant(ctx context.Context, tenant api.Tenant) (api.TenancyChanges, error) {
	return call[api.TenancyChanges](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/tenants"}, tenant))
}

// ChangeShare changes a tenant's share of a partition.
func (c *Client) ChangeShare(ctx context.Context, tenant, partition string, change api.ShareChange) (api.TenancyChanges, error) {
	query := url.Values{"name": {tenant}, "partition": {partition}}
	return call[api.TenancyChanges](ctx, c, withJSON(request{method: http.MethodPatch, path: "/v1/tenants", query: query}, change))
}

// RemoveTenant removes a tenant that owns nothing.
func (c *Client) RemoveTenant(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/tenants", query: url.Values{"name": {name}}})
}

// ApplyTenancy sets the tenants and partitions that are named, all or none. With dry, it only says what would change.
func (c *Client) ApplyTenancy(ctx context.Context, tenancy api.Tenancy, dry bool) (api.TenancyChanges, error) {
	query := url.Values{"dry_run": {strconv.FormatBool(dry)}}
	return call[api.TenancyChanges](ctx, c, withJSON(request{method: http.MethodPost, path: "/v1/tenancy", query: query}, tenancy))
}

func partitionPath(name string) string { return "/v1/partitions/" + url.PathEscape(name) }

// Partitions lists the partitions.
func (c *Client) Partitions(ctx context.Context) ([]api.Partition, error) {
	return list[api.Partition](ctx, c, "/v1/partitions", nil)
}

// CreatePartition makes a partition, unless it exists.
func (c *Client) CreatePartition(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodPut, path: partitionPath(name)})
}

// ChangePartition changes when and how a partition's nodes reboot.
func (c *Client) ChangePartition(ctx context.Context, name string, change api.PartitionChange) (api.TenancyChanges, error) {
	return call[api.TenancyChanges](ctx, c, withJSON(request{method: http.MethodPatch, path: partitionPath(name)}, change))
}

// RemovePartition removes a partition that nothing is in.
func (c *Client) RemovePartition(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: partitionPath(name)})
}
