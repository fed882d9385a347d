package control

import (
	"cmp"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// How much of the past is kept. Pruning waits for a surplus, to write in batches.
const (
	keptEvents     = 5000
	keptOperations = 500
	keptLeases     = 5000
	pruneSurplus   = 50
)

// rewindEvents steps back over the numbers of a transaction that was undone.
func (c *Controller) rewindEvents(v *store.View) {
	for c.lastEvent > 0 && state.Events.Get(v, state.EventKey(c.lastEvent)) == nil {
		c.lastEvent--
	}
}

func (c *Controller) event(tx *store.Tx, event api.Event) {
	c.rewindEvents(tx.View)
	c.lastEvent++
	event.Sequence, event.Time, event.Severity = c.lastEvent, now(), cmp.Or(event.Severity, api.SeverityInfo)
	state.Events.Put(tx, state.Event{Event: event})
}

func (c *Controller) instanceEvent(tx *store.Tx, instance *state.Instance, severity api.Severity, code, message string) {
	if instance.Pooled && severity == api.SeverityInfo {
		return // a busy pool would crowd all else out of the history, and its leases have events of their own
	}
	event := api.Event{Code: code, Severity: severity, Tenant: instance.Tenant, Object: instance.Name(), Instance: instance.ID, Message: message}
	if instance.IsLent() { // the message may quote its console or its check
		event.Tenant, event.Object, event.Message = instance.Holder, instance.Lease, instance.Name()+": "+message
	}
	c.event(tx, event)
}

func (c *Controller) nodeEvent(tx *store.Tx, node string, severity api.Severity, code, message string) {
	c.event(tx, api.Event{Code: code, Severity: severity, Object: "node:" + node, Message: message})
}

func historyIsLong(v *store.View) bool {
	return state.Events.Len(v) > keptEvents+pruneSurplus || state.Operations.Len(v) > keptOperations+pruneSurplus ||
		state.LeasesEnded.Count(v, state.Yes) > keptLeases+2*pruneSurplus
}

// pruneHistory deletes the oldest events, and the operations and leases that ended longest ago.
func (c *Controller) pruneHistory(tx *store.Tx, _ string) error {
	c.rewindEvents(tx.View)
	for oldest := c.lastEvent + 1 - uint64(state.Events.Len(tx.View)); oldest+keptEvents <= c.lastEvent && !tx.Full(); oldest++ {
		state.Events.Delete(tx, state.EventKey(oldest))
	}
	if state.LeasesEnded.Count(tx.View, state.Yes) > keptLeases+pruneSurplus {
		ended := state.LeasesEnded.Find(tx.View, state.Yes)
		slices.SortFunc(ended, func(a, b *state.Lease) int { return a.Ended.Compare(b.Ended) })
		for at := 0; at < len(ended)-keptLeases && !tx.Full(); at++ {
			state.Leases.Delete(tx, ended[at].ID)
		}
	}
	for _, operation := range state.Operations.All(tx.View) {
		if state.Operations.Len(tx.View) <= keptOperations || tx.Full() {
			break
		}
		if operation.State != api.OperationRunning {
			state.Operations.Delete(tx, operation.ID)
		}
	}
	return nil
}
