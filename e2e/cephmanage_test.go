//go:build linux

package e2e

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func awaitCeph(t *testing.T, node *lab.Node, condition func(api.CephStatus) bool) (status api.CephStatus) {
	t.Helper()
	c := node.Client()
	lab.Eventually(t, func() (err error) {
		status, err = c.CephStatus(t.Context(), "main")
		return lab.Unless(err == nil && condition(status), "Ceph is %+v, or %v", status, err)
	})
	return status
}

// beginCeph starts an operation, and returns its ID once it says that it waits for something.
func beginCeph(t *testing.T, node *lab.Node, line, waiting string) string {
	t.Helper()
	id, c := strings.TrimSpace(node.Must(strings.Fields("ceph "+line+" --detach")...)), node.Client()
	lab.Eventually(t, func() error {
		operation, err := c.Operation(t.Context(), id)
		return lab.Unless(err == nil && len(operation.Steps) > 0 && strings.Contains(operation.Steps[0].Waiting, waiting), "it is %+v, or %v", operation, err)
	})
	return id
}

func TestCephIsWatchedAndManaged(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	n1, n2, ceph := c.Nodes[0], c.Nodes[1], c.Switch.StartCeph(lab.SwitchAddress, 2)
	ceph.StartManager()
	run := func(line string) lab.Result { return n1.Run(strings.Fields("ceph " + line)...) }
	now := func() api.CephStatus { return lab.JSON[api.CephStatus](n1, "ceph", "status") }
	poolOf := func(s api.CephStatus, name string) (pool api.CephPool) {
		if at := slices.IndexFunc(s.Pools, func(p api.CephPool) bool { return p.Name == name }); at >= 0 {
			pool = s.Pools[at]
		}
		return pool
	}
	forVolumes := func() []string { return lab.JSON[[]api.CephCluster](n1, "ceph", "ls")[0].VolumePools }

	// A user that may only use images sees all, and changes nothing.
	keyring := lab.Write(t, "keyring", ceph.Admin("ceph", "auth", "get-or-create", "client.rbd", "mon", "profile rbd", "osd", "profile rbd"))
	n1.Run("ceph", "add", "main", "--conf", ceph.Config(), "--keyring", keyring, "--pool", "rbd").Want(0, "as client.rbd")
	seen := awaitCeph(t, n1, func(s api.CephStatus) bool { return len(s.Monitors) > 0 })
	equal(t, "what it may not see", seen.Hidden, nil)
	equal(t, "the monitors", seen.Monitors, []api.CephMonitor{{Name: "a", Address: lab.SwitchAddress, InQuorum: true}})
	run("flag set noout").Want(1, "ceph:main: cannot set the flag noout", "access denied")

	// All the rest is done with the rights that the manual gives.
	examples, configured := examplesFor(t), *n1
	configured.Env = []string{"CEPH_CONF=" + ceph.Config()}
	examples.run(&configured, "ceph add main --pool").Want(0, "as client.admin")
	lab.Contains(t, examples.run(n1, "ceph status").Stdout, "main")
	examples.run(&configured, "ceph auth")
	examples.run(n1, "--keyring", "ceph.conf", ceph.Config()).Want(0, "as client.hostler")

	run("rule create spread --across shelf").Want(1, "cannot create the rule spread", "unknown type shelf")
	examples.run(n1, "rule create", "create ssd", "create spread", "rack", "osd", "class ssd", "class hdd")
	examples.run(n1, "pool create", "ssd", "spread", "--size 3", "--size 2 --min-size 2 --pgs 2 --quota 1Gi").Want(0, "create the pool fast: done")
	lab.Contains(t, ceph.Admin("ceph", "osd", "pool", "ls", "detail"), "'fast' replicated size 2 min_size 2 crush_rule 1", "max_bytes 1073741824", "application rbd")
	run("pool set fast --min-size 3").Want(1, "cannot change the pool fast", "min_size must be between 1 and")
	run("pool set fsat --size 1").Want(1, `did you mean "fast"`)
	examples.run(n1, "pool set", "256", "8")
	equal(t, "the placement groups", poolOf(now(), "fast").PGs, 8)
	lab.Contains(t, n1.Must("events", "ceph:main"), "fast (size 2, min_size 2, 4 placement groups")
	run("pool rename fast quick").Want(0)
	equal(t, "the pools for volumes", forVolumes(), []string{"rbd", "quick"})

	run("osd scrub 0 --deep").Want(0)
	lab.Eventually(t, func() error {
		return lab.Unless(strings.Contains(readFile(t, filepath.Join(ceph.Dir, "cluster.log")), "deep-scrub ok"), "nothing has been scrubbed")
	})

	// An OSD dies, and comes back on n2.
	ceph.OSDs[1].Kill()
	run("flag set noout").Want(0)
	equal(t, "the flags", now().Flags, []string{"noout"})
	lab.Contains(t, awaitEvent(t, n1, "ceph:main", "ceph.daemon_down"), "osd.1 is down")
	awaitCeph(t, n1, func(s api.CephStatus) bool { return s.Counted && s.Total > 0 })
	lab.Contains(t, apiOf(t, n1).text("GET /metrics"), `hostler_ceph_osd_up{ceph="main",osd="1"} 0`, `hostler_ceph_health{ceph="main",state="warning"} 1`,
		`hostler_ceph_flag{ceph="main",flag="noout"} 1`, `hostler_ceph_pool_objects{ceph="main",pool="quick"}`)
	browser := n1.Browse()
	browser.Click("Ceph")
	browser.Sees("main needs attention", "noout flag(s) set", "quick volumes 2, at least 2 spread 8", "osd.1 hdd down")
	browser.Shoot("ceph")
	ceph.StartOSDOn(1, n2)
	browser.Sees("osd.1 hdd up", "osd.1 is up again")
	browser.Do(chromedp.Navigate("about:blank"))
	lab.Contains(t, n1.Must("ceph", "osd", "tree"), "    osd.1 ", "up,in  1       198.51.100.2    n2")

	// The pool quick needs both OSDs.
	lab.Eventually(t, func() error { // the manager's counts lag
		groups := ceph.Admin("ceph", "pg", "ls-by-pool", "quick")
		return lab.Unless(strings.Count(groups, "active") == 8, "%s", groups)
	})
	n1.Run("node", "drain", "n2").Want(1, "n2 is not drained", "of osd.1, the Ceph cluster main says", "unsafe to stop", "--ignore-ceph")
	equal(t, "n2 after that", n1.Members()["n2"].State, api.NodeUp)
	n1.Must("node", "drain", "n2", "--ignore-ceph")
	n1.Must("node", "resume", "n2")
	run("pool rm quick").Want(2, "--confirm quick")
	run("pool rm quick --confirm quick").Want(1, "mon_allow_pool_delete")
	equal(t, "the pools for volumes after a deletion has failed", forVolumes(), []string{"rbd", "quick"})
	ceph.Admin("ceph", "config", "set", "mon", "mon_allow_pool_delete", "true")
	run("pool rm quick --confirm quick").Want(0)
	equal(t, "what is left of quick", poolOf(now(), "quick"), api.CephPool{})
	equal(t, "the pools for volumes after it", forVolumes(), []string{"rbd"})
	lab.Eventually(t, func() error {
		drain := n1.Run("node", "drain", "n2")
		return lab.Unless(drain.Status == 0, "%s", drain.Stderr)
	})

	examples.run(n1, "osd out", "7", "osd.1")
	equal(t, "whether osd.1 is in", now().OSDs[1].In, false)
	run("osd in 0 1").Want(0)
	run("osd reweight 0 0.8").Want(0)
	before := now().Epoch
	run("osd down 0").Want(0)
	run("flag unset noout").Want(0)
	var truth struct {
		Flags string
		OSDs  []struct {
			In     int
			Weight float32
			DownAt int64 `json:"down_at"`
		}
	}
	lab.Check(t, json.Unmarshal([]byte(ceph.Admin("ceph", "osd", "dump", "--format", "json")), &truth))
	if first := truth.OSDs[0]; strings.Contains(truth.Flags, "noout") || truth.OSDs[1].In != 1 || first.DownAt <= before || int(first.Weight*1000+0.5) != 800 {
		t.Errorf("after the epoch %d, Ceph has %+v", before, truth)
	}
}

func TestCephOperationsOutlastALeaderAndNotCeph(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 3, 0)
	ceph := c.Switch.StartCeph(lab.SwitchAddress, 1)
	leader, follower := c.Roles()
	ceph.Attach(follower, "main")

	// The node that watches loses its way to Ceph.
	first := awaitCeph(t, follower, func(s api.CephStatus) bool { return s.Stale == "" })
	c.Node(first.Through).Shell(`ip route add blackhole "$1"`, lab.SwitchAddress)
	follower.Must("ceph", "flag", "set", "noscrub")
	second := awaitCeph(t, follower, func(s api.CephStatus) bool { return s.Through != first.Through })
	equal(t, "the flags", second.Flags, []string{"noscrub"})
	c.Node(first.Through).Shell(`ip route del blackhole "$1"`, lab.SwitchAddress)

	// No placement group is made while the only OSD stands still.
	ceph.OSDs[0].Signal(syscall.SIGSTOP)
	id := beginCeph(t, follower, "pool create late --pgs 2 --volumes", "are being created")
	leader.Daemon.Kill()
	awaitCeph(t, follower, func(s api.CephStatus) bool {
		return s.Stale == "" && s.Through != leader.Name && s.Seen.After(second.Seen)
	})
	ceph.OSDs[0].Signal(syscall.SIGCONT)
	follower.Run("operation", "wait", id).Want(0, "create the pool late: done")
	equal(t, "the pools for volumes", lab.JSON[[]api.CephCluster](follower, "ceph", "ls")[0].VolumePools, []string{"rbd", "late"})
	equal(t, "how often the flag was told", strings.Count(follower.Must("events", "ceph:main"), "the flag noscrub is now set"), 1)

	// The node that watches is lost altogether, and then Ceph is.
	leader.Up()
	c.AwaitWhole(follower)
	id = beginCeph(t, follower, "pool set late --pgs 4", "no manager runs")
	lost := c.Node(lab.JSON[api.CephStatus](follower, "ceph", "status").Through)
	c.Cut(lost)
	left := c.Nodes[slices.IndexFunc(c.Nodes, func(n *lab.Node) bool { return n != lost })]
	awaitCeph(t, left, func(s api.CephStatus) bool { return s.Stale == "" && s.Through != lost.Name })
	ceph.Monitor.Kill()
	left.Run("operation", "wait", id).Want(1, "cannot change the pool late: lost contact", "timed out")
	pools := left.Run("ceph", "pool", "ls").Want(0, "warning: this is stale")
	lab.Contains(t, pools.Stdout, "late")
	metrics := apiOf(t, left).text("GET /metrics?only=cluster")
	lab.Contains(t, metrics, `hostler_ceph_stale{ceph="main"} 1`)
	lacksAll(t, "the metrics", metrics, "hostler_ceph_health")
	lab.Contains(t, awaitEvent(t, left, "ceph:main", "ceph.unreached"), "timed out")
}
