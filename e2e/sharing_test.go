//go:build linux

package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// startWithCores returns a node that can be promised so many cores, whatever the machine has.
func startWithCores(t *testing.T, cores float64) *lab.Node {
	t.Helper()
	node := lab.NewHost(t).NewNode().Up("--name", "n1", "--keep-cpu", fmt.Sprint(runtime.NumCPU()-1)).ImportBusybox()
	node.Must("node", "set", "n1", "--overcommit", fmt.Sprint("cpu=", cores))
	return node
}

// awaitRunning waits until each tenant has so many live containers, and nothing is on its way.
func awaitRunning(t *testing.T, node *lab.Node, want map[string]int) {
	t.Helper()
	lab.Eventually(t, func() error {
		for tenant, count := range want {
			for _, instance := range lab.JSON[[]api.Instance](node, "ps", "--tenant", tenant) {
				if instance.State == api.StateRunning && alive(instance.PID) {
					count--
				} else if instance.State != api.StatePending {
					return fmt.Errorf("%s is %s", instance.Name, instance.State)
				}
			}
			if count != 0 {
				return fmt.Errorf("%s has %d running, not %d", tenant, want[tenant]-count, want[tenant])
			}
		}
		return nil
	})
}

func TestTenantsShareANodeFairly(t *testing.T) {
	t.Parallel()
	node := startWithCores(t, 12)
	node.Must("tenant", "create", "a", "--reserve", "cpu=2")
	node.Must("apply", "-f", lab.Write(t, "tenants.yaml", "tenants: {b: {reserve: {cpu: 4}}}"))
	const job = "name: batch\njobs: {j: {<<: *idle, cpu: 1, count: 12, stop_signal: SIGTERM, command: [sh, -c, 'trap exit TERM; sleep infinity & wait'], priority: %d}}"
	node.Apply(fmt.Sprintf(job, 100), "--tenant", "a", "--detach")
	awaitRunning(t, node, map[string]int{"a": 12})

	plan := lab.JSON[api.Plan](node, "plan", "--tenant", "b", "-f", lab.Blueprint(t, fmt.Sprintf(job, 1)))
	equal(t, "the evictions in the plan", len(plan.Evictions), 7)
	node.Apply(fmt.Sprintf(job, 1), "--tenant", "b", "--detach")
	awaitRunning(t, node, map[string]int{"a": 5, "b": 7})
	equal(t, "failures of the evicted job", lab.JSON[api.JobStatus](node, "inspect", "a:batch/j").Failed, 0)
	why := node.Must("why", "a:"+plan.Evictions[0].Instance)
	for _, text := range []string{"is pending: 0 of 1 node fits. 1 lacks CPU", "was evicted from n1 for work of another tenant", "in the queue", "the nearest miss is n1", "what would let it run"} {
		lab.Contains(t, why, text)
	}
	lab.Contains(t, strings.Join(strings.Fields(node.Must("tenant", "ls")), " "), "b default 58% 58% 7 5 cpu=7,memory=112Mi cpu=4 none 1 100")

	node.Must("tenant", "set", "b", "--weight", "2")
	awaitRunning(t, node, map[string]int{"a": 4, "b": 8})
	node.Must("destroy", "b:batch")
	awaitRunning(t, node, map[string]int{"a": 12})
}

func TestSharesThatMakeNoSenseAreRefused(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Must("tenant", "create", "eng", "--reserve", "cpu=1,memory=1Gi")
	node.Must("tenant", "create", "eng/ci", "--reserve", "cpu=0.6")
	before := node.Must("tenant", "ls")
	for cause, args := range map[string]string{
		"more than its own 1":     "tenant create eng/web --reserve cpu=0.6",
		"more than its own 0.5":   "tenant set eng --reserve cpu=0.5",
		"above the limit":         "tenant set eng/ci --limit cpu=0.5",
		"-1 is out of range":      "tenant set eng --limit cpu=-1",
		"too large":               "tenant set eng --limit memory=9999Ti",
		`unknown resource "cpus"`: "tenant set eng --limit cpus=1",
		"above zero":              "tenant set eng --weight 0",
		`no tenant "ops"`:         "tenant set ops --weight 2",
		`no partition "gpu"`:      "tenant set eng --partition gpu --weight 2",
		`no partition "big"`:      "run --partition big busybox true",
	} {
		node.Run(strings.Fields(args)...).Want(2, cause)
	}
	node.Run("apply", "-f", lab.Write(t, "tenants.yaml", "tenants: {ops: {}, eng/web: {reserve: {memory: 2Gi}}}")).Want(2, "more than its own 1Gi")
	node.Run("tenant", "rm", "eng").Want(1, "tenants below it")
	node.TryApply("name: b\njobs: {j: {<<: *idle, partition: gpu}}").Want(2, `jobs.j.partition: there is no partition "gpu"`)
	equal(t, "the tenants", node.Must("tenant", "ls"), before)
	node.TryApply("name: b\njobs: {j: {<<: *idle, memory: 1000Ti}}").Want(1, "could not run even on an empty cluster", "lacks memory")
	node.Run("run", "--gpu", "1", "busybox", "true").Want(1, "no GPU")
}

func TestAJobRunsToItsEnd(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	const blueprint = `
		name: shop
		jobs:
			migrate: {<<: *idle, count: 4, parallelism: 2, retries: 1, keep: 2, command: [sh, -c, 'echo "index $HOSTLER_INDEX"; test $HOSTLER_INDEX != %d || exit 42']}
		services:
			web: {<<: *idle, after: migrate}`
	node.TryApply(fmt.Sprintf(blueprint, 3)).Want(1, "shop/migrate-3 failed: exited with code 42, on the last of 2 tries", "index 3")
	lab.Eventually(t, func() error {
		listed := node.Must("ps", "shop/migrate")
		return lab.Unless(strings.Count(listed, "succeeded") == 2 && strings.Count(listed, "failed") == 2 && strings.Count(listed, "\n") == 5, "not pruned yet:\n%s", listed)
	})
	equal(t, "the failures", lab.JSON[api.JobStatus](node, "inspect", "shop/migrate").Failures, []api.Failure{{Index: 3, Code: 42, Reason: "exited with code 42"}})
	lab.Contains(t, node.Must("why", "shop"), "waiting for migrate to succeed")

	node.Apply(fmt.Sprintf(blueprint, 9)).Want(0, "4/4 succeeded")
	before := node.Await("shop/web-0", lab.IsReady)
	node.PowerCycle()
	node.Up().Await("shop/web-0", func(i api.Instance) bool { return i.Ready && i.PID != before.PID })
	node.Apply(fmt.Sprintf(blueprint, 9)).Want(0, "no changes")
	for name, instance := range node.Instances() {
		if instance.Workload == "migrate" {
			equal(t, "the log of "+name+", which ran once", node.Must("logs", name), fmt.Sprintln("index", instance.Index))
		}
	}
}

func TestARunQueues(t *testing.T) {
	t.Parallel()
	node := startWithCores(t, 1)
	node.Apply("name: hog\nservices: {s: {<<: *idle, cpu: 1}}")
	gone, patient := node.Begin("run", "--cpu", "1", "busybox", "echo", "never"), node.Begin("run", "--cpu", "1", "busybox", "echo", "at last")
	gone.Stderr.Await(t, "queued: 0 of 1 node fits")
	patient.Stderr.Await(t, "queued: ")
	gone.Signal(syscall.SIGKILL)
	lab.Eventually(t, func() error {
		return lab.Unless(len(node.Instances()) == 2, "the run of a dead client is still queued")
	})
	node.Must("destroy", "hog")
	equal(t, "the output", patient.Wait().Want(0).Stdout, "at last\n")

	victim := node.Begin("run", "--cpu", "1", "busybox", "--", "sh", "-c", "trap 'exit 9' TERM; echo up; sleep infinity & wait")
	victim.Stdout.Await(t, "up")
	node.Must("run", "--cpu", "1", "--priority", "5", "busybox", "true")
	lab.Contains(t, victim.Wait().Stderr, "whose priority of 5 is above 1")
}

func TestPlacementFollowsLabelsAndPartitions(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 3)
	admin := c.Node("n1")
	admin.Must("partition", "create", "batch")
	admin.Must("node", "set", "n1", "--label", "rack=r1")
	admin.Must("node", "set", "n2", "--label", "rack=r1")
	admin.Must("node", "set", "n3", "--label", "rack=r2", "--dedicated", "db")
	admin.Must("node", "set", "n4", "--partition", "batch")
	admin.Apply(`
		name: b
		services:
			db: {<<: *idle, on: {dedicated: db}}
			cache: {<<: *idle, near: db, on: {dedicated: "*"}}
			web: {<<: *idle, spread: {rack: 1}, on: {node: [n2, n3]}, apart: db}
			each: {<<: *idle, count: per-node}
			crunch: {<<: *idle, partition: batch}`)
	nodes := map[string]string{}
	for name, instance := range admin.Instances() {
		nodes[name] = instance.Node
	}
	equal(t, "the nodes", nodes, map[string]string{"b/db-0": "n3", "b/cache-0": "n3", "b/web-0": "n2", "b/each-0": "n1", "b/each-1": "n2", "b/crunch-0": "n4"})

	admin.Run("scale", "b/web", "2").Want(1, "0 of 3 nodes fit")
	ruledOut := map[string]int{}
	for _, out := range lab.JSON[api.Explanation](admin, "why", "b/web-1").Waiting.RuledOut {
		ruledOut[out.Constraint] = out.Nodes
	}
	equal(t, "what rules the nodes out", ruledOut, map[string]int{"on": 1, "spread": 1, "apart": 1})
	admin.Run("partition", "rm", "batch").Want(1, "still has the node n4")
	admin.Must("node", "set", "n4", "--partition", "default")
	equal(t, "the node of the next instance", admin.Await("b/each-2", lab.IsReady).Node, "n4")
}
