//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/creack/pty"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func (c caller) text(line string) string {
	c.t.Helper()
	_, body := c.open(200, line, "")
	text, err := io.ReadAll(body)
	lab.Check(c.t, err)
	return string(text)
}

func lacksAll(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s has %q:\n%s", what, part, text)
		}
	}
}

// examplePrometheus returns a directory with the example's files, in which pairs of texts have been replaced.
func examplePrometheus(t *testing.T, scraper caller, pairs ...string) string {
	dir := t.TempDir()
	lab.Check(t, os.Chmod(filepath.Dir(dir), 0o755))
	replacer := strings.NewReplacer(append(pairs, `, "192.0.2.3:7460"`, "", "192.0.2.", "198.51.100.", "15s", "1s", "/srv/prometheus", t.TempDir())...)
	files := map[string]string{"token": scraper.Token + "\n", "ca.pem": scraper.CA}
	for _, name := range []string{"prometheus.yml", "alerts.yml", "blueprint.yaml"} {
		files[name] = replacer.Replace(readFile(t, lab.Source("examples/prometheus/"+name)))
	}
	for name, content := range files {
		lab.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

// awaitAnswer waits until the Prometheus of a network answers a query with these values, by one label.
func awaitAnswer(t *testing.T, in lab.Net, query, label string, want map[string]string) {
	t.Helper()
	lab.Eventually(t, func() error {
		page, err := in.Get("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(query))
		var answer struct {
			Data struct {
				Result []struct {
					Metric map[string]string
					Value  [2]json.Number
				}
			}
		}
		if err == nil {
			err = json.Unmarshal([]byte(page), &answer)
		}
		got := map[string]string{}
		for _, sample := range answer.Data.Result {
			got[sample.Metric[label]] += sample.Value[1].String()
		}
		if maps.Equal(got, want) {
			return nil
		}
		targets, _ := in.Get("http://127.0.0.1:9090/api/v1/targets")
		return fmt.Errorf("%s is %v, want %v: %w", query, got, want, errors.Join(err, errors.New(targets)))
	})
}

func TestPrometheus(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skipf("%v; the Makefile installs it", err)
	}
	cluster := lab.StartCluster(t, 2, 0)
	leader, follower := cluster.Roles()
	leader.Must("tenant", "create", "ops", "--limit", "cpu=1,memory=1Gi,disk=1Gi,gpu=1")
	leader.Apply(`
		name: shop
		x-exporter: &exporter
			<<: *idle
			command: [sh, -c, 'mkdir /www; echo "shop_index $HOSTLER_INDEX" >/www/figures; exec httpd -f -p 9100 -h /www']
			metrics: {port: 9100, path: /figures}
		services:
			web: {<<: *exporter, count: 2, publish: [{port: 9101, to: 9100, host: true}]}
			single: {<<: *exporter, publish: ["9102:9100"]}
			balanced: {<<: *exporter, count: 2, publish: ["9103:9100"]}
		pools:
			box: {<<: *idle}`)
	leader.Must("apply", "--detach", "-f", lab.Blueprint(t, "name: big\ntenant: ops\nservices: {model: {<<: *idle, memory: 9Ti, metrics: 80}}"))
	lease := lab.JSON[api.Lease](leader, "lease", "shop/box")
	token := strings.TrimSpace(leader.Must("token", "create", "prometheus", "--role", "admin", "--metrics-only"))
	scraper := apiOf(t, leader.With(token))
	for _, command := range []string{"ps", "dashboard --print", "token create more --role admin", "top"} {
		leader.With(token).Run(strings.Fields(command)...).Want(1, "good only for /metrics")
	}

	dir := examplePrometheus(t, scraper, "from=inside", "from=outside")
	lab.Start(t, cluster.Switch.Command("prometheus", "--config.file", dir+"/prometheus.yml", "--storage.tsdb.path", dir+"/data"))
	lab.Start(t, exec.Command("promtool", "check", "config", dir+"/prometheus.yml")).Wait().Want(0)
	leader.Must("apply", "-f", examplePrometheus(t, scraper)+"/blueprint.yaml")
	outside, inside := cluster.Switch.Net(), leader.Inside("monitoring/prometheus-0")
	for _, prometheus := range []lab.Net{outside, inside} {
		awaitAnswer(t, prometheus, "hostler_server_leader", "instance", map[string]string{leader.Address() + ":7460": "1", follower.Address() + ":7460": "0"})
		awaitAnswer(t, prometheus, `hostler_node_state{state="up"}`, "node", map[string]string{"n1": "1", "n2": "1"})
	}
	awaitAnswer(t, inside, "shop_index", "instance", map[string]string{"shop/web-0": "0", "shop/web-1": "1"}) // its rule leads to no other
	awaitAnswer(t, outside, "shop_index", "instance", map[string]string{"shop/web-0": "0", "shop/web-1": "1", "shop/single-0": "0"})
	lab.Contains(t, scraper.text("GET /v1/discovery?from=outside"), "publish its metrics port with host: true")
	awaitAnswer(t, outside, `count by (job) (up)`, "job", map[string]string{"hostler": "2", "workloads": "3"})
	awaitAnswer(t, outside, `ALERTS{alertname="HostlerWorkloadIsPending"}`, "workload", map[string]string{"model": "1"})
	awaitAnswer(t, outside, `hostler_pool_leases_total`, "result", map[string]string{"hit": "1", "miss": "0", "abandoned": "0"})
	awaitAnswer(t, outside, `count by (workload) (hostler_instance_cpu_seconds_total{blueprint="shop"} > 0)`, "workload", map[string]string{"web": "2", "single": "1", "balanced": "2"})
	lacksAll(t, "the state of the rules", outside.Page("http://127.0.0.1:9090/api/v1/rules"), `"health":"err"`)

	metrics, rules, manual := scraper.text("GET /metrics"), readFile(t, dir+"/alerts.yml"), readFile(t, lab.Source("docs/metrics.md"))
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	lab.Start(t, check).Wait().Want(0)
	lacksAll(t, "the metrics", metrics, lease.ID, lease.Instances[0].ID, `index="0",tenant="default",workload="box"`)
	for _, name := range regexp.MustCompile(`hostler_\w+`).FindAllString(rules, -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(metrics) {
			t.Errorf("a rule names %s, which does not exist", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE hostler_[a-z]+_(\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[0])
		}
	}

	viewer := leader.As(api.RoleViewer, "ops")
	own := apiOf(t, viewer).text("GET /metrics")
	lab.Contains(t, own, `hostler_tenant_cpu_limit_cores{partition="default",tenant="ops"} 1`, `workload="model"`)
	lacksAll(t, "a viewer's metrics", own, `tenant="default"`, "hostler_node", "hostler_server", "process_")
	equal(t, "a viewer's targets", apiOf(t, viewer).text("GET /v1/discovery?within=*"), "[]\n")
	second := apiOf(t, follower.With(apiOf(t, viewer).Token))
	equal(t, "a viewer's metrics at a follower", second.text("GET /metrics"), "")
	lab.Contains(t, second.text("GET /metrics?only=cluster"), `workload="model"`)
	call[api.Problem](second, 401, "GET /metrics", "", "Authorization", "Bearer wrong")

	leader.Daemon.Kill()
	orphan := apiOf(t, follower.With(token))
	lab.Eventually(t, func() error {
		answer := orphan.text("GET /metrics")
		return lab.Unless(strings.Contains(answer, "hostler_server_has_leader 0"), "without a leader, a server says:\n%s", answer)
	})
}

func latest(series api.Series, measure string) float64 {
	for _, value := range slices.Backward(series.Values[measure]) {
		if value != nil {
			return *value
		}
	}
	return -1
}

func TestUsageAndItsHistory(t *testing.T) {
	t.Parallel()
	node := twoTeams(t)
	node.Must("tenant", "set", "eng", "--reserve", "cpu=0.5", "--limit", "cpu=1.5,memory=2Gi")
	web, ops, leaser := node.As(api.RoleDeployer, "eng/web"), node.As(api.RoleViewer, "ops"), node.As(api.RoleLeaser, "eng/web")
	node.Apply(`
		name: ci
		services:
			host: {kind: process, command: [sleep, infinity], cpu: 0.001, stop_signal: SIGKILL}
		pools:
			box: {<<: *idle, max: 2}`)
	web.Apply(`
		name: shop
		services:
			web: {<<: *idle, cpu: 0.3, memory: 128Mi, command: [sh, -c, 'head -c 24000000 /dev/zero >/dev/shm/held; head -c 300000 /dev/zero >/page; exec httpd -f -p 80 -h /']}
			reader: {<<: *idle, command: [sh, -c, 'while sleep 0.5; do wget -q -O /dev/null web/page; done']}
		allow: [{from: reader, to: web, ports: [80]}]`)
	held := lab.JSON[api.Lease](leaser, "lease", "ci/box", "--count", "2") // one is ready, and the other must be started
	leaser.Run("lease", "ci/box", "--wait", "1ms").Want(1)
	leaser.Must("release", held.ID)
	node.Await("ci/box-2", lab.IsReady)
	lease := lab.JSON[api.Lease](leaser, "lease", "ci/box")
	lent := lease.Instances[0]

	server := web.Await("shop/web-0", func(i api.Instance) bool { return i.CPUUsed != nil && *i.NetworkOut > 50_000 })
	if *server.CPUUsed <= 0 || *server.CPUUsed > 2 || *server.MemoryUsed < 24e6 || *server.MemoryUsed > 48e6 || *server.NetworkIn > *server.NetworkOut/4 {
		t.Errorf("the server uses %v cores, %v, and %v and %v bytes a second", *server.CPUUsed, server.MemoryUsed, *server.NetworkIn, *server.NetworkOut)
	}
	node.Await("ci/host-0", func(i api.Instance) bool { return i.MemoryUsed != nil && *i.MemoryUsed > 0 })
	machine := lab.JSON[[]api.Node](node, "node", "ls")[0]
	if *machine.CPUUsed <= 0 || *machine.MemoryUsed < *server.MemoryUsed {
		t.Errorf("the node uses %v cores and %v", *machine.CPUUsed, machine.MemoryUsed)
	}

	t.Run("a blueprint's metrics are checked", func(t *testing.T) {
		for metrics, complaint := range map[string]string{"70000": "not a port", "{path: /m}": "not a port", "{port: 80, path: 'm?a'}": "not a path", "[80]": "{port: 9100"} {
			node.Run("render", "-f", lab.Blueprint(t, "name: a\nservices: {b: {<<: *idle, metrics: "+metrics+"}}")).Want(2, "services.b.metrics", complaint)
		}
	})

	t.Run("history", func(t *testing.T) {
		for _, of := range []struct {
			by      *lab.Node
			subject api.Subject
			name    string
		}{{web, api.SubjectInstance, server.ID}, {web, api.SubjectTenant, ""}, {node, api.SubjectTenant, "eng"}, {node, api.SubjectNode, machine.Name}, {node, api.SubjectCluster, ""}} {
			c := of.by.Client()
			lab.Eventually(t, func() error {
				series, err := c.Series(t.Context(), of.subject, of.name, "10m")
				return lab.Unless(latest(series, "memory_used") >= 24e6, "%s %s has %v (%v)", of.subject, of.name, latest(series, "memory_used"), err)
			})
		}
		c := leaser.Client()
		lab.Eventually(t, func() error {
			series, err := c.Series(t.Context(), api.SubjectPool, "default:ci/box", "24h")
			lab.Check(t, err)
			w := series.Waits
			return lab.Unless(w.Hits == 1 && w.Misses == 1 && w.Abandoned == 1 && w.P50 == 0 && w.P99 > 0 && latest(series, "leased") > 0, "the waits are %+v", w)
		})
	})

	t.Run("tenants learn nothing of each other", func(t *testing.T) {
		for query, status := range map[string]int{
			"cluster": 403, "node&name=" + machine.Name: 403, "node&name=none": 403, "tenant&name=eng": 403, "tenant&name=none": 403, "instance&name=" + server.ID: 404,
			"instance&name=" + lent.ID: 404, "instance&name=0123456789ab": 404, "pool&name=eng/web:shop/web": 404, "tenant&span=2d": 422,
		} {
			call[api.Problem](apiOf(t, ops), status, "GET /v1/series?subject="+query, "")
		}
		lacksAll(t, "a viewer's nodes", ops.Must("node", "ls", "-o", "json"), "cpu_used")
		lacksAll(t, "a viewer's top", ops.Must("top"), "eng", "shop", "node", "box")
		ops.Run("top", "--only", "nodes").Want(1, "needs the role admin")
		lender := node.As(api.RoleViewer, "default")
		node.Await("ci/box-2", func(i api.Instance) bool { return i.CPUUsed != nil })
		lacksAll(t, "what a lender sees", lender.Must("top", "-o", "json")+lender.Must("top", "ci/box", "-o", "json"), lent.ID)
		lacksAll(t, "a lent instance", lender.Must("ps", "ci/box-2", "-o", "json"), "cpu_used")
		call[api.Problem](apiOf(t, lender), 403, "GET /v1/series?subject=instance&name="+lent.ID, "")
		equal(t, "another tenant's leases", call[api.Page[api.Lease]](apiOf(t, ops), 200, "GET /v1/leases?within=*&ended=true", "").Total, 0)
		equal(t, "the pools within another tenant", call[api.Page[api.PoolStatus]](apiOf(t, ops), 200, "GET /v1/pools?within=eng", "").Total, 0)
	})

	t.Run("top", func(t *testing.T) {
		table := node.Must("top")
		lab.Contains(t, strings.Join(strings.Fields(table), " "), "KIND NAME CPU", "node "+machine.Name, "tenant eng/web", "pool default:ci/box", "1 leased, 0 waiting; 33% hits", "instance eng/web:shop/web-0")
		lacksAll(t, "a pipe", table, "\x1b")
		var names []string
		for _, consumer := range lab.JSON[[]api.Consumer](web, "top", "shop", "--sort", "memory") {
			names = append(names, consumer.Name)
		}
		equal(t, "a blueprint's instances by memory", names, []string{"shop/web-0", "shop/reader-0"})
		node.Run("top", "--only", "racks").Want(2, "use nodes")
		node.Run("top", "shp").Want(1, "no blueprint")
		for colourless, styles := range map[string]int{"": 1, "1": 0} {
			command := node.Hostler("top")
			command.Env = append(command.Env, "TERM=xterm", "NO_COLOR="+colourless)
			terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 7, Cols: 120})
			lab.Check(t, err)
			t.Cleanup(func() { _ = terminal.Close() })
			var screen lab.Output
			go func() { _, _ = io.Copy(&screen, terminal) }()
			screen.Await(t, "by cpu")
			fmt.Fprint(terminal, "m")
			screen.Await(t, "by memory")
			fmt.Fprint(terminal, "q")
			screen.Await(t, "\x1b[?1049l")
			lab.Check(t, command.Wait())
			last := screen.String()[strings.LastIndex(screen.String(), "\x1b[H"):]
			lab.Contains(t, last, "node  ", "\ntenant ", "\npool ", "shop/web-0")
			equal(t, "the lines, and the bold ones", [2]int{strings.Count(last, "\n") + 1, strings.Count(last, "\x1b[1m")}, [2]int{7, styles})
		}
	})

	t.Run("dashboard", func(t *testing.T) {
		browser := node.Browse()
		browser.Sees("CPU, in cores", "Installed", "Network")
		browser.Shoot("plots")
		browser.Click("Tenants")
		browser.Sees("reservation 0.5 · limit 1.5")
		browser.Shoot("tenants")
		browser.Click("eng")
		browser.Sees("Really uses", "Running 3")
		browser.Type(`[aria-label="Span of the plots"]`, "Last h")
		equal(t, "the address", lab.Eval[string](browser, "location.pathname + location.search"), "/ui/tenants/eng?span=1h")
		browser.Sees("Running")
		browser.Shoot("tenant")

		browser.Do(chromedp.Navigate("about:blank"), chromedp.Navigate(strings.TrimSpace(leaser.Must("dashboard", "--print"))))
		browser.Sees("ci/box default ready", "33%", lease.ID)
		browser.Shoot("pools")
		browser.Click("ci/box")
		browser.Sees("1 of 3 at once", "At once 1 After waiting 1 Gave up 1", lease.ID)
		browser.Shoot("pool")
		browser.Click("Release")
		browser.Sees("Its instances are destroyed")
		browser.Click("Release")
		browser.Sees("You can see no lease here")
	})
}
