package state

import (
	"iter"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// Webhooks holds the receivers of events.
var Webhooks = store.NewTable[Webhook](Schema, "webhooks")

// WebhooksByTenant is by owner.
var WebhooksByTenant = Webhooks.Index(func(w *Webhook) string { return w.Tenant })

// A Webhook has no queue of its own: it is a place in the table of events.
type Webhook struct {
	api.Webhook
	// ID tells it from an earlier one of the same name.
	ID        string `json:"id"`
	SealedURL []byte `json:"sealed_url"`
	SealedKey []byte `json:"sealed_key"`
	// Cursor is the sequence number up to which it is owed no event.
	Cursor uint64 `json:"cursor"`
}

// WebhookKey returns the key of a tenant's webhook.
func WebhookKey(tenant, name string) string { return tenant + ":" + name }

// Key implements store.Row.
func (w Webhook) Key() string { return WebhookKey(w.Tenant, w.Name) }

// URLLabel is the name to which its address is sealed.
func (w Webhook) URLLabel() string { return "webhook url " + w.Key() }

// KeyLabel is the name to which its signing key is sealed.
func (w Webhook) KeyLabel() string { return "webhook key " + w.Key() }

// Object names it in events.
func (w Webhook) Object() string { return "webhook:" + w.Name }

// Owner returns the tenant whose owners may see it, or "" if only admins may.
func (w Webhook) Owner() string { return when(!w.Cluster, w.Tenant) }

// Wants reports whether an event is to be sent. Those about itself are not, or each failure would bring more work.
func (w Webhook) Wants(v *store.View, event *Event) bool {
	sieve := EventSieve{EventChoice: w.EventChoice, Covers: func(tenant string) bool { return w.Cluster || api.Within(tenant, w.Tenant) }}
	return sieve.Shows(v, event) && (event.Tenant != w.Owner() || event.Object != w.Object())
}

// Owed yields the events that are still to be sent.
func (w Webhook) Owed(v *store.View) iter.Seq[*Event] {
	return func(yield func(*Event) bool) {
		for event := range EventsAfter(v, w.Cursor) {
			if w.Wants(v, event) && !yield(event) {
				return
			}
		}
	}
}
