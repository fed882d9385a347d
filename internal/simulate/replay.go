package simulate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// Arrivals returns positions in Pods: all of them shuffled and then random repeats, up to the last
// that keeps their GPUs within demand times those of the nodes. With a demand of 0 it is each pod once.
func (t Trace) Arrivals(demand float64, seed uint64) ([]int, error) {
	random := rand.New(rand.NewPCG(seed, 0))
	order := random.Perm(len(t.Pods))
	if demand == 0 {
		return order, nil
	}
	gpus := 0
	for _, node := range t.Nodes {
		gpus += len(node.Devices)
	}
	if gpus == 0 || !slices.ContainsFunc(t.Pods, func(pod Pod) bool { return pod.Needs[schedule.GPU] > 0 }) {
		return nil, fmt.Errorf("a demand is a part of the GPUs, and the nodes have none or no pod asks for any; leave --demand out")
	}
	left := api.MilliCPU(demand * float64(gpus))
	for at := range api.MaxScenarioInstances {
		if at == len(order) {
			order = append(order, random.IntN(len(t.Pods)))
		}
		if left -= t.Pods[order[at]].Needs[schedule.GPU]; left < 0 {
			return order[:at], nil
		}
	}
	return nil, fmt.Errorf("a demand of %v takes more than %d pods; use a lower one", demand, api.MaxScenarioInstances)
}

// Replay places pods one at a time, and drops each that does not fit. The scheduler hears of none before its turn.
func (t Trace) Replay(arrivals []int) Result {
	cluster := schedule.New()
	for _, node := range t.Nodes {
		cluster.SetNode(node)
	}
	result := Result{Work: make([]Row, len(t.Pods))}
	for i, pod := range t.Pods {
		result.Work[i] = Row{Name: pod.Name, Tenant: api.DefaultTenant, Nodes: []string{}}
	}
	requests, began := map[Pod]*schedule.Request{}, time.Now()
	for turn, at := range arrivals {
		id, row, shape := strconv.Itoa(turn), &result.Work[at], t.Pods[at]
		if shape.Name = ""; requests[shape] == nil {
			requests[shape] = shape.request(id)
		}
		cluster.Put(schedule.Task{ID: id, Name: row.Name, Request: requests[shape], Since: epoch})
		if started := cluster.Pass(epoch, 1).Started; len(started) > 0 {
			result.Placements++
			row.Running, row.Nodes = row.Running+1, append(row.Nodes, started[0].Node)
		} else {
			cluster.Remove(id)
			row.Pending, row.Reason = row.Pending+1, "dropped, because no node had room when it arrived"
		}
	}
	result.total(cluster, []string{api.DefaultPartition}, time.Since(began))
	for i := range result.Work {
		slices.Sort(result.Work[i].Nodes)
		result.Work[i].Nodes = slices.Compact(result.Work[i].Nodes)
	}
	return result
}

// request has one tenant and one priority for all pods, so that none has a right to evict another.
func (p Pod) request(workload string) *schedule.Request {
	request := &schedule.Request{Workload: workload, Tenant: api.DefaultTenant, Partition: api.DefaultPartition, Needs: p.Needs, Priority: api.DefaultPriority, Pack: true}
	if milli := p.Needs[schedule.GPU]; milli > 0 {
		request.Devices = []schedule.DeviceNeed{{Kind: api.KindGPU, Milli: milli, Models: strings.FieldsFunc(p.Models, func(r rune) bool { return r == '|' })}}
	}
	return request
}
