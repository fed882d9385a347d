package control

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// ImportVolume has fill give a new copy its content, and only then replaces the old one, if there is any.
// Users that come meanwhile wait.
func (c *Controller) ImportVolume(ctx context.Context, tenant, blueprintName, name string, wanted api.VolumeImport, fill func(state.Volume) error) error {
	return c.replaceVolume(ctx, "has been given the content of an archive", fill, func(v *store.View) (state.Volume, error) {
		return c.importTarget(v, blueprintOf(v, tenant, blueprintName), name, wanted)
	})
}

func (c *Controller) replaceVolume(ctx context.Context, outcome string, fill func(state.Volume) error, target func(*store.View) (state.Volume, error)) (err error) {
	var volume state.Volume
	settle := func(do func(*store.Tx) error) error { return c.store.Update(context.WithoutCancel(ctx), do) }
	if err := settle(func(tx *store.Tx) error {
		if volume, err = target(tx.View); err == nil {
			volume.Incoming, volume.Term = true, c.elected.UnixNano()
			state.Volumes.Put(tx, volume)
		}
		return err
	}); err != nil {
		return err
	}
	failure := fill(volume)
	err = settle(func(tx *store.Tx) error {
		switch filled := state.Volumes.Get(tx.View, volume.ID); {
		case filled == nil || !filled.Incoming:
			failure = api.Problemf(http.StatusConflict, "%s or its node was removed meanwhile; see `hostler volume ls`, and try again", volume.Name)
		case failure != nil:
			condemn(tx, *filled)
		default:
			switchTo(tx, *filled)
			c.volumeEvent(tx, filled, api.EventVolumeImported, outcome+", on "+map[bool]string{false: filled.Node, true: "Ceph"}[filled.OnCeph()])
		}
		return nil
	})
	return cmp.Or(err, failure)
}

func (c *Controller) importTarget(v *store.View, blueprint *state.Blueprint, local string, wanted api.VolumeImport) (volume state.Volume, err error) {
	node := wanted.Node
	if err := requireIdle(v, blueprint.Key(), local); err != nil {
		return volume, err
	}
	old, f := state.LiveVolume(v, blueprint.Key(), local), kinOf(blueprint, local)
	if volume, err = newCopy(v, blueprint, local, node); err != nil {
		return volume, err
	}
	owner, _, _ := api.SplitInstanceName(local)
	_, declared := blueprint.Spec.Volumes[f.volumes[0]]
	_, reshaped := blueprint.Spec.Volumes[owner]
	if old == nil && !declared && !reshaped && blueprint.Serial > 0 && node == "" {
		return volume, api.Problemf(http.StatusUnprocessableEntity, "%s declares no volume %q; %s; with --node it is made all the same", blueprint.Spec.Name, local, api.Suggest(local, slices.Sorted(maps.Keys(blueprint.Spec.Volumes))))
	}
	if old == nil && blueprint.Spec.Volumes[local].PerIndex && node == "" {
		return volume, api.Problemf(http.StatusUnprocessableEntity, "%s is one for each index; name one, like %[1]s-0; with --node it is made all the same", volume.Name)
	}
	if declared && wanted.Size != 0 && int64(wanted.Size) != volume.Size {
		return volume, api.Problemf(http.StatusUnprocessableEntity, "the blueprint gives %s its size; change that there, and leave --size out", volume.Name)
	}
	if !declared {
		volume.Size = cmp.Or(int64(wanted.Size), cmp.Or(old, &volume).Size)
	}
	if !declared && old != nil {
		volume.Ceph = old.Ceph
	}
	if err := refuseDisk(volume); err != nil {
		return volume, err
	}
	if volume.OnCeph() {
		if giveTo(&volume, cmp.Or(node, anyCephNode(v))); volume.Node == "" {
			return volume, errNoCephNode
		}
	}
	for _, kin := range append([]*state.Volume{old}, f.copies(v)...) {
		if kin != nil && volume.Node == "" && !kin.OnCeph() {
			if home := state.Nodes.Get(v, kin.Node); home != nil && !home.Removed {
				volume.Node = kin.Node
			}
		}
	}
	volume.Node = cmp.Or(volume.Node, c.roomiest(v, f, volume.Size))
	if volume.Node == "" {
		return volume, api.Problemf(http.StatusConflict, "no node that is up has room for %s and its users; name one with --node", volume.Name)
	}
	return volume, requireLinked(v, volume.Node)
}

// roomiest returns a node for a volume that has none: that of its blueprint's other volumes if the blueprint
// is not there to say which belong together, and else the one with the most disk of those where its users fit.
func (c *Controller) roomiest(v *store.View, f family, size int64) string {
	nodes := state.Members(v)
	room := func(node *state.Node) int64 { return node.Machine.Disk - state.VolumeRoom(v, node.Name) }
	slices.SortStableFunc(nodes, func(a, b *state.Node) int { return cmp.Compare(room(b), room(a)) })
	if others := state.Live(slices.DeleteFunc(state.VolumesByBlueprint.Find(v, f.blueprint.Key()), (*state.Volume).OnCeph)); f.blueprint.Serial == 0 && len(others) > 0 && requireLinked(v, others[0].Node) == nil {
		return others[0].Node
	}
	for _, node := range nodes {
		if node.Condition() == api.NodeUp && ask(c, v, func(m *mirror) string { return f.misfit(v, m, node.Name, size) }) == "" {
			return node.Name
		}
	}
	return ""
}

// CloneVolume has fill make a new copy a clone of another on Ceph, and only then replaces the old one under that name, if there is any.
func (c *Controller) CloneVolume(ctx context.Context, source *state.Volume, blueprintName, name string, replace bool, fill func(state.Volume) error) error {
	return c.replaceVolume(ctx, "is a clone of "+source.Name+" now", fill, func(v *store.View) (state.Volume, error) {
		blueprint := blueprintOf(v, source.Tenant, blueprintName)
		volume, err := newCopy(v, blueprint, name, "")
		if err != nil {
			return volume, err
		}
		declared, _ := declarationOf(blueprint, name)
		switch spec, known := blueprint.Spec.Volumes[declared]; {
		case !replace && state.LiveVolume(v, blueprint.Key(), name) != nil:
			return volume, api.Problemf(http.StatusConflict, "%s exists; --replace deletes its data and its snapshots for the clone", volume.Name)
		case known && !spec.OnCeph():
			return volume, api.Problemf(http.StatusUnprocessableEntity, `%s is declared without "class: ceph"; add that, or export and import`, volume.Name)
		case spec.PerIndex && declared == name:
			return volume, api.Problemf(http.StatusUnprocessableEntity, "%s is one for each index; name one, like %[1]s-0", volume.Name)
		case blueprint.Spec.Mounts(declared) && blueprint.Spec.IsDisk(declared) != source.Ceph.Disk:
			return volume, api.Problemf(http.StatusUnprocessableEntity, "%s %s, and so does not suit the users of %s; clone it into a volume that is used in the same way", source.Name, formOf(source), volume.Name)
		case volume.OnCeph() && volume.Ceph.FSID != source.Ceph.FSID:
			return volume, api.Problemf(http.StatusUnprocessableEntity, "%s belongs in another Ceph cluster; export and import", volume.Name)
		case !volume.OnCeph():
			volume.Ceph = source.Ceph
		}
		volume.Ceph.Disk, volume.Size = source.Ceph.Disk, cmp.Or(volume.Size, source.Size)
		return volume, requireIdle(v, blueprint.Key(), name)
	})
}
