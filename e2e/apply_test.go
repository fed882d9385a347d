//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// replaced returns the names of the instances that are new, or have another process.
func replaced(before, after map[string]api.Instance) (names []string) {
	for name, instance := range after {
		if before[name].ID != instance.ID || before[name].PID != instance.PID {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func TestAChangeTouchesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	shop := func(web, db string) string {
		return fmt.Sprintf("name: shop\nservices: {web: {<<: *idle, %s}, db: {<<: *idle, %s}}", web, db)
	}
	node.Apply(shop("count: 2", "env: {A: 1}"))
	for _, step := range []struct {
		web, db, plan string
		replaced      []string
	}{
		{"count: 2", "env: {A: '1'}, count: 1, restart: always", "no changes", nil},
		{"count: 3", "env: {A: 1}", "update shop/web (count: 2 -> 3)", []string{"shop/web-2"}},
		{"count: 3, publish: 8080, after: db", "env: {A: 1}", "update shop/web", nil},
		{"count: 3", "env: {A: 2}", "replace shop/db (env.A: changed)", []string{"shop/db-0"}},
		{"count: 2, memory: 20Mi", "env: {A: 2}", "memory: 16Mi -> 20Mi", []string{"shop/web-0", "shop/web-1"}},
	} {
		before, path := node.Instances(), lab.Blueprint(t, shop(step.web, step.db))
		lab.Contains(t, node.Must("plan", "-f", path), step.plan)
		equal(t, "instances after a plan", node.Instances(), before)
		node.Must("apply", "-f", path)
		equal(t, "what "+step.plan+" replaced", replaced(before, node.Instances()), step.replaced)
	}
	equal(t, "the version", lab.JSON[api.AppliedBlueprint](node, "inspect", "shop").Version, 5)

	before := node.Instances()
	node.Must("restart", "shop/web-1")
	equal(t, "what restart replaced", replaced(before, node.Instances()), []string{"shop/web-1"})
	node.Must("scale", "shop/web", "1")
	node.Apply("name: shop\nservices: {web: {<<: *idle, memory: 20Mi}}")
	equal(t, "instances", node.Instances(), map[string]api.Instance{"shop/web-0": before["shop/web-0"]})
}

func TestARolloutDropsNoRequestAndABadOneIsRolledBack(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	// It finishes the requests that it has accepted, as a real server does.
	version := func(page, program string) string {
		return fmt.Sprintf(`
			name: shop
			services:
				web:
					<<: *idle
					count: 3
					command: [sh, -ec, '%s -h /www; trap "while netstat -tn | grep -qE \"SYN_RECV|ESTAB\"; do :; done; exit" TERM; sleep infinity & wait']
					stop_signal: SIGTERM
					files: {/www/index.html: {text: %s}}
					health: {http: /}
					publish: "8080:80"`, program, page)
	}
	node.Apply(version("one", "httpd"))
	requests := hammer(node.Net(), "http://127.0.0.1:8080/")
	node.Apply(version("two", "httpd"))
	good := node.Instances()
	node.TryApply(version("three", "htpd")).Want(1, "shop/web-0 failed: exited with code 127", "its last log lines:", "htpd: not found", "shop is back at version 2")
	equal(t, "instances after the bad version", lab.JSON[[]api.Instance](node, "ps"), []api.Instance{good["shop/web-0"], good["shop/web-1"], good["shop/web-2"]})
	equal(t, "the page", node.Net().Page("http://127.0.0.1:8080/"), "two")
	lab.Contains(t, node.Must("logs", lab.JSON[[]api.Operation](node, "operation", "ls")[2].Culprit), "htpd: not found")
	node.Apply(version("two", "httpd")).Want(0, "no changes")
	lab.Check(t, requests())
}

func TestAFailedApplyNamesItsCause(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.StartRegistry()
	for name, failure := range map[string]struct{ service, cause string }{
		"no-image":    {"image: " + lab.RegistryAddress + "/nothing:1", "image " + lab.RegistryAddress + "/nothing:1: the image was not found"},
		"no-registry": {"image: 127.0.0.1:1/nothing", "connection refused"},
		"no-binary":   {"<<: *idle, command: [/bin/nothing]", `the executable "/bin/nothing" was not found`},
		"no-program":  {"kind: process, command: [nothing-here]", `the executable "nothing-here" was not found`},
		"no-user":     {"<<: *idle, user: nobody-here", "nobody-here"},
		"no-command":  {"image: busybox", "the image has no command"},
		"no-room":     {"<<: *idle, memory: 900Ti", "0 of 1 node fits. 1 lacks memory (needs 900Ti"},
		"crash":       {"<<: *idle, command: [sh, -c, 'echo the reason >&2; exit 3']", "its last log lines:\n  the reason"},
		"noisy-check": {"<<: *idle, health: {exec: [sh, -c, 'seq 200; echo refused; exit 7'], start_period: 100ms}", "exited with code 7: refused"},
		"unhealthy":   {"<<: *idle, health: {tcp: 80, start_period: 100ms}", "its health check has not passed within its start_period of 100ms"},
		"oom":         {"<<: *idle, restart: never, command: [tail, /dev/zero]", "out of memory (OOM) at its limit of 16Mi"},
		"oom-process": {"kind: process, memory: 16Mi, restart: never, command: [tail, /dev/zero]", "out of memory (OOM)"},
	} {
		node.TryApply(fmt.Sprintf("name: %s\nservices: {web: {%s}}", name, failure.service)).Want(1, failure.cause)
	}
	lab.Contains(t, node.Must("why", "no-room/web-0"), "no-room/web-0 is pending: it could not run even on an empty cluster: 0 of 1 node fits")
	lab.Contains(t, node.Must("why", "oom/web"), "out of memory")
	lab.Contains(t, node.Must("events", "oom", "-o", "json"), `"instance.out_of_memory"`)
	node.Run("ps", "no-image").Want(1, "there is no blueprint")
	node.TryApply("name: slow\nservices: {web: {<<: *idle, health: {tcp: 80}}}", "--timeout", "1s").Want(1, "timed out after 1s: slow/web-0")
	lab.Contains(t, node.Must("operation", "ls"), "timed out after 1s")
}

func TestABadFileChangesNothing(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply("name: shop\nservices: {web: *idle}")
	before, events := node.Instances(), node.Must("events", "--echoes")
	result := node.TryApply(`
		name: shop
		services:
			web: {<<: *idle, replicas: 3, count: many}
		allow: [{from: web, to: dbb, ports: 80}]`).Want(2, `blueprint.yaml:6:20: services.web: unknown key "replicas"; did you mean "count"?`, `"many"`, `"dbb"`)
	equal(t, "standard output", result.Stdout, "")
	equal(t, "instances", node.Instances(), before)
	equal(t, "events", node.Must("events", "--echoes"), events)
}

func TestAfterWaitsForHealth(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	apply := node.Begin("apply", "-f", lab.Blueprint(t, `
		name: shop
		services:
			db: {<<: *idle, health: {exec: [test, -e, /open], interval: 20ms, retries: 2}}
			web: {<<: *idle, after: db}`))
	apply.Stderr.Await(t, "waiting for db to be ready")
	node.Await("shop/db-0", func(i api.Instance) bool { return strings.Contains(i.Reason, "test exited with code 1") })
	equal(t, "the state of web", node.Instances()["shop/web-0"].State, api.StatePending)

	// Waiting can be given up, and outlasts the server.
	apply.Signal(syscall.SIGINT)
	apply.Wait().Want(1, "the change is recorded and goes on")
	wait := node.Begin("operation", "wait", lab.JSON[[]api.Operation](node, "operation", "ls")[0].ID)
	wait.Stderr.Await(t, "waiting for db")
	node.Daemon.Kill()
	node.Up().Sh("shop/db", "touch /open")
	wait.Wait().Want(0, "applied shop")

	node.Sh("shop/db", "rm /open")
	unready := node.Await("shop/db-0", func(i api.Instance) bool { return !i.Ready })
	equal(t, "restarts of an unhealthy instance", unready.Restarts, 0)
	node.Sh("shop/db", "touch /open")
	node.Await("shop/db-0", lab.IsReady)
}

func TestAPendingInstanceStartsWhenThereIsRoom(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	cores := apiOf(t, node).nodes()[0].CPU
	whole := func(name string) string {
		return fmt.Sprintf("name: %s\nservices: {web: {<<: *idle, cpu: %v}}", name, cores)
	}
	node.Apply(whole("first"))
	plan := lab.JSON[api.Plan](node, "plan", "-f", lab.Blueprint(t, whole("second")))
	equal(t, "whether it fits", plan.Fits, false)
	node.TryApply(whole("second")).Want(1, "lacks CPU")
	node.Must("destroy", "first")
	node.Await("second/web-0", lab.IsReady)
}
