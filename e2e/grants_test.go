//go:build linux

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestGrants(t *testing.T) {
	t.Parallel()
	admin := twoTeams(t)
	team, owner := admin.As(api.RoleDeployer, "eng/web"), admin.As(api.RoleOwner, "eng")
	app := func(keys string) string { return "name: app\nservices:\n  web: {<<: *idle, " + keys + "}" }

	t.Run("refusals", func(t *testing.T) {
		greedy := app(`privileged: true, publish: [25, 7460], routes: [{host: "*.a.test", port: 80}]`) + "\nallow: [{from: web, to: 0.0.0.0/0, ports: 22}]"
		team.TryApply(greedy).Want(1, "`hostler tenant grant eng/web 'ingress=*.a.test' nodes port=25 port=7460 privileged`", "services.web.privileged: needs the grant privileged")
		team.Run("run", "--kind", "process", "--", "true").Want(1, "kind: needs the grant process")
		owner.Run("tenant", "grant", "eng/web", "process").Want(1, "needs the role admin")
		admin.Run("tenant", "grant", "eng", "processe").Want(2, `did you mean "process"`)
		admin.Must("tenant", "grant", "eng", "port=25")
		admin.Must("tenant", "grant", "ops", "process")
		equal(t, "what a team sees", strings.Fields(team.Must("tenant", "grants")), []string{"TENANT", "GRANT", "eng", "port=25"})
		lab.Eventually(t, func() error {
			trail := owner.Must("audit")
			return lab.Unless(strings.Contains(trail, "grant port=25") && strings.Contains(trail, "needs more than the tenant eng/web is granted"), "the audit has %s", trail)
		})
	})

	t.Run("host paths", func(t *testing.T) {
		root := t.TempDir()
		shared := filepath.Join(root, "shared")
		lab.Check(t, os.Mkdir(shared, 0o755))
		lab.Check(t, os.WriteFile(filepath.Join(shared, "note"), []byte("ours"), 0o644))
		lab.Check(t, os.Symlink(root, filepath.Join(shared, "up")))
		mounting := func(mounts string) string { return app("volumes: {" + strings.ReplaceAll(mounts, "DIR", shared) + "}") }
		admin.Must("tenant", "grant", "eng", "host-path="+shared+":ro")
		team.TryApply(mounting("/data: {host: DIR}")).Want(1, "needs the grant host-path="+shared)
		team.TryApply(mounting("/data: {host: DIR/.., read_only: true}")).Want(1, "needs the grant host-path="+root+":ro")
		team.TryApply(mounting("/data: {host: DIR/up, read_only: true}")).Want(1, "symbolic link")
		team.Apply(strings.Replace(mounting("/data: {host: DIR, read_only: true}, /note: {host: DIR/note, read_only: true}"), "volumes", "stop_signal: SIGWINCH, stop_grace: 1h, volumes", 1))
		equal(t, "what it reads", team.Sh("app/web", "cat /data/note /note; touch /data/new 2>/dev/null || echo ' only'"), "oursours only")

		admin.Run("tenant", "revoke", "eng", "all").Want(1, "eng/web:app: services.web.volumes./data needs the grant", "--force")
		lab.Contains(t, admin.Must("tenant", "revoke", "eng", "all", "--force"), "stopping eng/web:app")
		team.Await("app/web-0", func(i api.Instance) bool {
			return i.State == api.StatePending && strings.Contains(i.Reason, "needs the grant host-path")
		})
		_, err := os.Stat(filepath.Join(shared, "note"))
		lab.Check(t, err)
	})
}

func TestGrantsBoundWhatANodeFetches(t *testing.T) {
	t.Parallel()
	admin := twoTeams(t)
	team := admin.As(api.RoleDeployer, "eng")
	admin.StartRegistry().Push("app", v1.Config{}, lab.BusyboxTar())
	image := lab.RegistryAddress + "/app"
	team.Run("image", "pull", image).Want(1, "`hostler tenant grant eng registry="+lab.RegistryAddress+"`")
	team.Run("run", image, "--", "true").Want(1, "needs the grant registry=")
	admin.Must("tenant", "grant", "eng", "registry="+lab.RegistryAddress)
	equal(t, "output", team.Must("run", image, "--", "echo", "hi"), "hi\n")

	// A name, and a redirect from beyond the cluster, that lead to a server on the node's loopback.
	var asked atomic.Int32
	serve := func(on lab.Net, address string, handler http.HandlerFunc) {
		server := &http.Server{Handler: handler}
		listener := on.Listen(address)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
	}
	serve(admin.Net(), "127.0.0.1:8001", func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		http.ServeFile(w, r, lab.BusyboxTar())
	})
	serve(admin.AddNeighbour().Net(), ":8001", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/own.tar" {
			http.ServeFile(w, r, lab.BusyboxTar())
		} else {
			http.Redirect(w, r, "http://localhost:8001/root.tar", http.StatusFound)
		}
	})
	beyond := "http://" + lab.NeighbourAddress + ":8001"
	team.Must("image", "pull", beyond+"/own.tar")
	team.Run("image", "pull", beyond+"/root.tar").Want(1, "an address of a node's own")
	equal(t, "requests that reached the node", asked.Load(), int32(0))
	admin.Must("tenant", "grant", "ops", "registry=*")
	admin.Must("image", "pull", beyond+"/root.tar", "--tenant", "ops")
	// Neither the connection that this leaves open nor the file itself serves the team.
	team.Run("image", "pull", beyond+"/root.tar").Want(1, "an address of a node's own")
}

func TestARuleStopsAtANodeThatJoinsLater(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 0)
	admin, later := c.Nodes[0], c.Plug()
	later.Net().Echo("later", ":80")
	admin.Must("tenant", "create", "eng")
	team, target := admin.As(api.RoleDeployer, "eng"), later.Address()+":80"
	team.Apply("name: app\nservices: {web: *idle}\nallow: [{from: web, to: 198.51.100.2/31, ports: 80}]")
	inside, pid := team.Inside("app/web-0"), team.Instances()["app/web-0"].PID
	inside.Reaches("tcp", target)
	later.Up("--join", c.Token())
	lab.Eventually(t, func() error {
		_, err := inside.Try("tcp", target, lab.Silence)
		return lab.Unless(err != nil, "the rule reaches the new node")
	})
	inside.Dropped("tcp", target)
	team.Run("reach", "app/web", later.Address(), "80").Want(1)
	admin.Must("tenant", "grant", "eng", "nodes")
	lab.Eventually(t, func() error {
		_, err := inside.Try("tcp", target, lab.Silence)
		return err
	})
	equal(t, "the PID after a grant", team.Instances()["app/web-0"].PID, pid)
}

func TestATenantThatRunsOnlyVMs(t *testing.T) {
	needGuests(t)
	admin := twoTeams(t)
	team := admin.As(api.RoleDeployer, "eng/web")
	admin.Must("tenant", "grant", "eng", "process")
	admin.Must("tenant", "vm-only", "eng", "on")
	team.Run("run", "--kind", "process", "--", "true").Want(1, "`hostler tenant vm-only eng/web off`")
	team.TryApply("name: app\nservices: {web: {<<: *idle, read_only: true}}").Want(2, "as the VMs that its tenant must run", "read_only")
	plan := lab.JSON[api.Plan](team, "plan", "-f", lab.Blueprint(t, "name: app\nservices: {web: *idle}"))
	equal(t, "the plan warns", slices.ContainsFunc(plan.Warnings, func(text string) bool { return strings.HasSuffix(text, "boot in VMs: web") }), true)
	lab.Contains(t, team.Must("run", "busybox", "--", "cat", "/proc/cmdline"), "console=")
}
