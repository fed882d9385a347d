package control

import (
	"context"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/cephmap"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// AttachCeph records the way to a cluster. One that is attached already keeps the pools that volumes may use.
func (c *Controller) AttachCeph(ctx context.Context, cluster state.CephCluster) (stored state.CephCluster, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		if other, _ := state.FindCeph(tx.View, cluster.Name); other != nil && other.FSID != cluster.FSID {
			return api.Problemf(http.StatusConflict, "%s is the name of the cluster %s; choose another", other.Name, other.FSID)
		}
		for _, pool := range cluster.VolumePools {
			if isPoolDoomed(tx.View, cluster.FSID, pool) {
				return api.Problemf(http.StatusConflict, "the pool %s is being deleted; name another", pool.Name)
			}
		}
		if sighting := state.SightingOf(tx.View, cluster.FSID); sighting.Epochs != (cephmap.Epochs{}) { // one that has been rebuilt has older maps
			sighting.Epochs = cephmap.Epochs{}
			state.CephSightings.Put(tx, sighting)
		}
		stored = cluster
		if old := state.CephClusters.Get(tx.View, cluster.FSID); old != nil {
			stored.Added, stored.VolumePools = old.Added, slices.Concat(slices.DeleteFunc(slices.Clone(old.VolumePools), func(was state.CephPool) bool {
				return slices.ContainsFunc(cluster.VolumePools, func(is state.CephPool) bool { return is.ID == was.ID || is.Name == was.Name })
			}), cluster.VolumePools)
		} else {
			stored.Added = now()
			c.event(tx, api.EventCephAttached, "", stored.Object(), "is attached, with the fsid "+stored.FSID)
		}
		state.CephClusters.Put(tx, stored)
		return nil
	})
	return stored, err
}

// DetachCeph forgets a cluster, and changes nothing in it.
func (c *Controller) DetachCeph(ctx context.Context, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		cluster, err := state.FindCeph(tx.View, name)
		if err != nil {
			return err
		}
		if volumes := state.VolumesOnCeph(tx.View, cluster.FSID); len(volumes) > 0 {
			return api.Problemf(http.StatusConflict, "%s holds %s; remove the volumes first", cluster.Name, NamesOfVolumes(volumes))
		}
		for _, operation := range state.OperationsRunning.Find(tx.View, state.CephKey(cluster.FSID)) {
			c.endOperation(tx, *operation, api.OperationFailed, "the cluster was detached")
		}
		state.CephSightings.Delete(tx, cluster.FSID)
		state.CephClusters.Delete(tx, cluster.FSID)
		c.event(tx, api.EventCephDetached, "", cluster.Object(), "is detached")
		return nil
	})
}

// NamesOfVolumes lists the first few, of any tenants.
func NamesOfVolumes(volumes []*state.Volume) string {
	var names []string
	for _, volume := range volumes {
		names = append(names, volume.Tenant+":"+volume.Name)
	}
	slices.Sort(names)
	return listed(slices.Compact(names))
}
