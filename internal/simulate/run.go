package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// mostPasses is how often one moment may bring more evictions before the scheduler is taken to be going in circles.
const mostPasses = 10_000

// A run stands in for the control loops and the nodes around a scheduler.
type run struct {
	cluster *schedule.Cluster
	now     time.Time
	agenda  agenda
	nodes   []api.ScenarioNode
	named   map[string]*api.ScenarioNode
	// instances holds those that run or wait, by ID, and on those that run, by node.
	instances map[string]*instance
	on        map[string]map[*instance]bool
	serials   int
	// again is when the scheduler has asked for another pass, and placements how many instances it has started.
	again      time.Time
	placements int
}

// Run plays a valid scenario until nothing more happens, or until its end.
func Run(scenario api.Scenario) (Result, error) {
	r := &run{
		cluster: schedule.New(), now: epoch, nodes: scenario.EachNode(),
		named: map[string]*api.ScenarioNode{}, instances: map[string]*instance{}, on: map[string]map[*instance]bool{},
	}
	r.cluster.SetTenancy(api.Tenancy{}.Merged(scenario.Tenancy))
	for i, node := range r.nodes {
		r.cluster.SetNode(nodeOf(node))
		if r.named[node.Name], r.on[node.Name] = &r.nodes[i], map[*instance]bool{}; node.RebootAt > 0 {
			r.agenda.add(epoch.Add(node.RebootAt.Std()), forNodes, func() { r.reboot(&r.nodes[i]) })
		}
	}
	for _, outage := range scenario.Fail {
		r.agenda.add(epoch.Add(outage.At.Std()), forNodes, func() { r.fail(outage) })
	}
	workloads, began := r.expect(scenario.Work), time.Now()
	for {
		at, more := r.agenda.next()
		if !r.again.IsZero() && (!more || r.again.Before(at)) {
			at, more = r.again, true
		}
		if !more {
			break
		}
		if scenario.Until != nil && at.After(epoch.Add(scenario.Until.Std())) {
			r.now = epoch.Add(scenario.Until.Std())
			break
		}
		r.now = at
		if err := r.settle(r.agenda.play(at)); err != nil {
			return Result{}, err
		}
	}
	result := Result{Elapsed: api.Duration(r.now.Sub(epoch)), Placements: r.placements, Work: []Row{}}
	result.total(r.cluster, scenario.PartitionNames(), time.Since(began))
	for _, w := range workloads {
		result.Work = append(result.Work, r.rowOf(w))
	}
	return result, nil
}

// settle has the scheduler decide all that it can at this moment. Changed says that something has just happened.
func (r *run) settle(changed bool) error {
	for range mostPasses {
		outcome := r.cluster.Pass(r.now, math.MaxInt)
		for _, task := range outcome.Started {
			r.placements++
			r.started(r.instances[task.ID], task)
		}
		for _, eviction := range outcome.Evicted {
			victim := r.instances[eviction.Task.ID]
			victim.entry.workload.Evicted++
			r.requeue(victim, "evicted "+eviction.Reason(api.SeesAll))
		}
		// A search that was put off and has failed again could ask for its next try for ever.
		if changed = changed || len(outcome.Started)+len(outcome.Evicted) > 0; !r.cluster.Changed() {
			if r.again = outcome.Again; !changed {
				r.again = time.Time{}
			}
			return nil
		}
	}
	return fmt.Errorf("the scheduler is still evicting after %d passes %s; this is a fault of Hostler, so please report it with the scenario", mostPasses, schedule.SpellTime(r.now))
}

func (r *run) fail(outage api.Outage) {
	for i := range r.nodes {
		if node := &r.nodes[i]; outage.Hits(*node) {
			node.State = api.NodeDown
			r.cluster.SetNode(nodeOf(*node))
			r.vacate(node.Name, "the failure of "+node.Name)
		}
	}
	unwanted := map[*instance]bool{} // per-node work has no instance for a node that is down
	for _, i := range r.instances {
		if pinned := r.named[i.Request.Node]; pinned != nil && pinned.State == api.NodeDown {
			unwanted[i] = true
		}
	}
	for _, i := range inOrder(unwanted) {
		r.remove(i)
	}
}

// reboot takes no time.
func (r *run) reboot(node *api.ScenarioNode) {
	node.RebootAt = 0
	r.cluster.SetNode(nodeOf(*node))
	r.vacate(node.Name, "the reboot of "+node.Name)
}

// vacate queues a node's instances again, with the rest of their gangs.
func (r *run) vacate(node, cause string) {
	for _, lost := range inOrder(r.on[node]) {
		unit := []*instance{lost}
		if lost.Node != "" && lost.entry.Gang {
			unit = inOrder(lost.entry.instances)
		}
		for _, member := range unit {
			if member.Node != "" {
				member.entry.workload.Lost++
				r.requeue(member, "stopped by "+cause)
			}
		}
	}
}

func inOrder(instances map[*instance]bool) []*instance {
	return slices.SortedFunc(maps.Keys(instances), func(a, b *instance) int { return cmp.Compare(a.serial, b.serial) })
}
