package cephmap

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
)

// An Order is a change, tied to the cluster as it was when that was asked for.
type Order struct {
	api.CephChange
	// PoolID keeps it to the pool that was meant, whatever gets the name later. One that is to be created has none yet.
	PoolID int64 `json:"pool_id,omitempty"`
	Epoch  int64 `json:"epoch,omitempty"`
}

// Order refuses a change that names what the cluster does not have, or would make what it has.
func (v View) Order(change api.CephChange) (Order, error) {
	order := Order{CephChange: change, Epoch: v.osds.Epoch}
	for _, id := range change.OSDs {
		if v.osd(id) == nil {
			return order, api.Problemf(http.StatusNotFound, "there is no %s; `hostler ceph osd ls` lists them", osdName(id))
		}
	}
	p := v.poolNamed(change.Pool)
	switch creates := change.Action == api.CephCreatePool; {
	case slices.Contains(v.rules(), change.Rule.Name):
		return order, api.Problemf(http.StatusConflict, "the rule %s exists already; use it, or choose another name", change.Rule.Name)
	case creates && p != nil:
		return order, api.Problemf(http.StatusConflict, "the pool %s exists already; `hostler ceph pool set` changes it", p.Name)
	case v.starves(p, change.Settings):
		return order, api.Problemf(http.StatusUnprocessableEntity, "with a min_size of %d the pool would serve nothing, since fewer OSDs are up and in; give a lower one, or add OSDs", change.Settings.MinSize)
	case creates || change.Pool == "":
		return order, nil
	case p == nil:
		var names []string
		for _, other := range v.osds.Pools {
			names = append(names, other.Name)
		}
		return order, api.Problemf(http.StatusNotFound, "there is no pool %s; %s", change.Pool, api.Suggest(change.Pool, names))
	case v.HasPool(change.NewName):
		return order, api.Problemf(http.StatusConflict, "the pool %s exists already; choose another name", change.NewName)
	case change.Settings.PGs > 0 && change.Settings.PGs < p.TargetPGs:
		return order, api.Problemf(http.StatusUnprocessableEntity, "%s has %d placement groups, and they only grow; with --autoscale on, Ceph also merges them", p.Name, p.TargetPGs)
	case order.ForVolumes() && p.erasure():
		return order, api.Problemf(http.StatusUnprocessableEntity, "%s is erasure-coded, and volumes need a replicated pool; `hostler ceph pool create` makes one", p.Name)
	}
	order.PoolID = p.ID
	return order, nil
}

// starves reports whether settings would have a pool, which may not exist yet, need more copies than there are OSDs.
// Ceph takes that without a word. One that is above the pool's size it refuses by itself.
func (v View) starves(p *pool, s api.CephPoolSettings) bool {
	if p != nil && (s.MinSize <= p.MinSize || s.MinSize > cmp.Or(s.Size, p.Size)) {
		return false
	}
	serving := slices.DeleteFunc(slices.Clone(v.osds.OSDs), func(o osd) bool { return o.Up == 0 || o.In == 0 })
	return s.MinSize > len(serving)
}

// ForVolumes reports whether the order lets volumes use its pool.
func (o Order) ForVolumes() bool { return o.Settings.Volumes != nil && *o.Settings.Volumes }

// Withdraws reports whether it keeps them from that.
func (o Order) Withdraws() bool {
	return o.Action == api.CephDeletePool || o.Settings.Volumes != nil && !*o.Settings.Volumes
}

// Clashes reports whether one of two orders creates a pool under the name that the other gives to an old one, which it would take for its own.
func (o Order) Clashes(other Order) bool {
	return o.Action == api.CephCreatePool && o.Pool == other.NewName || other.Action == api.CephCreatePool && other.Pool == o.NewName
}

// Contests reports whether two orders could undo each other's steps.
func (o Order) Contests(other Order) bool {
	weighs := func(o Order) bool {
		return o.Action == api.CephMarkIn || o.Action == api.CephMarkOut || o.Action == api.CephReweight
	}
	if weighs(o) && weighs(other) {
		return slices.ContainsFunc(o.OSDs, func(id int) bool { return slices.Contains(other.OSDs, id) })
	}
	return o.Pool != "" && o.Pool == other.Pool || o.PoolID != 0 && o.PoolID == other.PoolID || o.Flag != "" && o.Flag == other.Flag
}
