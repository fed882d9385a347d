package schedule

import (
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

type device struct {
	api.Device
	supply[int64]
}

func (d *device) room(soon bool) int64 {
	if soon {
		return d.free
	}
	return d.free - d.stopping
}

// A grant is a part of the node's device at a position.
type grant struct {
	device int
	milli  int64
}

// each returns how many devices are needed, and how much of each.
func (need DeviceNeed) each() (count int, milli int64) {
	return int(max(need.Milli/whole, 1)), min(need.Milli, whole)
}

func (need DeviceNeed) accepts(d api.Device) bool {
	return d.Kind == need.Kind && (len(need.Models) == 0 || slices.ContainsFunc(need.Models, func(model string) bool { return strings.EqualFold(model, d.Model) }))
}

// offers counts the devices that could each serve a need.
func (n *node) offers(need DeviceNeed, soon bool) (count int) {
	_, milli := need.each()
	for i := range n.devices {
		if d := &n.devices[i]; d.room(soon) >= milli && need.accepts(d.Device) {
			count++
		}
	}
	return count
}

// largestGPU returns the most that one request could have of the node's GPUs now.
func (n *node) largestGPU() int64 {
	var wholes, part int64
	for i := range n.devices {
		if d := &n.devices[i]; d.Kind == api.KindGPU && d.room(false) == whole {
			wholes += whole
		} else if d.Kind == api.KindGPU {
			part = max(part, d.room(false))
		}
	}
	return max(wholes, part)
}

// grant chooses devices on a node that has them: the fullest that will do, or for GPUs those that strand least.
func (n *node) grant(q *query) (grants []grant) {
	for _, need := range q.Devices {
		if need.Kind == api.KindGPU {
			grants = append(grants, q.partition.mix.grant(n, q, need)...)
		} else {
			grants = append(grants, n.fullest(need, q.soon)...)
		}
	}
	return grants
}

func (n *node) fullest(need DeviceNeed, soon bool) (grants []grant) {
	count, milli := need.each()
	for i := range n.devices {
		if d := &n.devices[i]; d.room(soon) >= milli && need.accepts(d.Device) {
			grants = append(grants, grant{i, milli})
		}
	}
	slices.SortStableFunc(grants, func(a, b grant) int { return int(n.devices[a.device].room(soon) - n.devices[b.device].room(soon)) })
	return grants[:count]
}

// resolve leaves out the devices that the node no longer has.
func (n *node) resolve(named []api.Grant) (grants []grant) {
	for _, g := range named {
		if at := slices.IndexFunc(n.devices, func(d device) bool { return d.Name == g.Name }); at >= 0 {
			grants = append(grants, grant{at, g.Milli})
		}
	}
	return grants
}

func (n *node) name(grants []grant) (named []api.Grant) {
	for _, g := range grants {
		named = append(named, api.Grant{Name: n.devices[g.device].Name, Milli: g.milli})
	}
	return named
}

// deviceLack adds up the parts of the needs that the emptiest devices would not cover, even if the grants were given back.
func (n *node) deviceLack(needs []DeviceNeed, back []grant) (parts float64) {
	for _, need := range needs {
		var frees []int64
		for i, d := range n.devices {
			if at := slices.IndexFunc(back, func(g grant) bool { return g.device == i }); at >= 0 {
				d.free += back[at].milli
			}
			if need.accepts(d.Device) {
				frees = append(frees, d.free)
			}
		}
		slices.Sort(frees)
		count, milli := need.each()
		lacking := need.Milli
		for _, free := range frees[max(len(frees)-count, 0):] {
			lacking -= min(free, milli)
		}
		parts += float64(lacking) / float64(need.Milli)
	}
	return parts
}
