//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// TestACrowdOfClientsSharesNothingAndLeavesNothing has 200 processes lease at once. Every tenth is killed, and so is the leader.
// It runs alone, for its clients would starve the other tests.
func TestACrowdOfClientsSharesNothingAndLeavesNothing(t *testing.T) {
	const clients, ready = 200, 4
	c := lab.StartCluster(t, 3, 0)
	leader, follower := c.Roles()
	follower.Apply(fmt.Sprintf("name: ci\npools: {linux: {<<: *idle, ready: %d, max: 16, max_starting: 4}}", ready))
	// It fails if it finds an earlier holder's file, or if another holder writes to it meanwhile. Those that are to be killed stay.
	const script = `set -e; test ! -e /holder; echo "$1" >/holder; echo "$HOSTLER_INSTANCE"; test "$2" = leave || sleep 1000; test "$(cat /holder /gift)" = "$1
$1"`
	gate := lease(follower, "ci/linux=16")
	var crowd, doomed []*lab.Process
	for number := range clients {
		name, fate := fmt.Sprint("client-", number), map[bool]string{true: "stay", false: "leave"}[number%10 == 0]
		process := follower.Begin("lease", "ci/linux", fmt.Sprint("--count=", 1+number%7/6), "--ttl", "6s", "--file", "/gift="+lab.Write(t, "gift", name), "--", "sh", "-c", script, "sh", name, fate)
		if crowd = append(crowd, process); fate == "stay" {
			doomed = append(doomed, process)
		}
		// They share the servers' cores, and if all started at once they could starve those out of their quorum.
		if len(crowd)%(clients/10) == 0 {
			awaitLeases(t, follower, append([]api.LeaseState{api.LeaseActive}, slices.Repeat([]api.LeaseState{api.LeaseWaiting}, len(crowd))...)...)
		}
	}
	follower.Must("release", gate.ID)

	// Half of the doomed die in the queue, and half with their instances.
	served := func(p *lab.Process) bool { return p.Stdout.String() != "" }
	for at, process := range doomed {
		if at%2 == 0 {
			process.Kill()
		}
	}
	for done, deposed := 0, false; done < clients; {
		lab.Eventually(t, func() error {
			before := done
			done = 0
			for _, process := range crowd {
				if served(process) && slices.Contains(doomed, process) {
					process.Kill()
				}
				if process.Exited() {
					done++
				}
			}
			return lab.Unless(done > before, "no more than %d clients have ended", done)
		})
		if done > clients/4 && !deposed {
			deposed = true
			leader.Daemon.Kill()
			leader.BeginUp()
		}
	}

	users := map[string]int{}
	for number, process := range crowd {
		if !slices.Contains(doomed, process) {
			process.Wait().Want(0)
		}
		if name := strings.TrimSpace(process.Stdout.String()); name != "" {
			if earlier, used := users[name]; used {
				t.Fatalf("the clients %d and %d both had %s", earlier, number, name)
			}
			users[name] = number
		}
	}
	awaitLeases(t, follower)
	holders := map[string]string{}
	for _, ended := range lab.JSON[[]api.Lease](follower, "lease", "ls", "--all") {
		for _, leased := range ended.Instances {
			if equal(t, "the other lease of "+leased.Name, holders[leased.ID], ""); ended.State == api.LeaseFailed {
				t.Fatal(ended.Outcome())
			}
			holders[leased.ID] = ended.ID
		}
	}
	idle := awaitOnlyIdle(t, follower, ready)
	for _, node := range c.Nodes {
		want := []string{}
		for _, instance := range idle {
			if instance.Node == node.Name {
				want = append(want, instance.ID)
			}
		}
		slices.Sort(want)
		lab.Eventually(t, func() error {
			entries, _ := os.ReadDir(filepath.Join(node.Dir, "instances"))
			groups := slices.DeleteFunc(node.Cgroup().Children(), func(name string) bool { return name == "supervisor" })
			slices.Sort(groups)
			return lab.Unless(len(entries) == len(want) && slices.Equal(slices.Compact(groups), want), "%s has the directories %v and the cgroups %v; want %v", node.Name, entries, groups, want)
		})
	}
}
