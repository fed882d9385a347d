package schedule

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
)

const (
	// mostShapes bounds a forecast, and so the cost of judging a node. It is the number of bits in a set of families.
	mostShapes = 64
	// certain is the weight of a whole forecast. Worth is counted in integers, so that nodes which are alike tie exactly.
	certain = 1 << 16
)

// A mix is the requests for GPUs that a partition has now, as a forecast of those that it will get.
// A task goes where it takes least from what the node's free GPUs are worth to that forecast.
type mix struct {
	// shapes is in order, so that nothing depends on the order in which the tasks came.
	shapes []shape

	// The rest is derived. It holds while fresh is set and the partition has this layout.
	fresh  bool
	layout uint64
	models []model
	// families is the forecast, and feeds the thousandths of GPUs that one unit of each other resource goes with on average.
	families []family
	feeds    [GPU]float64
}

type shape struct {
	needs  Resources
	models []string
	// weight is a number of tasks in mix.shapes, and a part of certain in a family.
	weight int64
}

func (a shape) compareGPUs(b shape) int {
	return cmp.Or(slices.Compare(a.models, b.models), cmp.Compare(a.needs[GPU], b.needs[GPU]))
}

func (a shape) compare(b shape) int {
	return cmp.Or(a.compareGPUs(b), slices.Compare(a.needs[:], b.needs[:]))
}

// A family is shapes that ask the same of GPUs, and differ in the rest.
type family struct {
	count  int
	milli  int64
	shapes []shape
	// most covers each of the shapes, and weight is their sum.
	most   Resources
	weight int64
}

// A model is the partition's GPUs of one name.
type model struct {
	name  string
	count int64
	// families has a bit for each that accepts it.
	families uint64
}

func (r *Request) gpuNeed() DeviceNeed {
	for _, need := range r.Devices {
		if need.Kind == api.KindGPU {
			return need
		}
	}
	return DeviceNeed{}
}

func (m *mix) add(r *Request, tasks int) {
	if r.Needs[GPU] == 0 {
		return
	}
	s := shape{needs: r.Needs, models: r.gpuNeed().Models}
	at, found := slices.BinarySearchFunc(m.shapes, s, shape.compare)
	if !found {
		m.shapes = slices.Insert(m.shapes, at, s)
	}
	if m.shapes[at].weight += int64(tasks); m.shapes[at].weight == 0 {
		m.shapes = slices.Delete(m.shapes, at, at+1)
	}
	m.fresh = false
}

func (m *mix) refresh(p *partition) {
	if m.layout != p.layout {
		m.layout, m.fresh, m.models = p.layout, false, modelsOf(p)
	}
	if m.fresh {
		return
	}
	m.fresh, m.families = true, m.families[:0]
	for i := range m.models {
		m.models[i].families = 0
	}
	var sums [len(Resources{})]float64
	var tasks int64
	for _, s := range m.shapes {
		tasks += s.weight
		for r, amount := range s.needs {
			sums[r] += float64(s.weight) * float64(amount)
		}
	}
	for r := range m.feeds {
		if m.feeds[r] = 0; sums[r] > 0 {
			m.feeds[r] = sums[GPU] / sums[r]
		}
	}
	for rest := m.sample(tasks); len(rest) > 0; {
		end := 1
		for end < len(rest) && rest[end].compareGPUs(rest[0]) == 0 {
			end++
		}
		m.found(rest[:end])
		rest = rest[end:]
	}
}

func modelsOf(p *partition) (models []model) {
	counts := map[string]int64{}
	for n := range p.nodes {
		for _, d := range n.Devices {
			if d.Kind == api.KindGPU && n.State != api.NodeDown {
				counts[d.Model]++
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		models = append(models, model{name: name, count: counts[name]})
	}
	return models
}

// sample returns the shapes with weights that add up to certain. Of too many it takes those of
// evenly spaced tasks, each of which stands for its neighbours in the order, who are much like it.
func (m *mix) sample(tasks int64) []shape {
	steps := int64(certain)
	if len(m.shapes) > mostShapes {
		steps = mostShapes
	}
	sample := make([]shape, 0, min(len(m.shapes), mostShapes))
	var passed, taken int64
	for _, s := range m.shapes {
		passed += s.weight
		if due := (passed*steps + tasks/2) / tasks; due > taken {
			s.weight, taken = (due-taken)*(certain/steps), due
			sample = append(sample, s)
		}
	}
	return sample
}

// found adds a family to the forecast. If it accepts only a tenth of the GPUs, it wants each of those ten times as much.
func (m *mix) found(shapes []shape) {
	need := DeviceNeed{Kind: api.KindGPU, Milli: shapes[0].needs[GPU], Models: shapes[0].models}
	var all, accepted int64
	for i, kind := range m.models {
		if all += kind.count; need.accepts(api.Device{Kind: api.KindGPU, Model: kind.name}) {
			accepted += kind.count
			m.models[i].families |= 1 << len(m.families)
		}
	}
	f := family{shapes: shapes}
	f.count, f.milli = need.each()
	for i := range shapes {
		shapes[i].weight = shapes[i].weight * all / max(accepted, 1)
		f.weight += shapes[i].weight
		for r, amount := range shapes[i].needs {
			f.most[r] = max(f.most[r], amount)
		}
	}
	m.families = append(m.families, f)
}

// A spare is a GPU that is not full.
type spare struct {
	device   int
	free     int64
	families uint64
}

// usualGPUs is for how many of a node's GPUs there is room on the stack.
const usualGPUs = 16

func (m *mix) appendSpares(spares []spare, n *node, soon bool) []spare {
	var kind model
	for i := range n.devices {
		d := &n.devices[i]
		if d.room(soon) <= 0 || d.Kind != api.KindGPU {
			continue
		}
		if kind.count == 0 || kind.name != d.Model {
			if at, found := slices.BinarySearchFunc(m.models, d.Model, func(m model, name string) int { return cmp.Compare(m.name, name) }); found {
				kind = m.models[at]
			}
		}
		spares = append(spares, spare{i, d.room(soon), kind.families})
	}
	return spares
}

// worth adds two measures of a node's free GPUs: how much of them the next request of the forecast could use,
// and how much of them the CPU, memory and disk that are left would do for if many more came.
func (m *mix) worth(spares []spare, room Resources) int64 {
	var next, free int64
	for i := range m.families {
		f := &m.families[i]
		lacking, usable := f.count, int64(0)
		for _, s := range spares {
			if s.free >= f.milli && s.families>>i&1 != 0 {
				lacking, usable = lacking-1, usable+s.free
			}
		}
		if lacking <= 0 {
			next += usable * f.weightWithin(&room)
		}
	}
	for _, s := range spares {
		free += s.free
	}
	many := float64(free)
	for r, feeds := range m.feeds {
		if feeds > 0 {
			many = min(many, float64(max(room[r], 0))*feeds)
		}
	}
	return next + int64(many*certain)
}

func (f *family) weightWithin(room *Resources) (weight int64) {
	cpu, memory, disk := max(room[CPU], 0), max(room[Memory], 0), max(room[Disk], 0)
	if f.most[CPU] <= cpu && f.most[Memory] <= memory && f.most[Disk] <= disk {
		return f.weight
	}
	for i := range f.shapes {
		if s := &f.shapes[i]; s.needs[CPU] <= cpu && s.needs[Memory] <= memory && s.needs[Disk] <= disk {
			weight += s.weight
		}
	}
	return weight
}

// take takes a need from the spares, each time from the one that leaves most worth, or else from the fullest.
// It appends what it has taken to grants.
func (m *mix) take(grants []grant, n *node, spares []spare, need DeviceNeed, left Resources) []grant {
	count, milli := need.each()
	for range count {
		choices := make([]int, 0, usualGPUs)
		for i, s := range spares {
			alike := func(other int) bool { return spares[other].free == s.free && spares[other].families == s.families }
			if s.free >= milli && !slices.ContainsFunc(choices, alike) && need.accepts(n.devices[s.device].Device) {
				choices = append(choices, i)
			}
		}
		if len(choices) == 0 {
			break
		}
		best, most := choices[0], int64(-1)
		for _, i := range choices {
			if len(choices) == 1 {
				break
			}
			spares[i].free -= milli
			worth := m.worth(spares, left)
			if spares[i].free += milli; worth > most || worth == most && spares[i].free < spares[best].free {
				best, most = i, worth
			}
		}
		spares[best].free -= milli
		grants = append(grants, grant{spares[best].device, milli})
	}
	return grants
}

// stranding returns how much a task would take from the worth of a node where it fits.
func (m *mix) stranding(n *node, q *query) float64 {
	if len(m.shapes) == 0 {
		return 0
	}
	m.refresh(q.partition)
	spares, room := m.appendSpares(make([]spare, 0, usualGPUs), n, q.soon), n.room(q.soon)
	if len(spares) == 0 {
		return 0
	}
	before, left := m.worth(spares, room), room.plus(q.Needs, -1)
	if q.Needs[GPU] > 0 {
		m.take(make([]grant, 0, usualGPUs), n, spares, q.gpuNeed(), left)
	}
	return float64(before - m.worth(spares, left))
}

// grant chooses the GPUs for a task on a node where it fits.
func (m *mix) grant(n *node, q *query, need DeviceNeed) []grant {
	m.refresh(q.partition)
	return m.take(nil, n, m.appendSpares(nil, n, q.soon), need, n.room(q.soon).plus(q.Needs, -1))
}
