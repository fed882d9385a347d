//go:build linux

package device

import (
	"cmp"
	"slices"

	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/hostler/hostler/api"
)

// modelAnnotation gives the model of a device, or of all in a spec.
const modelAnnotation = "hostler.dev/model"

// An entry is one name in a spec. It may be one of a device's several names, or stand for many devices.
type entry struct {
	api.Device
	cdiKind string
	// all marks the name by which vendors mean every device of theirs.
	all   bool
	nodes []node
}

type node struct{ host, inside string }

func entryOf(d *cdi.Device) entry {
	spec := d.GetSpec()
	e := entry{cdiKind: spec.Kind, all: d.Name == "all", Device: api.Device{
		Name: d.GetQualifiedName(), Kind: kindOf(spec), Model: cmp.Or(d.Annotations[modelAnnotation], spec.Annotations[modelAnnotation]),
	}}
	for _, n := range d.ContainerEdits.DeviceNodes {
		e.nodes = append(e.nodes, node{cmp.Or(n.HostPath, n.Path), n.Path})
	}
	return e
}

func (e entry) has(n node) bool { return slices.Contains(e.nodes, n) }

func (e entry) overlaps(other entry) bool {
	return e.Kind == other.Kind && slices.ContainsFunc(other.nodes, e.has)
}

// covers reports whether e has all of the other's nodes. Without nodes, there is no telling that two names are one device.
func (e entry) covers(other entry) bool {
	return e.overlaps(other) && !slices.ContainsFunc(other.nodes, func(n node) bool { return !e.has(n) })
}

// physical returns one entry for each device that can be given out by itself, under its shortest name.
func physical(entries []entry) (distinct []entry) {
	entries = without(entries, func(e, other entry) bool {
		return e.all && !other.all && (e.cdiKind == other.cdiKind || e.overlaps(other))
	})
	// A GPU that is cut into slices does no work of its own.
	entries = without(entries, func(e, other entry) bool { return !e.isSlice() && other.isSlice() && e.overlaps(other) })
	// What has all of another's nodes, and more, is a group.
	entries = without(entries, func(e, other entry) bool { return e.covers(other) && !other.covers(e) })
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	for _, e := range entries {
		if same := slices.IndexFunc(distinct, e.covers); same >= 0 {
			distinct[same].Model = cmp.Or(distinct[same].Model, e.Model)
		} else {
			distinct = append(distinct, e)
		}
	}
	return distinct
}

// without returns the entries that yield to no other.
func without(entries []entry, yields func(e, other entry) bool) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool {
		return slices.ContainsFunc(entries, func(other entry) bool { return yields(e, other) })
	})
}
