//go:build linux

package bench

import (
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// BenchmarkConfinedStart times one new container, from the server's getting the request to its running: with
// and without a user namespace, and in turns, so that both meet the same load.
func BenchmarkConfinedStart(b *testing.B) {
	node, path := lab.StartNode(b), lab.Blueprint(b, oneContainer)
	node.Must("tenant", "create", "team")
	team := node.As(api.RoleDeployer, "team")
	start := func(as *lab.Node, times *series) {
		as.Must("apply", "-f", path)
		operations := lab.JSON[[]api.Operation](as, "operation", "ls")
		*times = append(*times, as.Instances()["bench/web-0"].Started.Sub(operations[len(operations)-1].Started))
		as.Must("destroy", "bench")
	}
	var plain, confined series
	for b.Loop() {
		start(node, &plain)
		start(team, &confined)
	}
	plain.report(b, "plain-")
	confined.report(b, "confined-")
}
