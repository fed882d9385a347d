package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// wakeForVolumes wakes what a commit concerns because of volumes.
func (c *Controller) wakeForVolumes(v *store.View, changes store.Changes) {
	for key := range volumesConcerned(v, changes) {
		c.volumes.queue.Add(key)
		c.operations.queue.Add(key)
		if blueprint := state.Blueprints.Get(v, key); blueprint != nil && blueprint.DeleteVolumes {
			c.blueprints.queue.Add(key)
		}
	}
	for before, after := range state.Instances.Changed(changes) {
		if after == nil || after.Node != "" || state.VolumesByBlueprint.Count(v, after.BlueprintKey()) == 0 {
			continue
		}
		if !after.Job {
			c.volumes.queue.Add(after.BlueprintKey())
		}
		if before == nil { // a user on a silent node may be in its way
			for _, node := range c.overdue.Take() {
				c.nodes.queue.Add(node)
			}
		}
	}
	for _, after := range state.Operations.Changed(changes) {
		if after != nil && after.Kind == api.OperationMove {
			c.volumes.queue.Add(after.Subject())
		}
	}
}

// tendVolumes looks after the copies of a blueprint's volumes.
func (c *Controller) tendVolumes(tx *store.Tx, key string) error {
	v, next := tx.View, alarm{}
	for _, stale := range state.VolumesByBlueprint.Find(v, key) {
		if tx.HalfFull() {
			c.volumes.queue.Add(key)
			return nil
		}
		volume := *state.Volumes.Get(v, stale.ID)
		node, blueprint := state.Nodes.Get(v, volume.Node), blueprintOf(v, volume.Tenant, volume.Blueprint)
		name, _ := declarationOf(blueprint, volume.Local())
		switch spec, declared := blueprint.Spec.Volumes[name]; {
		case volume.Incoming && volume.Operation != "":
			c.advanceVolumeMove(tx, volume.Operation)
		case volume.Incoming && volume.Term != c.elected.UnixNano(): // its client was sending through the last leader
			condemn(tx, volume)
		case (node == nil || node.Removed) && (volume.Delete || !volume.Status.Made) && !volume.OnCeph():
			state.Volumes.Delete(tx, volume.ID)
		default:
			if volume.IsLive() && declared && (spec.Size > 0 || !volume.OnCeph()) {
				volume.Size = int64(spec.Size)
			}
			if volume.OnCeph() {
				c.tendOnCeph(tx, &volume, &next)
			}
			state.Volumes.Put(tx, volume)
		}
	}
	c.volumes.set(key, next)
	// A rollout that starts the new instance first would otherwise wait for ever.
	for _, instance := range state.InstancesByBlueprint.Find(v, key) {
		if instance.Job || instance.Held || instance.Leaving || instance.Node != "" {
			continue
		}
		b := berthFor(v, instance)
		c.oust(tx, b)
		for _, rival := range b.rivals {
			if rival = state.Instances.Get(v, rival.ID); !rival.Stop && !rival.Precious && rival.Workload == instance.Workload && !tx.Full() {
				retire(tx, rival)
			}
		}
	}
	return nil
}

// condemn has a copy deleted, as soon as its node hears of that.
func condemn(tx *store.Tx, volume state.Volume) {
	volume.Delete, volume.Incoming, volume.Fetch, volume.Status.Error = true, false, false, ""
	state.Volumes.Put(tx, volume)
}

func (c *Controller) volumeEvent(tx *store.Tx, volume *state.Volume, kind api.EventKind, message string) {
	c.event(tx, kind, volume.Tenant, volume.Blueprint, "the volume "+volume.Local()+" "+message)
}

// VolumeProblem says what is wrong with a copy by its node's word, or "".
func VolumeProblem(volume *state.Volume) string {
	switch status := volume.Status; {
	case status.Missing:
		return "is missing from " + map[bool]string{false: volume.Node, true: "Ceph"}[volume.OnCeph()] + ", and nothing starts on it"
	case status.Error != "":
		return "has a fault on " + volume.Node + ": " + status.Error
	case status.Over:
		return "holds more than its size of " + api.Size(volume.Size).String() + ", which is not enforced"
	}
	return ""
}

// VolumesReported records what a node has observed of its copies.
func (c *Controller) VolumesReported(ctx context.Context, node string, statuses map[string]link.VolumeStatus) error {
	ids := slices.Sorted(maps.Keys(statuses))
	return c.inSteps(ctx, func(tx *store.Tx) {
		for ; len(ids) > 0 && !tx.Full(); ids = ids[1:] {
			if was := state.Volumes.Get(tx.View, ids[0]); was != nil && was.Node == node {
				c.observeVolume(tx, was, statuses[ids[0]])
			}
		}
	})
}

func (c *Controller) observeVolume(tx *store.Tx, was *state.Volume, status link.VolumeStatus) {
	if was.Delete && status.Gone {
		state.Volumes.Delete(tx, was.ID)
		return
	}
	is := *was
	is.Status, is.Status.Made = status, status.Made || was.Status.Made
	if state.Volumes.Put(tx, is); is.Incoming {
		return
	}
	if is.IsLive() && is.Status.Made && !was.Status.Made {
		c.volumeEvent(tx, &is, api.EventVolumeCreated, "is created on "+is.Node)
		if is.Size > 0 && status.Limit == 0 && !is.OnCeph() {
			c.volumeEvent(tx, &is, api.EventVolumeUnenforced, "can outgrow its size, because "+is.Node+" lacks mkfs.ext4 or loop devices")
		}
	}
	if problem := VolumeProblem(&is); problem != "" && problem != VolumeProblem(was) {
		c.volumeEvent(tx, &is, api.EventVolumeProblem, problem)
	}
}

// requireIdle refuses to replace or delete the data under a name while that is mounted or being copied.
func requireIdle(v *store.View, key, local string) error {
	if incoming := state.IncomingVolume(v, key, local); incoming != nil {
		return api.Problemf(http.StatusConflict, "%s is being moved or imported; try again afterwards", incoming.Name)
	}
	if volume := state.LiveVolume(v, key, local); volume != nil {
		if users := state.UsersOf(v, volume.ID); len(users) > 0 {
			if node := state.Nodes.Get(v, volume.Node); node != nil && node.State == api.NodeDown && !node.Removed && !volume.OnCeph() {
				return api.Problemf(http.StatusConflict, "%s is in use by %s on %s, which has gone silent, so nothing was changed; if that is gone for good, an admin gives it up with `hostler node rm --force %[3]s`", volume.Name, listed(users), node.Name)
			}
			workload, _, _ := api.SplitInstanceName(users[0])
			return api.Problemf(http.StatusConflict, "%s is in use by %s, so nothing was changed; stop its users first, like `hostler scale %s 0`", volume.Name, listed(users), workload)
		}
	}
	return nil
}

// RemoveVolume deletes a volume that nothing uses, and returns when its node has done so, or is not there to do it.
func (c *Controller) RemoveVolume(ctx context.Context, tenant, blueprint, name string) error {
	var id string
	err := c.store.Update(ctx, func(tx *store.Tx) error {
		volume, err := state.FindVolume(tx.View, tenant, blueprint, name)
		if err = cmp.Or(requireIdle(tx.View, link.BlueprintKey(tenant, blueprint), name), err); err == nil {
			id = volume.ID
			c.deleteVolume(tx, volume)
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.store.Changed.Until(ctx, func() (done bool) {
		c.store.Read(func(v *store.View) { done = !isBeingDeleted(v, state.Volumes.Get(v, id)) })
		return done
	})
}

func (c *Controller) deleteVolume(tx *store.Tx, volume *state.Volume) {
	condemn(tx, *volume)
	c.volumeEvent(tx, volume, api.EventVolumeDeleted, "is deleted, as was asked")
}

// isBeingDeleted reports whether a copy, which may be nil, is worth waiting for to go.
func isBeingDeleted(v *store.View, volume *state.Volume) bool {
	if volume == nil || !volume.Delete || volume.Status.Error != "" {
		return false
	}
	node := state.Nodes.Get(v, volume.Node)
	return node != nil && node.Linked && !node.Removed || volume.OnCeph() && state.NodesWithCeph.Count(v, state.Yes) > 0
}

// recall lets a destroy find a blueprint of which there are only volumes, or instances that a restore has found.
func recall(tx *store.Tx, request Request, name string) {
	if tenant, rest, named := strings.Cut(name, ":"); named {
		request.Tenant, name = tenant, rest
	}
	blueprint := *blueprintOf(tx.View, request.Tenant, name)
	if blueprint.Serial == 0 && (len(aheadOf(tx.View, &blueprint)) > 0 || request.DeleteVolumes && len(state.Live(state.VolumesByBlueprint.Find(tx.View, blueprint.Key()))) > 0) {
		blueprint.Deleting = true
		putBlueprint(tx, blueprint)
	}
}

// settleVolumes notes whether a blueprint that is being destroyed takes its volumes along, and says so if not.
func settleVolumes(tx *store.Tx, request Request, operation *state.Operation) {
	blueprint := *state.Blueprints.Get(tx.View, operation.Subject())
	var names []string
	for _, volume := range state.Live(state.VolumesByBlueprint.Find(tx.View, blueprint.Key())) {
		names = append(names, volume.Name)
	}
	if blueprint.DeleteVolumes = request.DeleteVolumes; len(names) > 0 && !blueprint.DeleteVolumes {
		operation.Warnings = append(operation.Warnings, fmt.Sprintf("the data of %s is kept for the next apply; `hostler destroy %s --volumes` deletes it", listed(names), blueprint.Spec.Name))
	} else if len(names) > 0 {
		operation.Warnings = append(operation.Warnings, "this deletes the data of "+listed(names))
	}
	state.Blueprints.Put(tx, blueprint)
}

// dropVolumes deletes those of a destroyed blueprint if that was asked for, and reports whether the blueprint can go.
func (c *Controller) dropVolumes(tx *store.Tx, blueprint *state.Blueprint) (done bool) {
	if !blueprint.DeleteVolumes {
		return true
	}
	for _, volume := range state.VolumesByBlueprint.Find(tx.View, blueprint.Key()) {
		switch {
		case tx.Full():
			return false
		case volume.Incoming:
			condemn(tx, *volume)
		case !volume.Delete:
			c.deleteVolume(tx, volume)
		}
	}
	return !slices.ContainsFunc(state.VolumesByBlueprint.Find(tx.View, blueprint.Key()), func(volume *state.Volume) bool { return isBeingDeleted(tx.View, volume) })
}

// GuardVolumes refuses to remove a node that has the only copy of a volume.
func GuardVolumes(v *store.View, node string) error {
	var names []string
	for _, volume := range state.Live(slices.DeleteFunc(state.VolumesByNode.Find(v, node), (*state.Volume).OnCeph)) {
		names = append(names, volume.Name)
	}
	if len(names) == 0 {
		return nil
	}
	keep := "move that with `hostler volume move`"
	if n := state.Nodes.Get(v, node); n != nil && !n.Linked {
		keep = "bring the node back and " + keep
	}
	return api.Problemf(http.StatusConflict, "%s has the data of %s; %s, or give it up with --force", node, listed(names), keep)
}

// volumesConcerned returns the keys of the blueprints whose volumes are, or can be reached, otherwise than before.
func volumesConcerned(v *store.View, changes store.Changes) map[string]bool {
	keys := map[string]bool{}
	for before, after := range state.Volumes.Changed(changes) {
		keys[cmp.Or(after, before).BlueprintKey()] = true
	}
	for before, after := range state.Blueprints.Changed(changes) {
		if blueprint := cmp.Or(after, before); len(blueprint.Spec.Volumes) > 0 {
			keys[blueprint.Key()] = true
		}
	}
	for before, after := range state.Instances.Changed(changes) {
		if before != nil && (after == nil || after.HoldsRoom() != before.HoldsRoom() || after.Lost != before.Lost) && isAwaited(v, before) {
			keys[before.BlueprintKey()] = true
		}
	}
	for before, after := range state.Nodes.Changed(changes) {
		if before == nil || after == nil || before.State != after.State || before.Linked != after.Linked || before.Removed != after.Removed || before.Draining != after.Draining {
			for _, c := range state.VolumesByNode.Find(v, cmp.Or(after, before).Name) {
				keys[c.BlueprintKey()] = true
			}
		}
	}
	return keys
}

// isAwaited reports whether another instance or a move may be waiting for a user to go. Those of a large job come and go too often to look each time.
func isAwaited(v *store.View, user *state.Instance) bool {
	for name, id := range user.Volumes {
		if c := state.Volumes.Get(v, id); !user.Job || user.Stop && user.Ended.IsZero() || c == nil || c.Local() != name || c.OnCeph() || state.IncomingVolume(v, c.BlueprintKey(), name) != nil {
			return true
		}
		if service := state.Services.Get(v, user.WorkloadKey()); service == nil || service.Deleting {
			return true
		}
	}
	return false
}
