package control

import (
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// placePending gives nodes to the instances that have none, oldest first.
func (c *Controller) placePending(tx *store.Tx, _ string) error {
	waiting := state.ByName(state.InstancesToPlace.Find(tx.View, state.Yes))
	// After an election the nodes come back one by one, and the first must not get everything.
	if len(waiting) == 0 || slices.ContainsFunc(state.NodesUnlinked.Find(tx.View, state.Yes), func(node *state.Node) bool { return node.State == api.NodeUp }) {
		return nil
	}
	slices.SortStableFunc(waiting, func(a, b *state.Instance) int { return a.Created.Compare(b.Created) })
	cluster := snapshot(tx.View)
	for _, instance := range waiting {
		if tx.Full() {
			break
		}
		if misfit := c.place(tx, cluster, *instance); misfit != "" {
			if instance.Status.Reason == "" && instance.Index < maxPendingEvents {
				c.instanceEvent(tx, instance, api.SeverityWarning, "instance.pending", misfit)
			}
			stuck := *instance
			stuck.Status.Reason = misfit
			state.Instances.Put(tx, stuck)
		}
	}
	return nil
}

// maxPendingEvents keeps a huge service that does not fit from flushing the event history.
const maxPendingEvents = 100

// place chooses and reserves an instance's node and address in one step, or says why it cannot.
func (c *Controller) place(tx *store.Tx, cluster *schedule.Cluster, instance state.Instance) (misfit string) {
	request := requestOf(tx.View, &instance)
	choosy := request
	if service := state.Services.Get(tx.View, instance.WorkloadKey()); service != nil {
		choosy.Avoid = service.Avoid
	}
	if instance.Node = cluster.Choose(choosy); instance.Node == "" {
		instance.Node = cluster.Choose(request)
	}
	if instance.Node == "" {
		return cluster.Explain(request)
	}
	var err error
	if instance.Interfaces, err = interfacesFor(tx, instance.Tenant, state.Templates.Get(tx.View, instance.Template).Spec, instancePool, nil); err != nil {
		return err.Error()
	}
	cluster.Reserve(instance.Node, request)
	instance.Status.State, instance.Status.Reason = api.StateStarting, ""
	state.Instances.Put(tx, instance)
	c.instanceEvent(tx, &instance, api.SeverityInfo, "instance.placed", "placed on "+instance.Node+" at "+link.FirstAddress(instance.Interfaces))
	return ""
}

// snapshot returns the scheduler's picture of the cluster.
func snapshot(v *store.View) *schedule.Cluster {
	var nodes []schedule.Node
	for _, node := range state.Members(v) {
		capacity := schedule.Resources{MilliCPU: node.Machine.MilliCPU, Memory: api.Size(node.Machine.Memory)}
		nodes = append(nodes, schedule.Node{Name: node.Name, State: node.Condition(), Capacity: capacity})
	}
	cluster := schedule.NewCluster(nodes)
	for _, node := range nodes {
		for _, instance := range state.InstancesByNode.Find(v, node.Name) {
			cluster.Reserve(node.Name, requestOf(v, instance))
		}
	}
	return cluster
}

// Reserved returns what is set aside for the instances on a node.
func Reserved(v *store.View, node string) (total schedule.Resources) {
	for _, instance := range state.InstancesByNode.Find(v, node) {
		needs := requestOf(v, instance).Needs
		total.MilliCPU += needs.MilliCPU
		total.Memory += needs.Memory
	}
	return total
}

func requestOf(v *store.View, instance *state.Instance) schedule.Request {
	return requestFor(instance.WorkloadKey(), state.Templates.Get(v, instance.Template).Spec)
}

func requestFor(workloadKey string, spec api.Template) schedule.Request {
	return schedule.Request{Workload: workloadKey, Needs: schedule.Resources{MilliCPU: api.MilliCPU(spec.CPU), Memory: spec.ReservedMemory()}}
}

// misfit says why no node can take a request, or "" if one can.
func misfit(cluster *schedule.Cluster, request schedule.Request) string {
	if cluster.Choose(request) != "" {
		return ""
	}
	return cluster.Explain(request)
}

// replacementMisfit keeps a serving instance from being stopped for a replacement that would have no room.
func replacementMisfit(v *store.View, old *state.Instance, service *state.Service) string {
	if old.Template == service.Template && !mustMove(v, old) {
		return ""
	}
	cluster := snapshot(v)
	cluster.Release(old.Node, requestOf(v, old))
	if why := misfit(cluster, requestFor(service.Key(), state.Templates.Get(v, service.Template).Spec)); why != "" {
		return old.Name() + " stays as it is, because its replacement has no room: " + why
	}
	return ""
}
