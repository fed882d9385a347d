package control

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A copy on Ceph belongs to one node for as long as that has a user of it, and to none in between. Each client is on record
// before it writes, and a node fences all the earlier ones before it opens the image. So a silent node need not be waited for.

const (
	// reservedFor is how long a node keeps a copy whose first user is still to be placed there, or tries to delete one.
	reservedFor = 15 * time.Second
	// maxCephClients bounds what a node can have recorded.
	maxCephClients = 64
)

// giveTo gives a copy to a node. A tenure follows the clock, so that one from before a restore is never the later.
func giveTo(c *state.Volume, node string) {
	c.Node, c.Tenure, c.Release, c.Reserved = node, max(c.Tenure+1, now().UnixMilli()), false, time.Time{}
	c.Status = link.VolumeStatus{Made: c.Status.Made, Limit: c.Status.Limit}
}

// anyCephNode returns one at random, or "".
func anyCephNode(v *store.View) string {
	if nodes := state.NodesWithCeph.Find(v, state.Yes); len(nodes) > 0 {
		return nodes[rand.N(len(nodes))].Name
	}
	return ""
}

// liveUsers leaves out those that were given up.
func liveUsers(v *store.View, c *state.Volume) []*state.Instance {
	return slices.DeleteFunc(state.InstancesByVolume.Find(v, c.ID), func(user *state.Instance) bool { return user.Lost })
}

func usersOn(v *store.View, id, node string) (count int) {
	for user := range state.InstancesByVolume.Each(v, id) {
		if user.Node == node {
			count++
		}
	}
	return count
}

// familyMisfit says why no other node has room for all that must move with an instance, or "".
func (c *Controller) familyMisfit(v *store.View, instance *state.Instance) (why string) {
	f := familyOfInstance(v, instance)
	for _, node := range state.NodesWithCeph.Find(v, state.Yes) {
		if node.Name == instance.Node || node.Condition() != api.NodeUp {
			continue
		}
		if why = ask(c, v, func(m *mirror) string { return f.misfit(v, m, node.Name, 0) }); why == "" {
			return ""
		}
		why = "on " + node.Name + ", " + why
	}
	return cmp.Or(why, "no other node that takes work has Ceph's commands")
}

// oust stops the users that keep a copy from where a waiting instance must have it. A job may finish, and a VM with disks of its own migrates.
func (c *Controller) oust(tx *store.Tx, b berth) {
	for _, stale := range b.ousted {
		user := state.Instances.Get(tx.View, stale.ID)
		if !user.Stop && !user.Job && !user.Precious && user.Migration.ID == "" && !tx.Full() && (b.node != "" || c.familyMisfit(tx.View, user) == "") {
			retire(tx, user)
		}
	}
}

// tendOnCeph takes a copy from a node that has no use for it or has been given up, and finds a node to delete one.
func (c *Controller) tendOnCeph(tx *store.Tx, volume *state.Volume, next *alarm) {
	v, node := tx.View, state.Nodes.Get(tx.View, volume.Node)
	// A user that was given up on an earlier node is fenced, and its row may stay for ever.
	absent, mounted := node == nil || node.Removed, usersOn(v, volume.ID, volume.Node) > 0
	switch {
	case volume.Delete:
		if absent || (!node.Linked || volume.Status.Error != "") && next.due(volume.Reserved) {
			if other := anyCephNode(v); other != volume.Node {
				giveTo(volume, other)
			}
			volume.Reserved = now().Add(reservedFor)
			next.due(volume.Reserved)
		}
	case volume.Node == "" || volume.Incoming || len(liveUsers(v, volume)) > 0:
	case state.RestoreOf(v).Holding():
		next.due(now().Add(time.Second))
	case absent || node.State == api.NodeDown || mounted && !node.Linked:
		c.volumeEvent(tx, volume, api.EventVolumeReclaimed, "is taken from "+volume.Node+", whose client is blocklisted before another opens it")
		giveTo(volume, "")
	case !mounted && c.borrowed[volume.ID] == 0 && next.due(volume.Reserved):
		volume.Release = true
	}
}

// BorrowVolume returns a copy that keeps its node until ctx ends.
func (c *Controller) BorrowVolume(ctx context.Context, id string) (lent *state.Volume, err error) {
	for changed := c.store.Changed.Next(); ; changed = c.store.Changed.Next() {
		err = c.store.Update(ctx, func(tx *store.Tx) error {
			volume := state.Volumes.Get(tx.View, id)
			if volume == nil || !volume.IsLive() {
				return api.Problemf(http.StatusConflict, "the volume was deleted or replaced meanwhile; `hostler volume ls` shows what is there now")
			}
			if volume = new(*volume); volume.Node == "" {
				if giveTo(volume, anyCephNode(tx.View)); volume.Node == "" {
					return errNoCephNode
				}
				state.Volumes.Put(tx, *volume)
			}
			if !volume.Release {
				lent = volume
				c.lend(ctx, volume)
			}
			return nil
		})
		if err != nil || lent != nil {
			return lent, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (c *Controller) lend(ctx context.Context, volume *state.Volume) {
	c.borrowed[volume.ID]++
	context.AfterFunc(ctx, func() {
		c.locked(func(*store.View) {
			if c.borrowed[volume.ID]--; c.borrowed[volume.ID] == 0 {
				delete(c.borrowed, volume.ID)
			}
		})
		c.volumes.queue.Add(volume.BlueprintKey())
	})
}

var errNoCephNode = api.Problemf(http.StatusServiceUnavailable, link.NoCephNode)
