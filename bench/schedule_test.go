//go:build linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

const (
	// fleetRounds is how often a fleet is filled, whatever -benchtime says.
	fleetRounds  = 3
	fleetTenants = 100
	// passSize is that of the leader.
	passSize = 500
)

// A fleet is the scheduler alone, with nodes of three sizes in racks of 40, and tenants that have reserved half of them.
type fleet struct {
	*schedule.Cluster
	random    *rand.Rand
	now       time.Time
	milliCPU  int64
	workloads int
	started   []string
	evicted   int
}

func newFleet(nodes int) *fleet {
	f := &fleet{Cluster: schedule.New(), random: rand.New(rand.NewPCG(1, 1)), now: time.Unix(0, 0)}
	for i := range nodes {
		capacity := []schedule.Resources{{32_000, 128 << 30}, {64_000, 256 << 30}, {96_000, 768 << 30}}[i%3]
		f.SetNode(schedule.Node{Name: fmt.Sprint("n", i), State: api.NodeUp, Capacity: capacity, Labels: map[string]string{api.LabelRack: fmt.Sprint("r", i/40)}})
		f.milliCPU += capacity[schedule.CPU]
	}
	tenancy := api.Tenancy{Tenants: map[string]api.TenantSpec{}}
	for i := range fleetTenants {
		share := api.Share{Weight: float64(1 + i%3), Reserve: api.Quota{CPU: new(float64(f.milliCPU) / 1000 / 2 / fleetTenants)}}
		tenancy.Tenants[fmt.Sprint("t", i)] = api.TenantSpec{Share: share}
	}
	f.SetTenancy(tenancy)
	return f
}

// request draws a job, or a service with a spread limit, of half a core to 16 with 2Gi to 8Gi for each.
func (f *fleet) request() *schedule.Request {
	f.workloads++
	f.now = f.now.Add(time.Microsecond)
	milliCPU := []int64{500, 1000, 1000, 2000, 2000, 4000, 8000, 16_000}[f.random.IntN(8)]
	r := &schedule.Request{
		Workload: fmt.Sprint("w", f.workloads), Tenant: fmt.Sprint("t", f.random.IntN(fleetTenants)), Partition: api.DefaultPartition,
		Needs: schedule.Resources{milliCPU, milliCPU << 30 / 1000 * []int64{2, 4, 4, 8}[f.random.IntN(4)]}, Priority: 1, Arrival: f.now,
	}
	switch f.random.IntN(4) {
	case 0:
		r.Spread = map[string]int{api.LabelNode: 1}
	case 1:
		r.Spread = map[string]int{api.LabelRack: 2}
	default:
		r.Pack, r.Ends, r.Preemptible = true, true, true
	}
	return r
}

func (f *fleet) tasks(r *schedule.Request, count int) (tasks []schedule.Task) {
	for index := range count {
		tasks = append(tasks, schedule.Task{ID: fmt.Sprint(r.Workload, "-", index), Request: r, Index: index, Since: f.now})
	}
	return tasks
}

// demand draws workloads of 1 to 40 tasks until they ask for a part of the cores.
func (f *fleet) demand(part float64) (tasks []schedule.Task) {
	for left := int64(part * float64(f.milliCPU)); left > 0; {
		r, count := f.request(), 1+f.random.IntN(40)
		tasks, left = append(tasks, f.tasks(r, count)...), left-int64(count)*r.Needs[schedule.CPU]
	}
	return tasks
}

// run puts tasks in waves, and after each passes until nothing moves. Victims stop at once, and do not return.
func (f *fleet) run(tasks []schedule.Task) {
	for wave := range slices.Chunk(tasks, 5000) {
		for _, task := range wave {
			f.Put(task)
		}
		f.rest()
	}
}

func (f *fleet) rest() {
	for f.Changed() {
		outcome := f.Pass(f.now, passSize)
		for _, task := range outcome.Started {
			f.started = append(f.started, task.ID)
		}
		for _, eviction := range outcome.Evicted {
			f.Remove(eviction.Task.ID)
			f.evicted++
		}
	}
}

// rate returns how many tasks start in a second.
func (f *fleet) rate(tasks []schedule.Task) float64 {
	runtime.GC()
	before, began := len(f.started), time.Now()
	f.run(tasks)
	return float64(len(f.started)-before) / time.Since(began).Seconds()
}

func (f *fleet) load() float64 {
	_, capacity, used := f.Totals(api.DefaultPartition)
	return 100 * float64(used[schedule.CPU]) / float64(capacity[schedule.CPU])
}

func reportRate(b *testing.B, measure func() float64) {
	var rates []float64
	for round := 0; b.Loop(); round++ {
		if round < fleetRounds {
			rates = append(rates, measure())
		}
	}
	slices.Sort(rates)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rates[len(rates)/2], "placements/s")
}

// BenchmarkPlacements fills an empty fleet with requests for nine tenths of its cores.
func BenchmarkPlacements(b *testing.B) {
	for _, nodes := range []int{5000, 50_000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			var load float64
			reportRate(b, func() float64 {
				f := newFleet(nodes)
				rate := f.rate(f.demand(0.9))
				load = f.load()
				return rate
			})
			b.ReportMetric(load, "cpu-%")
		})
	}
}

// BenchmarkEvictions has tenants take back their reservations from one that has filled every node.
func BenchmarkEvictions(b *testing.B) {
	reportRate(b, func() float64 {
		f := newFleet(5000)
		job := func(tenant string) *schedule.Request {
			r := f.request()
			r.Tenant, r.Needs, r.Spread, r.Pack, r.Ends, r.Preemptible = tenant, schedule.Resources{4000, 8 << 30}, nil, true, true, true
			return r
		}
		f.run(f.tasks(job("t0"), int(f.milliCPU/4000)))
		var tasks []schedule.Task
		for i := 1; i < fleetTenants; i++ {
			tasks = append(tasks, f.tasks(job(fmt.Sprint("t", i)), 50)...)
		}
		rate := f.rate(tasks)
		if f.evicted != len(tasks) {
			b.Fatalf("%d placements took %d evictions", len(tasks), f.evicted)
		}
		return rate
	})
}

// BenchmarkLongQueue times the passes after one task has ended in a full fleet, while 2,000 different requests wait
// that are too large for any room that they could get. They end a tenth of a second apart.
func BenchmarkLongQueue(b *testing.B) {
	f := newFleet(5000)
	f.run(f.demand(0.95))
	var queue []schedule.Task
	for i := range int64(2000) {
		r := f.request()
		r.Needs = schedule.Resources{90_000 + i, 700 << 30}
		queue = append(queue, f.tasks(r, 5)...)
	}
	var first, changed, unchanged series
	first.time(func() { f.run(queue) })
	for b.Loop() {
		for !f.Changed() {
			f.Remove(f.started[f.random.IntN(len(f.started))])
		}
		f.now = f.now.Add(100 * time.Millisecond)
		changed.time(f.rest)
		unchanged.time(func() { f.Pass(f.now, passSize) })
	}
	changed.report(b, "")
	b.ReportMetric(first[0].Seconds()*1000, "first-ms")
	b.ReportMetric(slices.Max(unchanged).Seconds()*1000, "unchanged-ms")
}
