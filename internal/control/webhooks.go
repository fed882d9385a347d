package control

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const (
	// webhookFailingAfter is how many failures in a row make an event.
	webhookFailingAfter = 5
	// webhookPatience is how old an event may get before a failure drops it, so that one which is always refused does not hold up the rest for ever.
	webhookPatience = 24 * time.Hour
)

// AddWebhook stores a webhook, which is owed the events from now on.
func (c *Controller) AddWebhook(ctx context.Context, hook state.Webhook) (api.Webhook, error) {
	hook.ID, hook.Created = randomHex(8), now()
	return hook.Webhook, c.store.Update(ctx, func(tx *store.Tx) error {
		if err := state.CheckTenant(tx.View, hook.Tenant); err != nil {
			return err
		}
		if state.Webhooks.Get(tx.View, hook.Key()) != nil {
			return api.Problemf(http.StatusConflict, "the tenant %s has a webhook named %s; remove that first, or choose another name", hook.Tenant, hook.Name)
		}
		top, _, _ := strings.Cut(hook.Tenant, "/") // an owner can make any number of tenants below
		count := 0
		for other := range state.Webhooks.Each(tx.View) {
			if api.Within(other.Tenant, top) {
				count++
			}
		}
		if count >= api.MaxWebhooks {
			return api.Problemf(http.StatusConflict, "%s and the tenants below it have %d webhooks, which is the limit; remove one first", top, count)
		}
		hook.Cursor = c.latestEvent(tx.View)
		state.Webhooks.Put(tx, hook)
		return nil
	})
}

// changeWebhook does nothing if the webhook has been removed meanwhile.
func (c *Controller) changeWebhook(ctx context.Context, hook *state.Webhook, change func(*store.Tx, state.Webhook)) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if present := state.Webhooks.Get(tx.View, hook.Key()); present != nil && present.ID == hook.ID {
			change(tx, *present)
		}
		return nil
	})
}

// RemoveWebhook removes a webhook with all that it is owed.
func (c *Controller) RemoveWebhook(ctx context.Context, hook *state.Webhook) error {
	return c.changeWebhook(ctx, hook, func(tx *store.Tx, hook state.Webhook) { state.Webhooks.Delete(tx, hook.Key()) })
}

// WebhookDelivered records that a receiver has taken an event.
func (c *Controller) WebhookDelivered(ctx context.Context, hook *state.Webhook, sequence uint64) error {
	return c.changeWebhook(ctx, hook, func(tx *store.Tx, hook state.Webhook) {
		if hook.Failures >= webhookFailingAfter {
			c.event(tx, api.EventWebhookRecovered, hook.Owner(), hook.Object(), hook.Receiver+" takes events again")
		}
		hook.Cursor, hook.Delivered, hook.Failures = sequence, now(), 0
		state.Webhooks.Put(tx, hook)
	})
}

// WebhookFailed records a failed try, and drops the events that have waited too long.
func (c *Controller) WebhookFailed(ctx context.Context, hook *state.Webhook, cause error) error {
	return c.changeWebhook(ctx, hook, func(tx *store.Tx, hook state.Webhook) {
		hook.Failures, hook.Failed, hook.LastFailure = hook.Failures+1, now(), clipped(cause.Error())
		for event := range hook.Owed(tx.View) {
			if time.Since(event.Time) < webhookPatience {
				break
			}
			hook.Cursor, hook.Dropped = event.Sequence, hook.Dropped+1
		}
		state.Webhooks.Put(tx, hook)
		if hook.Failures == webhookFailingAfter {
			c.event(tx, api.EventWebhookFailing, hook.Owner(), hook.Object(), fmt.Sprintf("cannot reach %s: %v", hook.Receiver, cause))
		}
	})
}
