//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

const (
	smallSize = "sizes: {small: {cpu: 1, memory: 1Gi, price: 2}}\n"
	// Each instance of the job needs a small machine.
	burstOfJobs = `
		name: burst
		machines:
			extra: {size: small, max: 2, idle_after: 1s, labels: {class: "it's $(extra)"}, ssh_keys: [%q]}
		jobs:
			work: {image: busybox, command: [echo, done], count: 2, cpu: 0.6, on: {class: "it's $(extra)"}}`
	somebodysKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA somebody"
)

func setProvider(t *testing.T, n *lab.Node, text string) {
	t.Helper()
	n.Must("provider", "set", "-f", lab.Write(t, "provider.yaml", text))
}

func awaitNoMachines(t *testing.T, n *lab.Node, servers int) {
	t.Helper()
	lab.Eventually(t, func() error {
		machines, nodes := lab.JSON[[]api.MachineStatus](n, "machine", "ls"), n.Members()
		return lab.Unless(len(machines) == 0 && len(nodes) == servers, "there are %d nodes, and the machines %+v", len(nodes), machines)
	})
	equal(t, "join tokens", len(lab.JSON[[]api.JoinToken](n, "node", "token", "ls")), servers-1)
}

func awaitContent(t *testing.T, path string) string {
	t.Helper()
	lab.Eventually(t, func() error {
		content, _ := os.ReadFile(path)
		return lab.Unless(len(content) > 0, "there is no %s", path)
	})
	return strings.TrimSpace(readFile(t, path))
}

func TestACloudServesABurstAndALease(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t)
	cloud := c.NewCloud()
	n1 := c.Grow(1, 0).Nodes[0]
	examples := examplesFor(t)
	examples.run(n1, "provider set", "aws.yaml", lab.Write(t, "cloud.yaml", "name: cloud\n"+cloud.Keys+smallSize))
	setProvider(t, n1, "name: cheap\n"+cloud.Keys+"sizes: {small: {flavor: sold-out, cpu: 1, memory: 1Gi, price: 1}}")
	if listed := n1.Must("provider", "ls", "-o", "json"); strings.Contains(listed, "gateway=") {
		t.Errorf("the configuration is shown: %s", listed)
	}
	burst := fmt.Sprintf(burstOfJobs, somebodysKey)
	planned := n1.Run("plan", "-f", lab.Blueprint(t, burst)).Want(0)
	lab.Contains(t, planned.Stdout+planned.Stderr, "2 more of burst/extra")
	examples.run(n1, "apply", "fleet.yaml", lab.Blueprint(t, burst))
	awaitNoMachines(t, n1, 1)
	equal(t, "the cloud's machines", cloud.Machines(), []string{})
	events := n1.Must("events", "burst")
	lab.Contains(t, events, "the provider cheap has failed", "has been idle for 1s")
	lab.Contains(t, n1.Must("events", "--echoes", "--code", "provider.failing"), "InsufficientInstanceCapacity")
	if asked := strings.Count(events, "is asked of cloud"); asked < 1 || asked > 2 { // the first may have done all before the second was due
		t.Errorf("the second provider was asked %d times:\n%s", asked, events)
	}

	n1.Apply(`
		name: ci
		machines:
			metal: {provider: cloud, size: small, max: 1}
		pools:
			whole: {kind: process, command: [sleep, infinity], machines: metal, ready: 0}`)
	id := strings.TrimSpace(n1.Must("lease", "ci/whole"))
	equal(t, "the lease's machine", []string{lab.JSON[[]api.Instance](n1, "ps", id)[0].Node}, cloud.Machines())
	equal(t, "its answer", n1.Sh(id, "echo here"), "here")
	n1.Must("release", id)
	awaitNoMachines(t, n1, 1)
	equal(t, "the cloud's machines", cloud.Machines(), []string{})
}

func TestACloudLeaksNothingWhenTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t)
	cloud := c.NewCloud()
	leader, other := c.Grow(3, 0).Roles()
	setProvider(t, other, "name: cloud\nsweep_every: 1s\n"+cloud.Keys+smallSize)
	lab.Check(t, os.WriteFile(filepath.Join(cloud.State, "hang"), nil, 0o600))
	applying := other.Begin("apply", "-f", lab.Blueprint(t, "name: fleet\nmachines: {fixed: {size: small}}"))
	hanging, _ := strconv.Atoi(awaitContent(t, filepath.Join(cloud.State, "hanging")))
	first := cloud.Machines()[0]
	leader.Daemon.Kill()
	applying.Wait().Want(0)
	if machines := cloud.Machines(); alive(hanging) || len(machines) != 1 || machines[0] == first || other.Members()[machines[0]].State != api.NodeUp {
		t.Fatalf("after %s the machines are %v, and that the provider still runs is %v", first, machines, alive(hanging))
	}

	// A cloud may finish a request long after its caller has gone.
	for _, name := range []string{"hzzzzzz-of-another-cluster", first} {
		lab.Check(t, os.Mkdir(filepath.Join(cloud.State, "machines", name), 0o700))
	}
	lab.Eventually(t, func() error { return lab.Unless(!slices.Contains(cloud.Machines(), first), "%s is not swept", first) })
	other.Must("destroy", "fleet")
	equal(t, "the cloud's machines", cloud.Machines(), []string{"hzzzzzz-of-another-cluster"})
	awaitNoMachines(t, other, 3)
}

func TestAHostIsJoinedAndClearedOverSSH(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 0)
	n1, host, gates := c.Nodes[0], c.NewSSHHost(), t.TempDir()
	provide := func(hostKey string) {
		// The first launch stops half way, for as long as its directory is there.
		prepare := fmt.Sprintf(`[ -e %[1]s/begun ] || { echo $$ >%[1]s/begun; while [ -e hostler ]; do sleep 0.1; done; }`, gates)
		setProvider(t, n1, fmt.Sprintf("name: rack\n%sdir: %s\nprepare: %q\nssh: {key: {path: %q}, hosts: [{address: %s, host_key: %q}]}",
			smallSize, host.Dir, prepare, host.KeyFile, host.Address, hostKey))
	}
	before := host.Snapshot()
	provide(somebodysKey)
	burst := strings.Replace(fmt.Sprintf(burstOfJobs, somebodysKey), "command: [echo, done]", "command: [grep, -q, somebody, /keys], volumes: {/keys: {host: /root/.ssh/authorized_keys}}", 1)
	n1.Apply(burst, "--detach")
	lab.Eventually(t, func() error {
		problem := lab.JSON[[]api.ProviderStatus](n1, "provider", "ls")[0].Problem
		return lab.Unless(strings.Contains(problem, "its host key is SHA256:") && strings.Contains(problem, "nothing was made"), "the problem is %q", problem)
	})
	lab.Eventually(t, func() error {
		why := n1.Must("why", "burst/work")
		return lab.Unless(strings.Contains(why, "no machine can be had for it at present"), "%s", why)
	})
	equal(t, "what a host with the wrong key has got", host.Shell(`ls "$1"`, host.Dir), "")

	provide(host.HostKey)
	preparing, _ := strconv.Atoi(awaitContent(t, filepath.Join(gates, "begun")))
	n1.Daemon.Kill()
	n1.Up().Apply(burst)
	awaitNoMachines(t, n1, 1)
	lab.Contains(t, n1.Must("events", "burst"), "the leader has changed during its launch", "has been idle for 1s")
	equal(t, "the files and keys that are left", strings.TrimSpace(host.Shell(`ls "$1"; cat /root/.ssh/authorized_keys`, host.Dir)), "")
	equal(t, "that the first launch still runs", alive(preparing), false)
	equal(t, "the host", host.Snapshot(), before)
}
