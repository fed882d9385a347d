package control

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// The pauses after a failed renewal.
const (
	firstRenewalPause   = 5 * time.Second
	longestRenewalPause = 10 * time.Minute
	// wrongKeyPause is longer than the time in which directories usually count failures towards locking an account.
	wrongKeyPause = time.Hour
)

// SetTicketRealm stores a checked realm, and has its renewals that have failed tried again.
func (c *Controller) SetTicketRealm(ctx context.Context, realm api.TicketRealm) error {
	began := now()
	if err := c.store.Update(ctx, func(tx *store.Tx) error {
		state.TicketRealms.Put(tx, state.TicketRealm{TicketRealm: realm})
		return nil
	}); err != nil {
		return err
	}
	return c.inSteps(ctx, func(tx *store.Tx) {
		for _, ticket := range ticketsOfRealm(tx.View, realm.Name) {
			if hastened := *ticket; ticket.Retry.After(began) && !tx.Full() {
				hastened.Retry = began
				state.Tickets.Put(tx, hastened)
			}
		}
	})
}

func ticketsOfRealm(v *store.View, realm string) []*state.Ticket {
	return slices.DeleteFunc(state.Tickets.All(v), func(t *state.Ticket) bool { return !strings.HasSuffix(t.Principal, "@"+realm) })
}

// RemoveTicketRealm removes a realm that has no deposits.
func (c *Controller) RemoveTicketRealm(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if state.TicketRealms.Get(tx.View, name) == nil {
			return api.Problemf(http.StatusNotFound, "there is no realm %.80q; `hostler ticket realm ls` lists them", name)
		}
		if tickets := ticketsOfRealm(tx.View, name); len(tickets) > 0 {
			return api.Problemf(http.StatusConflict, "the tenant %s still has a deposit for %s; remove the realm's tickets first", tickets[0].Tenant, tickets[0].Principal)
		}
		state.TicketRealms.Delete(tx, name)
		return nil
	})
}

func (c *Controller) ticketEvent(tx *store.Tx, ticket *state.Ticket, kind api.EventKind, message string) {
	c.event(tx, kind, ticket.Tenant, "ticket:"+ticket.Principal, message)
}

// AddTicket makes or replaces a deposit.
func (c *Controller) AddTicket(ctx context.Context, ticket state.Ticket) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if err := state.CheckTenant(tx.View, ticket.Tenant); err != nil {
			return err
		}
		state.Tickets.Put(tx, ticket)
		c.ticketEvent(tx, &ticket, api.EventTicketAdded, "was deposited by "+ticket.By)
		return nil
	})
}

// RemoveTicket removes a deposit that nothing uses, or with force any.
func (c *Controller) RemoveTicket(ctx context.Context, tenant, principal string, force bool) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		ticket := state.Tickets.Get(tx.View, state.TicketKey(tenant, principal))
		if ticket == nil {
			return api.Problemf(http.StatusNotFound, "%s", NoTicket(tx.View, tenant, principal))
		}
		if users := ticketUsers(tx.View, ticket); len(users) > 0 && !force {
			return api.Problemf(http.StatusConflict, "the ticket of %s is used by %s; take it out there first, or take it from them with --force", principal, listed(users))
		}
		state.Tickets.Delete(tx, ticket.Key())
		c.ticketEvent(tx, ticket, api.EventTicketRemoved, "has been removed")
		return nil
	})
}

// changeTicket does nothing if the ticket has been replaced or removed since it was read.
func (c *Controller) changeTicket(ctx context.Context, read *state.Ticket, change func(*store.Tx, *state.Ticket)) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if present := state.Tickets.Get(tx.View, read.Key()); present != nil && present.Obtained.Equal(read.Obtained) {
			next := *present
			change(tx, &next)
			state.Tickets.Put(tx, next)
		}
		return nil
	})
}

// TicketRenewed gives a deposit its next cache.
func (c *Controller) TicketRenewed(ctx context.Context, read *state.Ticket, cache state.TicketCache) error {
	return c.changeTicket(ctx, read, func(tx *store.Tx, t *state.Ticket) {
		if t.Failures > 0 {
			c.ticketEvent(tx, t, api.EventTicketRenewed, "is renewed again, and lasts until "+cache.Expires.Format(time.RFC3339))
		}
		t.TicketCache, t.Retry, t.Failures, t.Problem, t.Lapsed = cache, time.Time{}, 0, "", false
	})
}

// TicketNotRenewed records a failure. Only the first in a row is an event.
func (c *Controller) TicketNotRenewed(ctx context.Context, read *state.Ticket, cause error, wrongKey bool) error {
	return c.changeTicket(ctx, read, func(tx *store.Tx, t *state.Ticket) {
		pause := min(firstRenewalPause<<min(t.Failures, 10), longestRenewalPause)
		if left := t.Expires.Sub(now()); wrongKey {
			pause = wrongKeyPause
		} else if left > 0 {
			pause = min(pause, max(left/4, time.Second))
		}
		if t.Retry, t.Failures, t.Problem = now().Add(pause), t.Failures+1, cause.Error(); t.Failures == 1 {
			c.ticketEvent(tx, t, api.EventTicketFailed, fmt.Sprintf("cannot be renewed, and expires at %s: %v", t.Expires.Format(time.RFC3339), cause))
		}
	})
}

// AnnounceTicketEnd makes the event for an expiry that has come, or else for one that is near.
func (c *Controller) AnnounceTicketEnd(ctx context.Context, read *state.Ticket) error {
	return c.changeTicket(ctx, read, func(tx *store.Tx, t *state.Ticket) {
		users, advice := ticketUsers(tx.View, t), "; deposit a new one with `hostler ticket add`"
		if len(users) > 0 {
			advice += " for " + listed(users)
		}
		if t.Lapsed = !t.Expires.After(time.Now()); t.Lapsed {
			c.ticketEvent(tx, t, api.EventTicketExpired, "has expired"+because(t.Problem != "", t.Problem)+advice)
			return
		}
		t.Warned = true
		c.ticketEvent(tx, t, api.EventTicketExpiring, "cannot be renewed beyond "+t.Final.Format(time.RFC3339)+advice)
	})
}

// DescribeTicket returns what may be shown of a deposit.
func DescribeTicket(v *store.View, t *state.Ticket) api.Ticket {
	described := api.Ticket{
		Principal: t.Principal, Tenant: t.Tenant, Source: "ticket", By: t.By, Deposited: t.Deposited, Expires: t.Expires, Final: t.Final, Problem: t.Problem, UsedBy: ticketUsers(v, t),
	}
	if t.SealedKeytab != nil {
		described.Source = "keytab"
	}
	if !t.Expires.After(now()) {
		described.Problem = "it has expired" + because(t.Problem != "", t.Problem)
	}
	return described
}

// ticketUsers returns the workloads that ask for a ticket, and the runs that have it.
func ticketUsers(v *store.View, ticket *state.Ticket) []string {
	users := []string{}
	for _, blueprint := range state.Blueprints.All(v) {
		if blueprint.Spec.Tenant != ticket.Tenant {
			continue
		}
		for name, workload := range blueprint.Spec.Workloads() {
			if workload.Ticket == ticket.Principal {
				users = append(users, blueprint.Workload(name).Name())
			}
		}
	}
	for _, instance := range state.InstancesWorking.Find(v, state.Yes) {
		if instance.Attached && instance.Tenant == ticket.Tenant && state.Templates.Get(v, instance.Template).Spec.Ticket == ticket.Principal {
			users = append(users, instance.Name())
		}
	}
	slices.Sort(users)
	return users
}

// NoTicket says that a tenant has no deposit for a principal.
func NoTicket(v *store.View, tenant, principal string) string {
	var known []string
	for _, ticket := range state.TicketsByTenant.Find(v, tenant) {
		known = append(known, ticket.Principal)
	}
	advice := "`hostler ticket add` deposits one"
	if nearest := api.Nearest(principal, known); nearest != "" {
		advice = fmt.Sprintf("did you mean %q?", nearest)
	}
	return fmt.Sprintf("the tenant %s has no ticket of %.255s; %s", tenant, principal, advice)
}

// TicketFault says why a tenant's instance cannot be given the ticket of a principal, or "". It is "" for no principal.
func TicketFault(v *store.View, tenant, principal string) string {
	switch ticket := state.Tickets.Get(v, state.TicketKey(tenant, principal)); {
	case principal == "":
	case ticket == nil:
		return NoTicket(v, tenant, principal)
	case !ticket.Expires.After(time.Now()):
		return fmt.Sprintf("the ticket of %s expired at %s; deposit a new one with `hostler ticket add`", principal, ticket.Expires.Format(time.RFC3339))
	}
	return ""
}

// ticketFaults finds the workloads that would be given a new template, and could not start with it. One that stays as it is keeps no other from changing.
func ticketFaults(v *store.View, old *state.Blueprint, next state.Blueprint) (faults []api.FieldError) {
	workloads := next.Spec.Workloads()
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		if fault := TicketFault(v, next.Spec.Tenant, workloads[name].Ticket); fault != "" && (old.Templates[name] == "" || old.Templates[name] != next.Templates[name]) {
			faults = append(faults, api.FieldError{Path: pathOf(next.Spec, name, "ticket"), Message: fault})
		}
	}
	return faults
}
