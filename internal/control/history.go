package control

import (
	"cmp"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// How much of the past is kept. Pruning waits for a surplus, to write in batches.
const (
	keptEvents     = 5000
	keptOperations = 500
	pruneSurplus   = 50
)

func (c *Controller) event(tx *store.Tx, event api.Event) {
	// Step back over the numbers of a transaction that was undone.
	for c.lastEvent > 0 && state.Events.Get(tx.View, state.EventKey(c.lastEvent)) == nil {
		c.lastEvent--
	}
	c.lastEvent++
	event.Sequence, event.Time, event.Severity = c.lastEvent, now(), cmp.Or(event.Severity, api.SeverityInfo)
	state.Events.Put(tx, state.Event{Event: event})
}

func (c *Controller) instanceEvent(tx *store.Tx, instance *state.Instance, severity api.Severity, code, message string) {
	c.event(tx, api.Event{Code: code, Severity: severity, Tenant: instance.Tenant, Object: instance.Name(), Instance: instance.ID, Message: message})
}

func (c *Controller) nodeEvent(tx *store.Tx, node string, severity api.Severity, code, message string) {
	c.event(tx, api.Event{Code: code, Severity: severity, Object: "node:" + node, Message: message})
}

func historyIsLong(v *store.View) bool {
	return state.Events.Len(v) > keptEvents+pruneSurplus || state.Operations.Len(v) > keptOperations+pruneSurplus
}

// pruneHistory deletes the oldest events and ended operations.
func pruneHistory(tx *store.Tx, _ string) error {
	for _, event := range state.Events.All(tx.View) {
		if state.Events.Len(tx.View) <= keptEvents || tx.Full() {
			break
		}
		state.Events.Delete(tx, event.Key())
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
