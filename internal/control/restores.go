package control

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// wakeForRestores wakes what a restore may have held back.
func (c *Controller) wakeForRestores(v *store.View, changes store.Changes) {
	for before, after := range state.Restores.Changed(changes) {
		if before != nil && before.Holding() && !after.Holding() {
			c.placement.queue.Add(everything)
			c.wakeOperations(v)
			for _, node := range state.NodesUnlinked.Find(v, state.Yes) {
				c.nodes.queue.Add(node.Name)
			}
		}
	}
}

// RestoreWait says why a restore keeps an instance from being placed, or is zero.
func RestoreWait(v *store.View, instance *state.Instance) (why schedule.Reason) {
	if awaited := state.RestoreOf(v).Awaited; len(awaited) > 0 && instance.Node == "" {
		why.Text = "the cluster has been restored, and waits for its nodes to say what they run; see `hostler restore status`"
	}
	return why
}

// ceaseAwaiting takes a node off the list of those that are awaited.
func ceaseAwaiting(tx *store.Tx, node string) {
	if restore := state.RestoreOf(tx.View); slices.Contains(restore.Awaited, node) {
		restore.Awaited = slices.DeleteFunc(slices.Clone(restore.Awaited), func(name string) bool { return name == node })
		state.Restores.Put(tx, restore)
	}
}

// FindRestore returns the latest restore, or the error for a cluster that has had none.
func FindRestore(v *store.View) (state.Restore, error) {
	restore := state.RestoreOf(v)
	if restore.Epoch == 0 {
		return restore, api.Problemf(http.StatusNotFound, "this cluster has never been restored; `hostler restore` begins that, from a backup")
	}
	return restore, nil
}

// unheardServers returns the former servers that may yet come back. They are not awaited, since they are most likely what was lost.
func unheardServers(v *store.View) (names []string) {
	restore := state.RestoreOf(v)
	for _, node := range state.Members(v) {
		if restore.Former[node.KeyHash] != "" && !restore.Heard(node) {
			names = append(names, node.Name)
		}
	}
	return names
}

// ResumeRestore ends the wait for the nodes that have not reported.
func (c *Controller) ResumeRestore(ctx context.Context) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		restore, err := FindRestore(tx.View)
		if restore.Awaited = nil; err == nil {
			state.Restores.Put(tx, restore)
		}
		return err
	})
}

// FinishRestore makes the state the last word again.
func (c *Controller) FinishRestore(ctx context.Context, force bool) error {
	err := c.store.Update(ctx, func(tx *store.Tx) error {
		restore, err := FindRestore(tx.View)
		switch ahead, unheard, machines := InstancesAhead(tx.View), unheardServers(tx.View), c.unheardMachines(tx.View); {
		case err != nil || restore.Finished:
			return err
		case !force && restore.Holding():
			return api.Problemf(http.StatusConflict, "%s have not reported, and would lose what they have got since; start them with --join, remove them, or use --force", listed(restore.Awaited))
		case !force && len(ahead) > 0:
			return api.Problemf(http.StatusConflict, "%s would be stopped or put back to an older version; apply their blueprints again, or use --force", listed(ahead))
		case !force && len(unheard) > 0:
			return api.Problemf(http.StatusConflict, "the former servers %s have not reported, and would lose what they have got since; start them, remove them, or use --force", listed(unheard))
		case !force && len(machines) > 0:
			return api.Problemf(http.StatusConflict, "the machines %s are younger than the backup and have not reported, and would be deleted with all that they hold; start them with --join, or use --force", listed(machines))
		case !force && len(c.listed) < state.Providers.Len(tx.View):
			return api.Problemf(http.StatusConflict, "the providers have yet to say which machines are younger than the backup; try again shortly, or use --force")
		}
		restore.Finished, restore.Awaited = true, nil
		state.Restores.Put(tx, restore)
		c.event(tx, api.EventRestoreFinished, "", "restore", "is finished")
		return nil
	})
	changeEach(ctx, c, &err, state.Instances, func(tx *store.Tx, instance state.Instance) {
		if !state.IsAhead(tx.View, &instance) {
			return
		}
		if instance.AheadUntil = 0; state.Services.Get(tx.View, instance.WorkloadKey()) == nil {
			retire(tx, &instance)
		} else {
			state.Instances.Put(tx, instance)
		}
	})
	return err
}

// errTellFirst has a node dial again with its belongings.
var errTellFirst = &link.Refusal{Tell: true, Reason: "the cluster has been restored, and must hear what this node has"}

// refuseEpoch keeps a leader from before a restore away from the nodes that have heard of that.
func refuseEpoch(v *store.View, who Credential) error {
	if own := state.RestoreOf(v); who.Epoch > own.Epoch {
		return &link.Refusal{Reason: fmt.Sprintf("this server is from before the cluster's restore of %s", time.UnixMilli(who.Epoch).UTC().Format(time.RFC3339))}
	}
	return nil
}
