package schedule

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
)

// dice draw evenly, where rapid favours the ends of a range. All that they draw shrinks towards the first choice.
type dice struct{ *rapid.T }

var anyNumber = rapid.Custom(func(t *rapid.T) uint64 { return mixed(rapid.Uint64().Draw(t, "")) })

func (d dice) below(n int) int            { return int(anyNumber.Draw(d.T, "") % uint64(n)) }
func (d dice) oneIn(n int) bool           { return d.below(n) == n-1 }
func oneOf[T any](d dice, choices ...T) T { return choices[d.below(len(choices))] }

var tenantTree = []string{"a", "b", "c", "a/x", "a/y", "b/z", "a/x/p", "a/x/q"}

// tenancy draws the first of tenantTree. Children reserve no more than their parent.
func (d dice) tenancy(tenants, scale int) api.Tenancy {
	tenancy := api.Tenancy{Tenants: map[string]api.TenantSpec{}, Partitions: map[string]api.PartitionSpec{"other": {}}}
	for _, partition := range []string{api.DefaultPartition, "other"} {
		left := map[string]int{}
		for _, name := range tenantTree[:tenants] {
			parent, most := name[:max(len(name)-2, 0)], 6*scale
			if parent != "" {
				most = left[parent]
			}
			share := api.Share{Weight: oneOf(d, 1.0, 1, 2, 3)}
			if d.oneIn(2) {
				left[name] = d.below(most + 1)
				left[parent] -= left[name]
				if share.Reserve.CPU = new(float64(left[name])); d.oneIn(2) {
					share.Reserve.Memory = new(api.Size(left[name]))
				}
				if parent == "" && d.oneIn(4) {
					share.Reserve.GPU = new(1.0)
				}
			}
			if d.oneIn(5) {
				share.Limit.CPU = new(float64(left[name] + d.below(6*scale)))
			}
			if d.oneIn(5) {
				share.Rank = new(oneOf(d, 50, 150))
			}
			tenancy.Tenants[name] = tenancy.Tenants[name].With(partition, share)
		}
	}
	return tenancy
}

func (d dice) plainNode(name string) Node {
	return Node{Name: name, Partition: api.DefaultPartition, State: api.NodeUp, Capacity: Resources{1000 * oneOf[int64](d, 4, 6, 8), oneOf[int64](d, 8, 4, 12), 20}}
}

func (d dice) node(name string, racks int) Node {
	n := d.plainNode(name)
	n.Labels = map[string]string{api.LabelArchitecture: oneOf(d, "amd64", "amd64", "arm64"), "disk": oneOf(d, "ssd", "hdd")}
	if rack := d.below(racks + 1); rack > 0 {
		n.Labels[api.LabelRack] = fmt.Sprint("r", rack)
	}
	if d.oneIn(12) {
		n.Labels[api.LabelDedicated] = "db"
	}
	if d.oneIn(8) {
		n.Partition = "other"
	}
	if d.oneIn(6) {
		n.RebootAt = time.Unix(3600, 0)
	}
	model := oneOf(d, "t4", "a100")
	for i := range oneOf(d, 0, 0, 1, 2, 4) {
		n.Devices, n.Capacity[GPU] = append(n.Devices, api.Device{Name: fmt.Sprint("gpu", i), Kind: api.KindGPU, Model: model}), n.Capacity[GPU]+1000
	}
	if d.oneIn(5) {
		n.Devices = append(n.Devices, api.Device{Name: "fpga0", Kind: "fpga"})
	}
	return n
}

// plainRequest draws what bears on who evicts whom.
func (d dice) plainRequest(serial, tenants int) *Request {
	r := &Request{
		Workload: fmt.Sprint("w", serial), Tenant: tenantTree[d.below(tenants)], Partition: api.DefaultPartition,
		Needs: Resources{1000 * oneOf[int64](d, 1, 1, 2, 3, 4, 6), oneOf[int64](d, 1, 1, 2, 3, 5)}, Priority: oneOf(d, 1, 1, 2, 3), Preemptible: !d.oneIn(4), Warm: d.oneIn(12),
	}
	if r.Pack, r.Ends = r.Preemptible, r.Preemptible && !r.Warm; r.Ends && d.oneIn(6) {
		r.Gang = 2 + d.below(2)
	}
	return r
}

func (d dice) request(serial, tenants int) *Request {
	r := d.plainRequest(serial, tenants)
	neighbour := func(serial int) []api.Neighbour {
		return []api.Neighbour{{Workload: fmt.Sprint("w", serial), By: oneOf(d, api.LabelNode, api.LabelRack), Preferred: d.oneIn(3)}}
	}
	traits := []func(){
		func() { r.Pack = !r.Pack },
		func() { r.Needs[Disk] = 7 },
		func() { r.Partition = "other" },
		func() { r.Node = fmt.Sprint("n", d.below(3)) },
		func() {
			r.On = oneOf(d, map[string]string{"disk": "ssd"}, map[string]string{"rack": "r1|r2"}, map[string]string{api.LabelDedicated: "*"})
		},
		func() { r.Architectures = []string{"amd64"} },
		func() { r.Ports = []api.Publish{{Port: 80, Address: oneOf(d, "", "10.0.0.1", "10.0.0.2")}} },
		func() {
			r.Spread = oneOf(d, map[string]int{"node": 1}, map[string]int{"rack": 1}, map[string]int{"rack": 3, "node": 2})
		},
		func() { r.Near = neighbour(max(serial+1-d.below(4), 0)) },
		func() { r.Apart = neighbour(max(serial+1-d.below(4), 0)) },
		func() { r.Image = oneOf(d, "i1", "i2") },
		func() { r.Avoid = []string{"n0", "n1"} },
		func() { r.Duration = oneOf(d, 59*time.Minute, 2*time.Hour) },
		func() { r.Devices = []DeviceNeed{{Kind: "fpga", Milli: oneOf[int64](d, 1000, 500)}} },
	}
	for range d.below(4) {
		oneOf(d, traits...)()
	}
	if d.oneIn(4) {
		r.Needs[GPU] = oneOf[int64](d, 1000, 250, 500, 700, 2000)
		r.Devices = slices.Insert(r.Devices, 0, DeviceNeed{Kind: api.KindGPU, Milli: r.Needs[GPU], Models: oneOf(d, nil, nil, []string{"t4"})})
	}
	return r
}

func (d dice) submit(w *world, r *Request, most int) {
	if r.Gang > 0 {
		w.submit(r, r.Gang)
	} else {
		w.submit(r, 1+d.below(most))
	}
}

// step makes one thing happen.
func (d dice) step(w *world, tenants int) {
	name := fmt.Sprint("n", d.below(5))
	n, known := w.nodes[name]
	task := oneOf(d, w.list()...)
	runs := task.Node != "" && !task.Stopping && task.Request.Gang == 0
	switch kind := d.below(32); {
	case kind < 7:
		w.pass(oneOf(d, math.MaxInt, 1, 1, 2, 5))
	case kind < 13:
		d.submit(w, d.request(len(w.requests), tenants), 5)
	case kind < 16:
		w.stopVictims(func() bool { return !d.oneIn(2) })
	case kind < 18 && len(w.tasks) > len(w.evicted)+1:
		w.remove(task.ID)
	case kind < 20:
		w.now = w.now.Add(oneOf(d, time.Second, SaveAfter))
	case kind == 20 && !known:
		w.setNode(d.node(name, 2))
	case kind == 20: // its hardware stays as it is
		n.Labels = d.node(name, 2).Labels
		w.setNode(n)
	case kind == 21 && known:
		n.State = oneOf(d, api.NodeUp, api.NodeUp, api.NodeDown, api.NodeSuspect, api.NodeFrozen, api.NodeDraining)
		w.setNode(n)
	case kind == 22 && d.oneIn(2):
		for _, task := range only(w.list(), func(t Task) bool { return t.Node == name }) {
			task.Stopping, task.Renewing = true, false
			w.evicted = append(except(w.evicted, task), task)
			w.put(task)
		}
		w.removeNode(name)
	case kind == 23:
		w.setTenancy(d.tenancy(tenants, 1))
	case kind == 24 && known:
		w.setImages(name, oneOf(d, nil, []string{"i1"}, []string{"i1", "i2"}))
	case kind == 25 && runs:
		w.t.Logf("%s is replaced", task.ID)
		w.remove(task.ID)
		w.queue(Task{Request: task.Request, Index: task.Index, Former: task.Node, Heir: true})
	case kind == 26 && runs:
		task.Leaving = d.oneIn(2)
		task.Renewing, task.Stopping = !task.Leaving, !task.Leaving
		w.t.Logf("%s: leaving %v, renewing %v", task.ID, task.Leaving, task.Renewing)
		w.put(task)
	case kind == 27:
		w.settle()
		w.checkSteadyState()
	default:
		d.ask(w, task, tenants)
	}
}

// ask puts every kind of question to one of the world's two clusters.
func (d dice) ask(w *world, task Task, tenants int) {
	c, r := w.asked, d.request(d.below(len(w.requests)+1), tenants)
	use, changed := fmt.Sprint(c.Use()), c.Changed()
	c.Try(w.now, func(trial *Trial) {
		trial.Stop(task.ID)
		trial.Place(r)
		trial.Place(task.Request)
	})
	c.Never(r)
	for _, pending := range only(w.list(), func(t Task) bool { return t.Node == "" && t.Index < 2 }) {
		if wait := c.Explain(pending.ID, w.now, api.SeesAll); c.Reason(pending.ID, w.now, api.SeesAll).Text == "" || c.Waits(pending.ID) != (wait != nil) {
			w.t.Fatalf("%s is not explained", pending.ID)
		}
	}
	if after := fmt.Sprint(c.Use()); after != use || changed != c.Changed() {
		w.t.Fatalf("questions changed %s into %s", use, after)
	}
}

func TestAnyHistoryKeepsThePromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, w := dice{t}, newWorld(t)
		tenants := 1 + d.below(len(tenantTree))
		w.setTenancy(d.tenancy(tenants, 1))
		for i := range 1 + d.below(4) {
			w.setNode(d.node(fmt.Sprint("n", i), 2))
		}
		for steps := 20 + d.below(60); steps > 0; steps-- {
			if len(w.tasks) == 0 {
				d.submit(w, d.request(len(w.requests), tenants), 5)
			}
			d.step(w, tenants)
		}
		w.settle()
		w.checkSteadyState()
		w.checkNothingLeaks(d.oneIn(2))
	})
}

// TestEvictionsComeToRest leaves out all that does not bear on rights, so that tenants fight over a few nodes.
func TestEvictionsComeToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, w := dice{t}, newWorld(t)
		tenants := 2 + d.below(len(tenantTree)-1)
		w.setTenancy(d.tenancy(tenants, 1))
		for i := range 1 + d.below(3) {
			w.setNode(d.plainNode(fmt.Sprint("n", i)))
		}
		for serial := range 2 + d.below(10) {
			r := d.plainRequest(serial, tenants)
			if d.oneIn(6) {
				r.Node = oneOf(d, slices.Sorted(maps.Keys(w.nodes))...)
			}
			d.submit(w, r, 4)
			w.settle()
		}
		w.checkSteadyState()
	})
}
