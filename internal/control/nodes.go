package control

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// nodeGrace is how long a node may be without a link before it counts as down.
const nodeGrace = 30 * time.Second

// NodeConnected records a node that has opened a link. It is not up until its first complete report.
func (c *Controller) NodeConnected(ctx context.Context, name string, machine link.Machine) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		node := state.Node{Name: name, State: api.NodeSuspect}
		if known := state.Nodes.Get(tx.View, name); known != nil {
			node = *known
		}
		node.Machine = machine
		state.Nodes.Put(tx, node)
		c.ensureNetwork(tx)
		return nil
	})
}

// NodeDisconnected records that a node has no link any more.
func (c *Controller) NodeDisconnected(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if node := state.Nodes.Get(tx.View, name); node != nil {
			suspect(tx, *node)
		}
		return nil
	})
}

// suspectAllNodes opens a term: what nodes told an earlier leader may no longer hold.
func suspectAllNodes(tx *store.Tx) {
	for _, node := range state.Nodes.All(tx.View) {
		if !tx.Full() {
			suspect(tx, *node)
		}
	}
}

func suspect(tx *store.Tx, node state.Node) {
	if node.State == api.NodeUp {
		node.State = api.NodeSuspect
		state.Nodes.Put(tx, node)
	}
}

// judgeNode declares a node down once it has been suspect for too long.
func (c *Controller) judgeNode(tx *store.Tx, name string) error {
	node := state.Nodes.Get(tx.View, name)
	if node == nil || node.State != api.NodeSuspect {
		delete(c.silentSince, name)
		c.nodes.cancelAlarm(name)
		return nil
	}
	if c.silentSince[name].IsZero() {
		c.silentSince[name] = time.Now()
	}
	if left := nodeGrace - time.Since(c.silentSince[name]); left > 0 {
		c.nodes.wakeIn(name, left)
		return nil
	}
	down := *node
	down.State = api.NodeDown
	state.Nodes.Put(tx, down)
	c.nodeEvent(tx, name, api.SeverityWarning, "node.down", "silent for "+nodeGrace.String())
	return nil
}

// NodeReported records what a node has observed. It can speak only of its own instances.
func (c *Controller) NodeReported(ctx context.Context, name string, report link.Report) error {
	ids := slices.Sorted(maps.Keys(report.Instances))
	return c.inSteps(ctx, func(tx *store.Tx) {
		for ; len(ids) > 0; ids = ids[1:] {
			if tx.Full() {
				return
			}
			if instance := state.Instances.Get(tx.View, ids[0]); instance != nil && instance.Node == name {
				c.observeInstance(tx, instance, report.Instances[ids[0]])
			}
		}
		if node := state.Nodes.Get(tx.View, name); node != nil {
			c.observeNode(tx, *node, report)
		}
	})
}

func (c *Controller) observeNode(tx *store.Tx, node state.Node, report link.Report) {
	if report.Complete {
		if node.State == api.NodeDown {
			c.nodeEvent(tx, node.Name, api.SeverityInfo, "node.up", "is back")
		}
		node.State = api.NodeUp
	}
	if network := report.Network; network != nil {
		if network.Error != "" && network.Error != node.Network.Error {
			c.nodeEvent(tx, node.Name, api.SeverityWarning, "network.failed", network.Error)
		}
		for _, key := range slices.Sorted(maps.Keys(network.Blocked)) {
			if tenant, name := link.SplitKey(key); node.Network.Blocked[key] == "" && !tx.Full() {
				c.event(tx, api.Event{Code: "port.blocked", Severity: api.SeverityWarning, Tenant: tenant, Object: name, Message: network.Blocked[key]})
			}
		}
		node.Network = *network
	}
	state.Nodes.Put(tx, node)
}

func (c *Controller) observeInstance(tx *store.Tx, instance *state.Instance, status link.Status) {
	if status.Gone && instance.Stop {
		c.instanceEvent(tx, instance, api.SeverityInfo, "instance.removed", "stopped and removed")
		forget(tx, instance)
		return
	}
	if status.Generation < instance.Status.Generation {
		return
	}
	was := instance.Status
	if exit := status.LastExit; exit != nil && (was.LastExit == nil || !exit.Time.Equal(was.LastExit.Time)) && !instance.Stop {
		code, severity := "instance.exited", api.SeverityWarning
		if exit.OutOfMemory {
			code = "instance.out_of_memory"
		} else if exit.Code == 0 {
			severity = api.SeverityInfo
		}
		c.instanceEvent(tx, instance, severity, code, exit.String())
	}
	if status.PID != 0 && !status.Started.Equal(was.Started) {
		c.instanceEvent(tx, instance, api.SeverityInfo, "instance.started", fmt.Sprintf("started as process %d", status.PID))
	}
	switch {
	case status.Ready && !was.Ready:
		c.instanceEvent(tx, instance, api.SeverityInfo, "instance.ready", "ready")
	case status.Failing && !was.Failing:
		c.instanceEvent(tx, instance, api.SeverityWarning, "instance.failing", status.Reason)
	}
	observed := *instance
	observed.Status, observed.Served = status, instance.Served || status.Ready
	observed.Stop = instance.Stop || instance.Attached && status.State.Finished()
	state.Instances.Put(tx, observed)
}
