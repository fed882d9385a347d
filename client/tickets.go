package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hostler/hostler/api"
)

func ticketPath(principal string) string { return "/v1/tickets/" + url.PathEscape(principal) }

func ticketRealmPath(name string) string { return "/v1/ticket-realms/" + url.PathEscape(name) }

// Tickets lists the principals for which the tenant has a deposit. Nothing returns a ticket or a keytab.
func (c *Client) Tickets(ctx context.Context) ([]api.Ticket, error) {
	return list[api.Ticket](ctx, c, "/v1/tickets", nil)
}

// AddTicket makes or replaces the tenant's deposit for a principal, once its KDC has accepted that.
func (c *Client) AddTicket(ctx context.Context, principal string, deposit api.Deposit) (api.Ticket, error) {
	return call[api.Ticket](ctx, c, withJSON(request{method: http.MethodPut, path: ticketPath(principal)}, deposit))
}

// RemoveTicket removes a deposit that nothing uses, or with force takes it from its users.
func (c *Client) RemoveTicket(ctx context.Context, principal string, force bool) error {
	return c.do(ctx, request{method: http.MethodDelete, path: ticketPath(principal), query: url.Values{"force": {strconv.FormatBool(force)}}})
}

// TicketRealms lists the Kerberos realms whose tickets can be deposited.
func (c *Client) TicketRealms(ctx context.Context) ([]api.TicketRealm, error) {
	return list[api.TicketRealm](ctx, c, "/v1/ticket-realms", nil)
}

// SetTicketRealm says where a realm's KDCs are.
func (c *Client) SetTicketRealm(ctx context.Context, realm api.TicketRealm) error {
	return c.do(ctx, withJSON(request{method: http.MethodPut, path: ticketRealmPath(realm.Name)}, realm.KDCList))
}

// RemoveTicketRealm removes a realm that has no deposits.
func (c *Client) RemoveTicketRealm(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: ticketRealmPath(name)})
}
