//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestRebalancingAfterANodeReturnsAndFreeingOne(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 2)
	admin, away := c.Node("n1"), c.Node("n3")
	admin.Apply(site(6, "reschedule_after: 8s"))
	c.PowerCycle(away)
	awaitHosts(t, admin, "n1 n1 n1 n2 n2 n2")
	away.Up()
	c.AwaitWhole(admin)
	awaitHosts(t, admin, "n1 n1 n1 n2 n2 n2")
	admin.Apply(site(6, "reschedule_after: 8s")).Want(0, "no changes")

	before := admin.Instances()
	plan := lab.JSON[api.RebalancePlan](admin, "rebalance")
	equal(t, "the proposed moves", len(plan.Moves), 2)
	lab.Contains(t, admin.Run("rebalance", "shop/web").Want(0, "2 moves, which --apply makes").Stdout, "n1 has 3 of the service's instances, and n3 has")
	equal(t, "what proposing has replaced", replaced(before, admin.Instances()), nil)

	url := "http://" + admin.Address() + ":8080/"
	awaitPages(t, c.Switch.Net(), url)
	stop := hammer(c.Switch.Net(), url)
	admin.Run("rebalance", "--apply", "--budget", "2").Want(0, "rebalanced cluster with 2 moves")
	after := admin.Instances()
	equal(t, "the instances' nodes", hostsOf(after), strings.Fields("n1 n1 n2 n2 n3 n3"))
	equal(t, "instances that were replaced", len(replaced(before, after)), 2)
	for _, move := range plan.Moves {
		equal(t, "the node of "+move.Instance, after[move.Instance].Node, move.To)
	}
	admin.Run("rebalance").Want(0, "nothing to move")
	admin.Run("rebalance", "--apply").Want(0, "nothing to move")

	admin.Run("rebalance", "--free", "n2", "--max-moves", "1", "--apply").Want(1, "that takes 2 moves, and the limit is 1")
	admin.Run("rebalance", "--free", "n2").Want(0, "2 moves")
	equal(t, "n2 before it is freed", admin.Members()["n2"].State, api.NodeUp)
	admin.Run("rebalance", "--free", "n2", "--apply").Want(0, "freed n2 with 2 moves")
	lab.Check(t, stop())
	equal(t, "the instances' nodes", hostsOf(admin.Instances()), strings.Fields("n1 n1 n1 n3 n3 n3"))
	equal(t, "n2", admin.Members()["n2"].State, api.NodeFrozen)
	admin.Run("rebalance").Want(0, "nothing to move")
	admin.Run("rebalance", "--free-any").Want(0, "n2 is free already")
}

// awaitHosts waits until there is one ready instance for each of the nodes' names, and no other but lost ones.
func awaitHosts(t *testing.T, admin *lab.Node, want string) {
	t.Helper()
	lab.Eventually(t, func() error {
		instances := map[string]api.Instance{}
		for _, instance := range lab.JSON[[]api.Instance](admin, "ps") {
			if instance.Ready {
				instances[instance.ID] = instance
			} else if instance.State != api.StateLost {
				return fmt.Errorf("%s is %s", instance.Name, instance.State)
			}
		}
		got := strings.Join(hostsOf(instances), " ")
		return lab.Unless(got == want, "the instances are on %s", got)
	})
}

func awaitFile(t *testing.T, path, want string) {
	t.Helper()
	lab.Eventually(t, func() error {
		got, _ := os.ReadFile(path)
		return lab.Unless(string(got) == want, "%s holds %q, not %q", path, got, want)
	})
}

// The command only notes which host it ran on; the lab does the rest. Left out, it would reboot the machine that runs the tests.
// The cases are in one test because a window opens on a full minute, and so they wait for it together.
func TestRebootWindows(t *testing.T) {
	t.Parallel()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	c, dir := lab.StartCluster(t, 1, 2), t.TempDir()
	admin, worker := c.Node("n1"), c.Node("n2")
	admin.Must("partition", "create", "stuck")
	admin.Must("node", "set", "n3", "--partition", "stuck")
	admin.Apply(site(2, ""))
	alone := lab.NewHost(t).NewNode()
	alone.Flags = []string{"--name", "alone"}
	alone.Up()
	url := "http://" + admin.Address() + ":8080/"
	awaitPages(t, c.Switch.Net(), url)

	opens := time.Now().UTC().Add(70 * time.Second).Truncate(time.Minute)
	soon, later := opens.Format("4 15 * * *"), opens.Add(12*time.Hour).Format("4 15 * * *")
	noting := func(name string) (path, script string) {
		path = filepath.Join(dir, name)
		return path, fmt.Sprintf("%s >>%q", bootID, path)
	}
	journal, script := noting("cluster")
	admin.Must("partition", "set", "default", "--reboot-command", script, "--reboot-window", later, "--reboot-window", soon)
	admin.Must("partition", "set", "stuck", "--reboot-command", "echo not today; exit 3", "--reboot-window", soon)
	ownJournal, script := noting("alone")
	alone.Must("partition", "set", "default", "--reboot-command", script, "--reboot-window", soon)
	awaitPlanned := func(server *lab.Node, name string, at time.Time) {
		t.Helper()
		lab.Eventually(t, func() error {
			node := server.Members()[name]
			return lab.Unless(node.State == api.NodeUp && node.Reboot != nil && node.Reboot.Phase == api.RebootPlanned && node.Reboot.At.Equal(at), "%s is %s with %+v", name, node.State, node.Reboot)
		})
	}
	awaitPlanned(admin, "n1", opens.Add(12*time.Hour))
	awaitPlanned(admin, "n2", opens)
	lab.Contains(t, admin.Must("partition", "ls"), later+"; "+soon+" (UTC, for 1h)")
	tomorrow, boot := opens.Add(24*time.Hour), worker.Shell(bootID)

	awaitFile(t, journal, boot)
	if time.Now().Before(opens) {
		t.Fatal("the command has run before the window opened")
	}
	equal(t, "the instances' nodes when the command has run", hostsOf(admin.Instances()), []string{"n1", "n1"})
	stop := hammer(c.Switch.Net(), url)
	admin.Run("node", "resume", "n2").Want(1, "cannot be called off")
	// An agent that starts again is no reboot, and does not run the command again.
	worker.Daemon.Kill()
	worker.Up()
	equal(t, "the phase", admin.Members()["n2"].Reboot.Phase, api.RebootRebooting)
	c.PowerCycle(worker)
	worker.Up()
	awaitPlanned(admin, "n2", tomorrow)
	lab.Check(t, stop())
	lab.Contains(t, admin.Must("events"), "is drained for its reboot", "is told to reboot", "has rebooted")
	admin.Run("rebalance", "--apply").Want(0, "with 1 move")
	awaitHosts(t, admin, "n1 n2")
	equal(t, "the hosts that ran the command", readFile(t, journal), boot)

	awaitPlanned(admin, "n3", tomorrow)
	lab.Contains(t, admin.Must("events"), "its reboot is skipped", "exit status 3: not today")

	// The only server has to pick its own turn up again.
	awaitFile(t, ownJournal, alone.Shell(bootID))
	alone.PowerCycle()
	awaitPlanned(alone.Up(), "alone", tomorrow)

	admin.Must("partition", "set", "default", "--no-reboot")
	lab.Eventually(t, func() error { return lab.Unless(admin.Members()["n2"].Reboot == nil, "n2 still has a reboot") })
}
