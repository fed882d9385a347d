package control

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func findingOfVolume(c *state.Volume) api.Finding {
	return api.Finding{Kind: api.FoundVolume, ID: c.ID, Tenant: c.Tenant, Name: c.Name, Node: c.Node}
}

func (in *intake) lacksVolume(id string) {
	known := state.Volumes.Get(in.tx.View, id)
	if known == nil {
		return
	}
	others := slices.DeleteFunc(state.UnusedVolumes.Find(in.tx.View, known.Tenant+":"+known.Name), func(f *state.Finding) bool { return slices.Contains(in.restore.Condemned, f.ID) })
	switch {
	case len(others) == 1 && !in.restore.Finished:
		in.useVolume(others[0].Finding, known)
	case !known.Status.Made:
		state.Volumes.Delete(in.tx, id)
	default:
		volume := *known
		volume.Status.Missing = true
		state.Volumes.Put(in.tx, volume)
		in.note(findingOfVolume(known), api.OutcomeMissing, "nothing starts on it until a copy is found, imported or adopted, or it is removed")
	}
}

// hasVolume takes an unknown copy into use where it is clear that it is the latest, and else keeps it aside.
func (in *intake) hasVolume(found link.FoundVolume, mounted bool) {
	v := in.tx.View
	if known := state.Volumes.Get(v, found.ID); known != nil {
		if found.Attached != nil && known.OnCeph() {
			in.hasOnCeph(*known, found)
		}
		return
	}
	finding := api.Finding{Kind: api.FoundVolume, ID: found.ID, Tenant: found.Tenant, Name: found.Name, Node: in.node}
	blueprint, local, _ := strings.Cut(found.Name, "/")
	live := state.LiveVolume(v, link.BlueprintKey(found.Tenant, blueprint), local)
	var why string
	switch {
	case in.restore.Finished:
		why = "it was found after the restore was finished"
	case api.CheckLabel(blueprint) != nil || api.CheckVolumeName(local) != nil:
		why = "its node has no record of its name"
	case slices.Contains(in.restore.Condemned, found.ID):
		why = "it was about to be deleted"
	case !in.ensureTenant(found.Tenant):
		why = "its tenant is not known"
	case live != nil && !live.Status.Missing && (!mounted || slices.ContainsFunc(state.InstancesByVolume.Find(v, live.ID), in.isConfirmed)):
		why = "the state has the copy " + live.ID + " on " + live.Node
	default:
		if in.useVolume(finding, live); found.Attached != nil {
			adopted := *state.Volumes.Get(v, found.ID)
			adopted.Ceph, adopted.Size = found.Attached.Ceph, found.Attached.Size
			in.hasOnCeph(adopted, found)
		}
		return
	}
	in.note(finding, api.OutcomeUnused, why+"; `hostler volume adopt` takes it into use")
}

// useVolume makes a found copy the live one. The one before, if there is any, is forgotten and so kept.
func (in *intake) useVolume(found api.Finding, before *state.Volume) {
	blueprint, _, _ := strings.Cut(found.Name, "/")
	volume := state.Volume{Tenant: found.Tenant, Blueprint: blueprint, Node: found.Node, Created: now(), Volume: link.Volume{ID: found.ID, Name: found.Name, Status: link.VolumeStatus{Made: true}}}
	detail := "the state did not know it"
	if before != nil {
		state.Volumes.Delete(in.tx, before.ID)
		state.Findings.Delete(in.tx, state.Finding{Finding: findingOfVolume(before)}.Key())
		if volume.Size, detail = before.Size, "it takes the place of the copy "+before.ID+" on "+before.Node; !before.Status.Missing && before.Node != in.node {
			in.note(findingOfVolume(before), api.OutcomeUnused, "the copy "+found.ID+" has taken its place; if it is still there, `hostler volume adopt` takes it into use")
		}
	}
	state.Volumes.Put(in.tx, volume)
	in.note(found, api.OutcomeAdopted, detail)
}

// AdoptVolume makes a copy that has no row the data under a name. It is on a node, or with none where the blueprint puts it in Ceph. The copy that had the name is kept.
func (c *Controller) AdoptVolume(ctx context.Context, tenant, blueprint, name, node, id string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		key := link.BlueprintKey(tenant, blueprint)
		if known := state.Volumes.Get(tx.View, id); known != nil {
			return api.Problemf(http.StatusConflict, "the copy %s belongs to %s already; give the ID of an unused one, from `hostler restore status` or its node's log", id, known.Name)
		}
		if err := requireIdle(tx.View, key, name); err != nil {
			return err
		}
		before, in := state.LiveVolume(tx.View, key, name), intake{c: c, tx: tx}
		in.useVolume(api.Finding{Kind: api.FoundVolume, ID: id, Tenant: tenant, Name: blueprint + "/" + name, Node: node}, before)
		if adopted, declaring := *state.Volumes.Get(tx.View, id), blueprintOf(tx.View, tenant, blueprint); node == "" {
			declared, err := newCopy(tx.View, declaring, name, "")
			if err != nil {
				return err
			}
			if adopted.Ceph, adopted.Size = declared.Ceph, declared.Size; !adopted.OnCeph() {
				return api.Problemf(http.StatusNotFound, "no node that is connected has a copy with the ID %q; `hostler restore status` lists those that are unused", id)
			}
			state.Volumes.Put(tx, adopted)
		}
		message := "has been given the copy " + id + " on " + cmp.Or(node, "Ceph")
		if before != nil {
			message += "; the copy " + before.ID + " is kept on " + map[bool]string{false: before.Node, true: "Ceph"}[before.OnCeph()]
		}
		c.volumeEvent(tx, state.Volumes.Get(tx.View, id), api.EventVolumeAdopted, message)
		return nil
	})
}

// hasOnCeph gives a known copy to the node that has had it last, by the nodes' word after a restore.
func (in *intake) hasOnCeph(known state.Volume, found link.FoundVolume) {
	v := in.tx.View
	others := slices.DeleteFunc(liveUsers(v, &known), func(user *state.Instance) bool { return user.Node == in.node })
	// A migration leaves the tenure as it was.
	if tenure := found.Attached.Tenure; !in.restore.Finished && (tenure > known.Tenure || tenure == known.Tenure && !slices.ContainsFunc(others, in.isConfirmed)) {
		known.Node, known.Tenure, known.Release, known.Status.Made = in.node, tenure, false, true
		for _, user := range others {
			in.note(findingOfInstance(user), api.OutcomeStopped, "its volume "+known.Name+" has gone to "+in.node+" since")
			forget(in.tx, user)
		}
	}
	if clients := withClients(known.Clients, in.node, found.Clients); len(clients) <= maxCephClients {
		known.Clients = clients
	}
	state.Volumes.Put(in.tx, known)
}
