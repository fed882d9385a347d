//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/simulate"
)

func TestSimulateNeedsNoCluster(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode()
	scenario := lab.Source("examples/scenario.yaml")
	lab.Contains(t, node.Must("simulate", "-f", scenario, "--until", "90m"), "NAME", "EVICTED", "after 1h30m", "37.50% of the GPUs")
	lab.Contains(t, node.Must("simulate", "-f", scenario, "-o", "json"),
		`"work"`, `"name"`, `"running"`, `"pending"`, `"evicted"`, `"reason"`, `"allocated"`, `"cpu"`, `"memory"`, `"gpu": 0.375`, `"placements_per_second"`)
	node.Run("simulate", "-f", scenario, "--fail", "rack=r3").Want(2, "--fail: no node has rack=r3")
	node.Run("simulate", "-f", lab.Write(t, "bad.yaml", "nodes: [{name: n, cpu: -1, memory: 1Gi}]")).Want(2, "bad.yaml:1:24:")

	nodes := lab.Write(t, "nodes.csv", "sn,cpu_milli,memory_mib,gpu,model\nn,8000,8192,2,T4\n")
	pods := lab.Write(t, "pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,1000,1024,1,400,\n")
	lab.Contains(t, node.Must("simulate", "--nodes", nodes, "--pods", pods, "--demand", "1.3", "--seed", "2"), "4 of 6 pods placed", "80.00% of the GPUs")
	node.Run("simulate", "--nodes", pods, "--pods", pods).Want(2, "pods.csv:1: the header lacks sn, gpu")
	node.Run("simulate", "--nodes", nodes, "--pods", pods, "--demand", "-1").Want(2, "--demand")
	node.Run("simulate", "--nodes", nodes).Want(2, "both --nodes and --pods")
}

func TestWhatIfARackFails(t *testing.T) {
	t.Parallel()
	admin := lab.StartCluster(t, 1, 1).Node("n1")
	admin.Must("node", "set", "n1", "--label", "rack=r1")
	admin.Must("node", "set", "n2", "--label", "rack=r2")
	admin.Apply(`
		name: shop
		services:
		  web: {<<: *idle, count: 2, spread: {rack: 1}, env: {PASSWORD: not-for-export}}
		  cache: {<<: *idle, near: web}
		  exporter: {<<: *idle, count: per-node}`)
	admin.Apply(`
		name: batch
		jobs:
		  sweep: {<<: *idle, count: 5, parallelism: 2, on: {rack: r2}, command: [sh, -c, "[ $HOSTLER_INDEX = 0 ] || exec sleep infinity"]}`, "--detach")
	type counts struct{ Running, Pending, Lost int }
	play := func(args ...string) (rows map[string]counts, nodes map[string][]string) {
		rows, nodes = map[string]counts{}, map[string][]string{}
		for _, row := range lab.JSON[simulate.Result](admin, append([]string{"simulate"}, args...)...).Work {
			rows[row.Name], nodes[row.Name] = counts{row.Running, row.Pending, row.Lost}, row.Nodes
		}
		return rows, nodes
	}
	for _, name := range []string{"batch/sweep-1", "batch/sweep-2"} {
		admin.Await(name, func(i api.Instance) bool { return i.State == api.StateRunning })
	}

	present := map[string]counts{"shop/web": {2, 0, 0}, "shop/cache": {1, 0, 0}, "shop/exporter": {2, 0, 0}, "batch/sweep": {2, 2, 0}}
	rows, nodes := play("--from-cluster")
	equal(t, "the present", rows, present)
	equal(t, "the cache's node", nodes["shop/cache"], []string{admin.Instances()["shop/cache-0"].Node})

	saved := call[json.RawMessage](apiOf(t, admin), http.StatusOK, "GET /v1/scenario", "")
	equal(t, "whether the scenario holds a variable", strings.Contains(string(saved), "not-for-export"), false)
	rows, _ = play("-f", lab.Write(t, "saved.json", string(saved)))
	equal(t, "the present, from a file", rows, present)

	rows, _ = play("--from-cluster", "--fail", "rack=r2")
	equal(t, "without r2", []counts{rows["shop/web"], rows["shop/exporter"], rows["batch/sweep"]}, []counts{{1, 1, 1}, {1, 0, 1}, {0, 4, 2}})

	rows, _ = play("--from-cluster", "-f", lab.Write(t, "more.yaml", "nodes: [{name: new, count: 4, cpu: 8, memory: 8Gi, labels: {rack: r3}, arch: "+runtime.GOARCH+"}]\nfail: [n2]"))
	equal(t, "with four more", []counts{rows["shop/web"], rows["shop/exporter"]}, []counts{{2, 0, 1}, {5, 0, 1}})
}

func TestWhatIfKnowsDevicesRunsAndTenants(t *testing.T) {
	t.Parallel()
	node, _ := startWithDevices(t)
	node.Must("tenant", "create", "eng", "--limit", "gpu=0")
	node.Apply(`
		name: ml
		services:
		  serve: {<<: *idle, gpu: 0.5, gpu_model: large}`)
	node.Begin("run", "busybox", "--", "sleep", "infinity")
	lab.Eventually(t, func() error {
		rows := lab.JSON[simulate.Result](node, "simulate", "--from-cluster").Work
		return lab.Unless(len(rows) == 2 && rows[1].Running == 1, "the run is not in %+v", rows)
	})
	saved := lab.Write(t, "saved.json", string(call[json.RawMessage](apiOf(t, node), http.StatusOK, "GET /v1/scenario", "")))
	running := func(over string) (count int) {
		over = lab.Write(t, "over.yaml", over+"\nwork: [{name: new, tenant: eng, count: 4, cpu: 0.001, gpu: 0.25, gpu_model: large}]")
		rows := lab.JSON[simulate.Result](node, "simulate", "--from-cluster", "-f", over).Work
		equal(t, "the same from a file", lab.JSON[simulate.Result](node, "simulate", "-f", saved, "-f", over).Work, rows)
		return rows[2].Running
	}
	equal(t, "what runs under the cluster's limit", running(""), 0)
	equal(t, "what runs beside serve, with no limit", running("tenants: [eng]"), 2)
}
