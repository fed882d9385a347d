package control

import (
	"cmp"
	"context"
	"maps"
	"net/http"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// Restrict freezes a node, or with frozen false lets it take work again. Either ends a drain.
func (c *Controller) Restrict(ctx context.Context, name string, frozen bool) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if done, err := c.overruleReboot(tx, name, frozen); done {
			return err
		}
		node, err := state.FindNode(tx.View, name)
		if err != nil || node.Frozen == frozen && !node.Draining {
			return err
		}
		word := map[bool]string{true: "frozen", false: "resumed"}[frozen]
		node.Frozen, node.Draining, node.Cold = frozen, false, false
		state.Nodes.Put(tx, node)
		c.nodeEvent(tx, name, map[bool]api.EventKind{true: api.EventNodeFrozen, false: api.EventNodeResumed}[frozen], word)
		for _, operation := range state.OperationsRunning.Find(tx.View, state.DrainKey(name)) {
			if !tx.Full() {
				c.endOperation(tx, *operation, api.OperationSuperseded, "the node was "+word)
			}
		}
		return nil
	})
}

// ChangeNode changes a node's settings. The instances that it has stay.
func (c *Controller) ChangeNode(ctx context.Context, name string, change api.NodeChange) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		node, err := state.FindNode(tx.View, name)
		if err = cmp.Or(err, state.CheckPartition(tx.View, change.Partition)); err != nil {
			return err
		}
		labels := map[string]string{}
		maps.Copy(labels, node.Labels)
		for key, value := range change.Labels {
			if err := api.CheckNodeLabel(key, value); err != nil {
				return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
			}
			if labels[key] = value; value == "" && node.Machine.Labels[key] == "" {
				delete(labels, key)
			}
		}
		if len(labels) > maxLabels {
			return api.Problemf(http.StatusUnprocessableEntity, "%d labels is over the limit of %d; remove some", len(labels), maxLabels)
		}
		node.Labels, node.Partition = labels, cmp.Or(change.Partition, node.Partition)
		node.Overcommit = api.Overcommit{CPU: cmp.Or(change.Overcommit.CPU, node.Overcommit.CPU), Memory: cmp.Or(change.Overcommit.Memory, node.Overcommit.Memory)}
		state.Nodes.Put(tx, node)
		return nil
	})
}

const maxLabels = 256

// RemoveNode locks a node out. Its record goes when its instances have been given up.
func (c *Controller) RemoveNode(ctx context.Context, name string, poweredOff bool) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		known := state.Nodes.Get(tx.View, name)
		if known == nil {
			_, err := state.FindNode(tx.View, name)
			return err
		}
		c.lockOut(tx, *known, poweredOff)
		return nil
	})
}

func (c *Controller) lockOut(tx *store.Tx, node state.Node, poweredOff bool) {
	node.Removed, node.PoweredOff, node.Linked, node.State = true, poweredOff, false, api.NodeDown
	node.Outage = cmp.Or(node.Outage, c.record(tx, api.EventNodeRemoved, "", api.Event{Object: "node:" + node.Name, Message: "removed"}))
	state.Nodes.Put(tx, node)
	state.RemovedKeys.Put(tx, state.RemovedKey{Hash: node.KeyHash})
	revokeAdminTokens(tx, node.Name)
	ceaseAwaiting(tx, node.Name)
}
