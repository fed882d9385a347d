package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/ticket"
)

type (
	addTicketRequest struct {
		Scope
		Principal string `path:"name" doc:"A principal, with any slash escaped."`
		Body      api.Deposit
	}
	removeTicketRequest struct {
		Scope
		Principal string `path:"name" doc:"A principal, with any slash escaped."`
		Force     bool   `query:"force" doc:"Take it from the instances that have it."`
	}
	setTicketRealmRequest struct {
		Name string `path:"name"`
		Body api.KDCList
	}
	removeTicketRealmRequest struct {
		Name string `path:"name"`
	}
)

func (l *Leader) addTicketRoutes() {
	answer(l, route("GET /v1/tickets", "list-tickets", "List the deposited Kerberos tickets and keytabs, with their expiry and their users"), func(_ context.Context, in *listRequest) (api.Page[api.Ticket], error) {
		return read(l, func(v *store.View) (api.Page[api.Ticket], error) {
			return page(in.Paging, state.TicketsByTenant.Find(v, in.Tenant), (*state.Ticket).Key, func(t *state.Ticket) api.Ticket { return control.DescribeTicket(v, t) })
		})
	})
	answer(l, route("PUT /v1/tickets/{name}", "add-ticket", "Deposit a Kerberos ticket or a keytab for a principal"), l.addTicket)
	perform(l, route("DELETE /v1/tickets/{name}", "remove-ticket", "Remove a principal's deposited ticket or keytab"), func(ctx context.Context, in *removeTicketRequest) error {
		return l.Control.RemoveTicket(ctx, in.Tenant, in.Principal, in.Force)
	})
	answer(l, route("GET /v1/ticket-realms", "list-ticket-realms", "List the Kerberos realms whose tickets can be deposited"), func(_ context.Context, in *Paging) (api.Page[api.TicketRealm], error) {
		return read(l, func(v *store.View) (api.Page[api.TicketRealm], error) {
			return page(*in, state.TicketRealms.All(v), (*state.TicketRealm).Key, func(r *state.TicketRealm) api.TicketRealm { return r.TicketRealm })
		})
	})
	perform(l, route("PUT /v1/ticket-realms/{name}", "set-ticket-realm", "Set the KDCs of a Kerberos realm"), func(ctx context.Context, in *setTicketRealmRequest) error {
		realm, err := api.TicketRealm{Name: in.Name, KDCList: in.Body}.Checked()
		if err != nil {
			return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
		}
		return l.Control.SetTicketRealm(ctx, realm)
	})
	perform(l, route("DELETE /v1/ticket-realms/{name}", "remove-ticket-realm", "Remove a Kerberos realm that has no deposits"), func(ctx context.Context, in *removeTicketRealmRequest) error {
		return l.Control.RemoveTicketRealm(ctx, in.Name)
	})
}

func (l *Leader) addTicket(ctx context.Context, in *addTicketRequest) (api.Ticket, error) {
	if err := l.checkDisk(); err != nil {
		return api.Ticket{}, err
	}
	row := state.Ticket{Tenant: in.Tenant, Principal: in.Principal, By: callerOf(ctx).Name, Deposited: time.Now().UTC().Truncate(time.Millisecond)}
	switch err := l.takeDeposit(&row, in.Body); {
	case errors.Is(err, ticket.ErrUnreachable):
		return api.Ticket{}, api.Problemf(http.StatusBadGateway, "nothing was deposited, because %v; try again, or have a cluster admin check `hostler ticket realm ls`", err)
	case errors.Is(err, auth.ErrNoKey):
		return api.Ticket{}, l.cannotSeal(err)
	case err != nil:
		return api.Ticket{}, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	if err := l.Control.AddTicket(ctx, row); err != nil {
		return api.Ticket{}, err
	}
	return read(l, func(v *store.View) (api.Ticket, error) { return control.DescribeTicket(v, &row), nil })
}

// takeDeposit fills in a row with what the KDC gives for a deposit, so nothing that is stored rests on the depositor's word.
func (l *Leader) takeDeposit(row *state.Ticket, deposit api.Deposit) (err error) {
	if err := api.CheckPrincipal(row.Principal); err != nil {
		return err
	}
	switch {
	case (len(deposit.Cache) == 0) == (len(deposit.Keytab) == 0):
		return errors.New(`a deposit has either "cache" or "keytab"`)
	case api.Size(len(deposit.Cache)+len(deposit.Keytab)) > api.MaxDeposit:
		return fmt.Errorf("the deposit is over the limit of %s; give a cache or a keytab of this principal alone", api.MaxDeposit)
	case len(deposit.Keytab) > 0:
		err = l.sealKeytab(row, deposit.Keytab)
	default:
		err = l.sealDepositedCache(row, deposit.Cache)
	}
	if err == nil {
		row.TicketCache, err = l.obtainTicket(row)
	}
	return err
}

func (l *Leader) sealKeytab(row *state.Ticket, content []byte) error {
	keytab, err := ticket.ReadKeytab(content, row.Principal)
	if err == nil {
		content, err = keytab.Bytes()
	}
	if err == nil {
		row.SealedKeytab, err = l.Sealer.Seal(row.KeytabLabel(), content)
	}
	return err
}

func (l *Leader) sealDepositedCache(row *state.Ticket, content []byte) error {
	given, err := ticket.ReadCache(content)
	if err == nil && given.Principal != row.Principal {
		err = fmt.Errorf("the ticket is that of %.255q, and not of %s; deposit it under its own name", given.Principal, row.Principal)
	}
	if err = cmp.Or(err, given.CheckDeposit(time.Now())); err == nil {
		row.SealedRenewable, err = l.Sealer.Seal(row.RenewableLabel(), given.Cache())
	}
	return err
}

// offerTicket offers the present cache of a deposit, and never what that is obtained with.
func (l *Leader) offerTicket(v *store.View, node string, instance *state.Instance, principal string) offer {
	row := state.Tickets.Get(v, state.TicketKey(instance.Tenant, principal))
	credential := link.Credential{Stamp: "none", Lacking: control.TicketFault(v, instance.Tenant, principal)}
	if row != nil {
		credential.Stamp = row.Obtained.Format(time.RFC3339Nano)
	}
	return offer{credential.Stamp, func() (_ link.Credential, err error) {
		if credential.Lacking != "" {
			return credential, nil
		}
		if credential.Content, err = l.Sealer.Open(row.CacheLabel(), row.SealedCache); err == nil {
			credential.Lasts = time.Until(row.Expires)
			l.auditNode(node, api.AuditEntry{Action: "read-ticket", Tenant: instance.Tenant, Object: principal, Detail: "for " + instance.Name()})
		}
		return credential, err
	}}
}
