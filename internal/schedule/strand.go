package schedule

import (
	"slices"

	"github.com/hostler/hostler/api"
)

// A mix is the requests that a partition has now, as a forecast of those that it will get.
type mix struct {
	shapes []shape
}

type shape struct {
	needs Resources
	gpu   DeviceNeed
	tasks int
}

func (m *mix) add(r *Request, tasks int) {
	if r.Needs[GPU] == 0 {
		return
	}
	at := slices.IndexFunc(m.shapes, func(s shape) bool { return s.needs == r.Needs && slices.Equal(s.gpu.Models, r.Devices[0].Models) })
	if at < 0 {
		at, m.shapes = len(m.shapes), append(m.shapes, shape{needs: r.Needs, gpu: r.Devices[0]})
	}
	if m.shapes[at].tasks += tasks; m.shapes[at].tasks == 0 {
		m.shapes = slices.Delete(m.shapes, at, at+1)
	}
}

// stranding returns by how much a task would add to the GPUs that the mix could not use on a node where it fits.
func (m *mix) stranding(n *node, q *query) float64 {
	var grants []grant
	if q.Needs[GPU] > 0 {
		grants = m.grant(n, q, q.Devices[0])
	}
	return float64(m.unusable(n, q.soon, q.Needs, grants) - m.unusable(n, q.soon, Resources{}, nil))
}

// grant chooses the GPUs for a task on a node where it fits.
func (m *mix) grant(n *node, q *query, need DeviceNeed) []grant { return n.fullest(need, q.soon) }

func (m *mix) unusable(n *node, soon bool, taken Resources, grants []grant) (total int64) {
	room := n.room(soon).plus(taken, -1)
	for _, s := range m.shapes {
		count, milli := s.gpu.each()
		usable := int64(0)
		for i := range n.devices {
			free := n.devices[i].room(soon)
			if slices.Contains(grants, grant{i, min(taken[GPU], whole)}) {
				free -= min(taken[GPU], whole)
			}
			if n.devices[i].Kind == api.KindGPU && free >= milli && s.gpu.accepts(n.devices[i].Device) {
				count, usable = count-1, usable+free
			}
		}
		if count > 0 || !room.covers(s.needs) {
			usable = 0
		}
		total += int64(s.tasks) * (room[GPU] - usable)
	}
	return total
}
