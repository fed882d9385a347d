package schedule_test

import (
	"fmt"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

func TestExplain(t *testing.T) {
	node := func(state api.NodeState, milliCPU int64, memory api.Size) schedule.Node {
		return schedule.Node{State: state, Capacity: schedule.Resources{MilliCPU: milliCPU, Memory: memory}}
	}
	const up = api.NodeUp
	for want, nodes := range map[string][]schedule.Node{
		"0 of 0 nodes fit":              nil,
		"1 of 1 node fits":              {node(up, 1500, 2*api.GiB)},
		"0 of 1 node fits. 1 is not up": {node(api.NodeDown, 0, 0)},
		"0 of 1 node fits. 1 lacks memory (needs 2Gi, most free is a little less on n0)": {node(up, 1500, 2*api.GiB-1)},
		"0 of 2 nodes fit. 2 lack CPU (needs 1.5, most free is 1.499 on n1)":             {node(up, 1, api.TiB), node(up, 1499, api.TiB)},
		"1 of 6 nodes fit. 2 are not up, 2 lack memory (needs 2Gi, most free is 1.5Gi on n3), 1 lacks CPU (needs 1.5, most free is 1 on n4)": {
			node(api.NodeSuspect, 8000, api.TiB), node(api.NodeDown, 0, 0), node(up, 0, api.GiB),
			node(up, 8000, 1536*api.MiB), node(up, 1000, api.TiB), node(up, 8000, api.TiB),
		},
	} {
		for i := range nodes {
			nodes[i].Name = fmt.Sprint("n", i)
		}
		if got := schedule.NewCluster(nodes).Explain(schedule.Request{Needs: schedule.Resources{MilliCPU: 1500, Memory: 2 * api.GiB}}); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestExplainNamesNodesThatTakeNoWork(t *testing.T) {
	cluster := schedule.NewCluster([]schedule.Node{
		{Name: "n0", State: api.NodeDraining}, {Name: "n1", State: api.NodeDraining}, {Name: "n2", State: api.NodeFrozen}, {Name: "n3", State: api.NodeUp},
	})
	request := schedule.Request{Avoid: []string{"n3"}}
	if got := cluster.Choose(request) + cluster.Explain(request); got != "0 of 4 nodes fit. 2 are draining, 1 is frozen, 1 could not start it" {
		t.Error(got)
	}
}

func TestExplainShowsNothingNegativeOnAnOverfullNode(t *testing.T) {
	cluster := schedule.NewCluster([]schedule.Node{{Name: "n0", State: api.NodeUp}})
	request := schedule.Request{Needs: schedule.Resources{Memory: api.GiB}}
	cluster.Reserve("n0", request)
	if got := cluster.Explain(request); got != "0 of 1 node fits. 1 lacks memory (needs 1Gi, most free is 0B on n0)" {
		t.Error(got)
	}
}
