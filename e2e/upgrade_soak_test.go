//go:build linux && soak

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestSoakUpgradeFromTheLastRelease(t *testing.T) {
	git := func(args ...string) *exec.Cmd {
		return exec.Command("git", append([]string{"-c", "safe.directory=*", "-C", lab.Source(".")}, args...)...)
	}
	tag, err := git("describe", "--tags", "--abbrev=0", "--match", "v*", "HEAD^").Output()
	if err != nil {
		t.Skip("there is no earlier release")
	}
	checkout := t.TempDir()
	lab.Start(t, git("clone", "--quiet", "--branch", strings.TrimSpace(string(tag)), ".", checkout)).Wait().Want(0)
	rollingUpgrade(t, lab.BuildFrom(t, checkout, "last", "-X github.com/hostler/hostler/internal/buildinfo.version=last"), lab.Binary, 2)
}

func TestSoakAServerTwoReleasesApartDoesNotLead(t *testing.T) {
	far := lab.Release(t, "far", 2)
	c := lab.StartCluster(t, 3, 0)
	admin, odd := c.Nodes[0], c.Nodes[2]
	admin.Apply("name: shop\nservices: {web: {<<: *idle, count: per-node, reschedule_after: 1h}}")
	before := admin.Instances()
	joiner := c.Plug()
	joiner.Binary = far
	joiner.BeginUp("--join", c.Token()).Daemon.Wait().Want(1, "too new")

	odd.Daemon.Kill()
	odd.Binary = far
	odd.BeginUp().Daemon.Stderr.Await(t, "too new")
	lab.Contains(t, admin.Must("node", "ls"), "it runs far and is refused")
	// Leaders are stopped until raft's choice has fallen on it. Its vote is needed each time.
	for !strings.Contains(odd.Daemon.Stderr.String(), "leaves the lead") {
		leader, _ := c.Roles()
		leader.Daemon.Kill()
		other := c.Nodes[1-int(leader.Name[1]-'1')]
		lab.Eventually(t, func() error { return other.Hostler("node", "resume", other.Name).Run() })
		leader.Up()
	}
	equal(t, "it has led", strings.Contains(odd.Daemon.Stderr.String(), "leads the cluster"), false)
	odd.Upgrade(lab.Binary)
	c.AwaitWhole(admin)
	equal(t, "what was restarted", replaced(before, admin.Instances()), nil)
}

func TestSoakServersOutlastARowThatTheyCannotRead(t *testing.T) {
	c := lab.NewCluster(t).UseStockEtcd().Grow(2, 0)
	admin, flags := c.Nodes[0], c.ServerFlags
	admin.Apply("name: shop\nservices: {web: {<<: *idle, count: per-node}}")
	before := admin.Instances()
	etcdctl := func(args ...string) string {
		command := c.Switch.Command("etcdctl", append([]string{"--endpoints", flags[1], "--cacert", flags[3], "--cert", flags[5], "--key", flags[7]}, args...)...)
		return lab.Start(t, command).Wait().Want(0).Stdout
	}
	prefix, _, _ := strings.Cut(etcdctl("get", "--prefix", "", "--keys-only"), "rows/")
	key := prefix[strings.LastIndexByte(prefix, '\n')+1:] + "rows/removed-keys/x"
	etcdctl("put", key, `{"format":1,"row":{"later":true}}`)
	leader, follower := c.Roles()
	leader.Daemon.Signal(syscall.SIGTERM)
	follower.Daemon.Stderr.Await(t, "leaves the lead")
	etcdctl("del", key)
	leader.Daemon.Wait()
	c.AwaitWhole(leader.Up())
	equal(t, "what was restarted", replaced(before, admin.Instances()), nil)
}

func TestSoakEachFileDamagedAlone(t *testing.T) {
	w := startWard(t)
	for _, path := range w.files() {
		for how := range damages {
			if _, err := os.Stat(path); err == nil && !w.isVital(path) && filepath.Base(path) != "lease" {
				t.Log(how, kindOfFile(w.Node, path))
				w.endure(how, path)
			}
		}
	}
}

// What etcd does about its files is its own affair. It must stop no workload, and cost no data.
func TestSoakDamagedEtcdFiles(t *testing.T) {
	w := startWard(t)
	before := w.Instances()
	w.Apply("name: late\nservices: {web: *idle}")
	late := w.Await("late/web-0", func(i api.Instance) bool { return i.Ready })
	paths := w.files()
	w.Daemon.Kill()
	saved := filepath.Join(t.TempDir(), "etcd")
	w.Shell(`cp -a "$1/etcd" "$2"`, w.Dir, saved)
	for _, path := range paths {
		for how := range damages {
			if !strings.HasPrefix(kindOfFile(w.Node, path), "etcd/") {
				continue
			}
			damage(t, path, how)
			up := w.BeginUp().Daemon
			lab.Eventually(t, func() error {
				return lab.Unless(up.Exited() || strings.Contains(up.Stderr.String(), "msg=ready"), "it neither runs nor exits")
			})
			t.Logf("%s %s: %.400s", how, kindOfFile(w.Node, path), strings.ReplaceAll(up.Stderr.String(), w.Dir, ""))
			if up.Exited() {
				up.Wait().Want(1, "etcd")
			} else {
				w.AwaitRest()
			}
			up.Kill()
			equal(t, "the last instance runs", alive(late.PID), true)
			w.Shell(`rm -r "$1/etcd"; cp -a "$2" "$1/etcd"`, w.Dir, saved)
			w.Up()
			w.checkSpared(how+" "+path, before)
			w.Daemon.Kill()
		}
	}
}
