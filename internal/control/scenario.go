package control

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// Scenario returns the present state for a simulation to start from. What is stopping counts as gone.
func Scenario(v *store.View) api.Scenario {
	scenario := api.Scenario{Tenancy: state.TenancyOf(v)}
	for _, member := range state.Members(v) {
		node := NodeOf(member)
		capacity, arch := node.Capacity.API(), node.Labels[api.LabelArchitecture]
		delete(node.Labels, api.LabelArchitecture)
		scenario.Nodes = append(scenario.Nodes, api.ScenarioNode{
			Name: node.Name, CPU: capacity.CPU, Memory: capacity.Memory, Disk: capacity.Disk, Devices: node.Devices,
			Labels: node.Labels, Partition: node.Partition, Arch: arch, State: node.State,
		})
		if !node.RebootAt.IsZero() {
			scenario.Nodes[len(scenario.Nodes)-1].RebootAt = api.Duration(max(time.Until(node.RebootAt), time.Second))
		}
	}
	slices.SortFunc(scenario.Nodes, func(a, b api.ScenarioNode) int { return strings.Compare(a.Name, b.Name) })

	type arrival struct {
		at   time.Time
		work []api.ScenarioWork
	}
	arrivals := map[string]arrival{}
	for _, service := range state.Services.All(v) {
		if service.Stock != nil && !service.Deleting {
			arrivals[service.Key()] = arrival{service.Arrival, workOfPool(v, service)}
		} else if !service.Deleting {
			arrivals[service.Key()] = arrival{service.Arrival, workOfService(v, service)}
		}
	}
	for _, instance := range state.Instances.All(v) {
		if key := instance.WorkloadKey(); state.Services.Get(v, key) == nil && !instance.Stop && instance.Ended.IsZero() {
			arrivals[key] = arrival{instance.Created, []api.ScenarioWork{workOfRun(v, instance)}}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(arrivals), func(a, b string) int { return cmp.Or(arrivals[a].at.Compare(arrivals[b].at), strings.Compare(a, b)) }) {
		scenario.Work = append(scenario.Work, arrivals[key].work...)
	}
	return scenario
}

// workOfService has an entry for each older template that still runs, and last the one for the present template.
func workOfService(v *store.View, service *state.Service) (work []api.ScenarioWork) {
	d, left := demandOf(service), service.Count
	if service.Batch != nil {
		status := JobStatus(v, service)
		left = status.Pending + status.Running
	}
	placed := map[string][]api.Placed{service.Template: nil}
	for _, instance := range state.ByName(state.InstancesByWorkload.Find(v, service.Key())) {
		if at := placeOf(v, instance); at != nil {
			placed[instance.Template], left = append(placed[instance.Template], at...), left-1
		}
	}
	for _, template := range slices.Sorted(maps.Keys(placed)) {
		if template != service.Template {
			work = append(work, d.work(service.Workload, state.Templates.Get(v, template), placed[template], 0))
		}
	}
	present := d.work(service.Workload, state.Templates.Get(v, service.Template), placed[service.Template], max(left, 0))
	if service.PerNode {
		present.Count = new(api.PerNode)
	}
	return append(work, present)
}

// workOfPool has an entry for the idle instances, and one for each that is leased.
func workOfPool(v *store.View, pool *state.Service) (work []api.ScenarioWork) {
	d := demandOf(pool)
	var idle []api.Placed
	for _, instance := range state.ByName(state.InstancesByWorkload.Find(v, pool.Key())) {
		at := placeOf(v, instance)
		if lease := state.Leases.Get(v, instance.Lease); lease != nil && at != nil {
			leased := d.work(instance.Workload, state.Templates.Get(v, instance.Template), at, 0)
			leased.Name, leased.Tenant, leased.Priority, leased.Service, leased.Near = instance.Name(), lease.Tenant, &lease.Priority, false, nil
			work = append(work, leased)
		} else if instance.Template == pool.Template {
			idle = append(idle, at...)
		}
	}
	warm := d.work(pool.Workload, state.Templates.Get(v, pool.Template), idle, max(stockOf(v, pool).target()-len(idle), 0))
	warm.Service, warm.Warm = false, true
	return append(work, warm)
}

func workOfRun(v *store.View, instance *state.Instance) api.ScenarioWork {
	var d demand
	d.Placement = *cmp.Or(instance.Placement, &api.Placement{})
	placed := placeOf(v, instance)
	work := d.work(instance.Workload, state.Templates.Get(v, instance.Template), placed, 1-len(placed))
	work.Service = !instance.Attached
	return work
}

// placeOf returns an instance's place, or none if it has none that it will keep.
func placeOf(v *store.View, instance *state.Instance) []api.Placed {
	node := state.Nodes.Get(v, instance.Node)
	if !instance.HoldsRoom() || instance.Stop || instance.Leaving || node == nil || node.Removed || node.State == api.NodeDown {
		return nil
	}
	return []api.Placed{{Node: instance.Node, Devices: instance.Devices, Age: api.Duration(max(time.Since(instance.Placed), 0).Truncate(time.Millisecond))}}
}

func (d demand) work(workload link.Workload, template *state.Template, placed []api.Placed, pending int) api.ScenarioWork {
	request := d.request(workload, template)
	work := api.ScenarioWork{
		Name: workload.Name(), Tenant: workload.Tenant, Template: template.Spec.Needs(), Placement: d.Placement, Service: d.Batch == nil,
		Count: new(api.Count(len(placed) + pending)), Placed: placed, HostPorts: request.Ports, Architectures: request.Architectures,
	}
	inFull := func(neighbours []api.Neighbour) []api.Neighbour {
		neighbours = slices.Clone(neighbours)
		for i, neighbour := range neighbours {
			blueprint, name := neighbour.Split(workload.Blueprint)
			neighbours[i].Workload = blueprint + "/" + name
		}
		return neighbours
	}
	work.Preemptible, work.Near, work.Apart = &request.Preemptible, inFull(d.Near), inFull(d.Apart)
	if d.Batch != nil {
		work.Gang, work.Parallelism = d.Batch.Gang, d.Batch.Parallelism
	}
	return work
}
