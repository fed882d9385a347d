package schedule_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

type placement struct {
	node string
	schedule.Request
}

// naiveRanking works out from scratch which nodes fit, and returns their names, best first.
func naiveRanking(nodes []schedule.Node, placed []placement, request schedule.Request) (names []string) {
	rank := map[string]string{}
	for _, n := range nodes {
		cpu, memory, replicas := n.Capacity.MilliCPU, n.Capacity.Memory, map[string]int{}
		for _, p := range placed {
			if p.node == n.Name {
				cpu, memory = cpu-p.Needs.MilliCPU, memory-p.Needs.Memory
				replicas[p.Workload]++
			}
		}
		if n.State == api.NodeUp && cpu >= request.Needs.MilliCPU && memory >= request.Needs.Memory {
			names, rank[n.Name] = append(names, n.Name), fmt.Sprintf("%04d %04d %s", replicas[request.Workload], 1000-memory, n.Name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return strings.Compare(rank[a], rank[b]) })
	return names
}

func TestAgreesWithNaiveTwin(t *testing.T) {
	resources := func(t *rapid.T, least, most int64) schedule.Resources {
		amount := rapid.Int64Range(least, most)
		return schedule.Resources{MilliCPU: amount.Draw(t, "cpu"), Memory: api.Size(amount.Draw(t, "memory"))}
	}
	request := rapid.Custom(func(t *rapid.T) schedule.Request {
		return schedule.Request{Workload: rapid.SampledFrom([]string{"web", "db"}).Draw(t, "workload"), Needs: resources(t, 0, 4)}
	})
	name := rapid.StringMatching("n[0-7]")
	state := rapid.SampledFrom([]api.NodeState{api.NodeUp, api.NodeUp, api.NodeSuspect, api.NodeDown})
	rapid.Check(t, func(t *rapid.T) {
		var nodes []schedule.Node
		for _, name := range rapid.SliceOfNDistinct(name, 0, 6, rapid.ID).Draw(t, "names") {
			nodes = append(nodes, schedule.Node{Name: name, State: state.Draw(t, "state"), Capacity: resources(t, 3, 12)})
		}
		cluster := schedule.NewCluster(nodes)
		var placed []placement
		reserve := func(node string, r schedule.Request) {
			cluster.Reserve(node, r)
			placed = append(placed, placement{node, r})
		}
		t.Repeat(map[string]func(*rapid.T){
			"choose": func(t *rapid.T) {
				r := request.Draw(t, "request")
				ranking := naiveRanking(nodes, placed, r)
				if got, want := cluster.Explain(r), fmt.Sprintf("%d of %d ", len(ranking), len(nodes)); !strings.HasPrefix(got, want) {
					t.Fatalf("got %q, want %q…", got, want)
				}
				if got, want := cluster.Choose(r), append(ranking, "")[0]; got != want {
					t.Fatalf("chose %q, want %q", got, want)
				}
				reserve(cluster.Choose(r), r)
			},
			"reserve, fit or not": func(t *rapid.T) { reserve(name.Draw(t, "node"), request.Draw(t, "request")) },
			"release": func(t *rapid.T) {
				if len(placed) > 0 {
					at := rapid.IntRange(0, len(placed)-1).Draw(t, "at")
					cluster.Release(placed[at].node, placed[at].Request)
					placed = slices.Delete(placed, at, at+1)
				}
			},
		})
	})
}
