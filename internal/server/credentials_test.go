package server

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// ticketKeeper returns a leader that runs no loop but that of the tickets. It knows no realm, and so dials nothing.
func ticketKeeper(t *testing.T) *Leader {
	config := Config{Log: slog.New(slog.DiscardHandler), Sealer: &auth.Sealer{}}
	config.Sealer.SetKey(auth.SealingKey(strings.Repeat("k", auth.MinSealingKey)))
	var err error
	if config.Store, err = store.Open(t.Context(), state.Schema, &store.Memory{}); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { _ = config.Store.Run(t.Context()) })
	if config.Control, err = control.New(t.Context(), config.Store, control.Config{Log: config.Log}); err != nil {
		t.Fatal(err)
	}
	l := newLeader(t.Context(), config)
	running.Go(l.keepTickets)
	return l
}

func writeRows(t *testing.T, l *Leader, write func(*store.Tx)) {
	t.Helper()
	if err := l.Store.Update(t.Context(), func(tx *store.Tx) error { write(tx); return nil }); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
}

func depositFor(l *Leader, principal string, life time.Duration) state.Ticket {
	now := time.Now()
	row := state.Ticket{Tenant: api.DefaultTenant, Principal: principal, Deposited: now, TicketCache: state.TicketCache{Obtained: now, Expires: now.Add(life), Final: now.Add(life)}}
	row.SealedCache, _ = l.Sealer.Seal(row.CacheLabel(), []byte("the cache"))
	return row
}

func TestANodeGetsOnlyTheCredentialsOfWhatItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ticketKeeper(t)
		instance := state.Instance{Node: "n1"}
		instance.ID, instance.Tenant, instance.Template = "i", api.DefaultTenant, "t"
		writeRows(t, l, func(tx *store.Tx) {
			state.Tickets.Put(tx, depositFor(l, "a@A", time.Hour))
			state.Templates.Put(tx, state.Template{Hash: "t", Template: link.Template{Spec: api.Template{Ticket: "a@A"}}})
			state.Instances.Put(tx, instance)
		})
		ask := func(node, id, file, held string) (link.Credential, error) {
			return l.awaitCredential(t.Context(), node, link.CredentialRequest{Instance: id, File: file, Held: held})
		}
		refused := func(_ link.Credential, err error) {
			t.Helper()
			if err == nil || problemOf(err).Status != http.StatusForbidden {
				t.Errorf("got %v, want a refusal", err)
			}
		}
		given, err := ask("n1", "i", api.TicketFile, "")
		if err != nil || string(given.Content) != "the cache" || given.Lasts != time.Hour {
			t.Fatalf("got %+v, %v", given, err)
		}
		refused(ask("n2", "i", api.TicketFile, ""))
		refused(ask("n1", "other", api.TicketFile, ""))
		refused(ask("n1", "i", api.IdentityFile, ""))

		// A node that began to wait while it had the instance does not get the next ticket.
		var waiting sync.WaitGroup
		waiting.Go(func() { refused(ask("n1", "i", api.TicketFile, given.Stamp)) })
		time.Sleep(time.Minute)
		instance.Lost = true
		writeRows(t, l, func(tx *store.Tx) { state.Instances.Put(tx, instance) })
		writeRows(t, l, func(tx *store.Tx) { state.Tickets.Put(tx, depositFor(l, "a@A", time.Hour)) })
		waiting.Wait()

		var outcomes []string
		l.Store.Read(func(v *store.View) {
			for _, row := range state.Audit.All(v) {
				outcomes = append(outcomes, fmt.Sprint(row.Who, " ", row.Action, " ", row.Status))
			}
		})
		want := []string{"node:n1 read-ticket 200", "node:n2 read-credential 403", "node:n1 read-credential 403", "node:n1 read-credential 403", "node:n1 read-credential 403"}
		if diff := cmp.Diff(want, outcomes); diff != "" {
			t.Error(diff)
		}
	})
}

func TestEachEndOfATicketIsAnnouncedOnceAndAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := ticketKeeper(t), time.Now()
		writeRows(t, l, func(tx *store.Tx) {
			state.Tickets.Put(tx, depositFor(l, "week@A", 168*time.Hour))
			state.Tickets.Put(tx, depositFor(l, "short@A", 8*time.Hour))
			unrenewed := depositFor(l, "failing@A", 10*time.Hour)
			unrenewed.Final = began.Add(168 * time.Hour)
			state.Tickets.Put(tx, unrenewed)
		})
		time.Sleep(200 * time.Hour)
		var got []string
		l.Store.Read(func(v *store.View) {
			for _, event := range state.Events.All(v) {
				got = append(got, fmt.Sprint(event.Time.Sub(began).Hours(), "h ", event.Code, " ", event.Object))
			}
		})
		want := []string{
			"5h ticket.failed ticket:failing@A", "6h ticket.expiring ticket:short@A", "8h ticket.expired ticket:short@A",
			"10h ticket.expired ticket:failing@A", "144h ticket.expiring ticket:week@A", "168h ticket.expired ticket:week@A",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}
