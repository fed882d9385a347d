//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func withHostPort(name, keys string) string {
	return fmt.Sprintf("name: %s\nservices: {web: {<<: *idle, publish: [{port: 9100, to: 80, host: true}, {port: 9100, to: 80, protocol: udp, host: true}], %s}}", name, keys)
}

func TestAHostPortIsAnsweredByEachNodesOwnInstance(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 2)
	admin, bystander, outside := c.Node("n1"), c.Node("n3"), c.Switch.Net()
	bystander.Net().Echo("another program", ":9100")
	admin.Must("node", "freeze", "n3")
	admin.Apply(withHostPort("metrics", "count: 2"))
	instances := admin.Instances()
	for name, instance := range instances {
		admin.Inside(name).Echo(instance.Node, ":80")
	}
	for _, node := range c.Nodes[:2] {
		for _, protocol := range []string{"tcp", "tcp", "udp", "udp"} { // twice, or a balancer could get it right
			name, source := outside.Reaches(protocol, node.Address()+":9100")
			equal(t, "who answers, and whom it sees", []string{name, source}, []string{node.Name, lab.SwitchAddress})
		}
	}
	name, _ := outside.Reaches("tcp", bystander.Address()+":9100")
	equal(t, "who answers on a node without an instance", name, "another")
	equal(t, "that node's problems", len(admin.Members()["n3"].Problems), 0)
	lab.Contains(t, admin.Must("reach", "outside", "metrics/web", "9100"), "only on the nodes that have an instance")
}

func TestAHostPortPassesFromOneServiceToAnother(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	outside := node.AddNeighbour().Net()
	node.Apply(withHostPort("first", "restart: never"))
	lab.Check(t, syscall.Kill(node.Instances()["first/web-0"].PID, syscall.SIGKILL))
	node.Await("first/web-0", func(i api.Instance) bool { return i.State == api.StateFailed })
	lab.Eventually(t, func() error { return lab.Unless(node.Shell("ss -Hlntu sport = 9100") == "", "the port is held") })
	_, err := outside.Try("tcp", lab.HostAddress+":9100", lab.Patience)
	equal(t, "a connection is refused", errors.Is(err, syscall.ECONNREFUSED), true)

	node.TryApply(withHostPort("second", "")).Want(1, "host port 9100") // the first may yet be restarted
	node.Must("destroy", "first")
	node.Apply(withHostPort("second", ""))
	node.Inside("second/web-0").Echo("second", ":80")
	for range 2 {
		name, _ := outside.Reaches("tcp", lab.HostAddress+":9100")
		equal(t, "who answers", name, "second")
		node.Daemon.Kill()
		node.Up()
	}
}

func TestAnInstanceWaitsForAHostPortThatAnotherProgramHas(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	listener := node.Net().Listen(":9100")
	node.Apply(withHostPort("metrics", ""), "--detach")
	node.Await("metrics/web-0", func(i api.Instance) bool {
		return i.PID == 0 && strings.Contains(i.Reason, "cannot start: port 9100") && strings.Contains(i.Reason, "in use by another program")
	})
	lab.Check(t, listener.Close())
	node.Await("metrics/web-0", lab.IsReady)
}

func TestAnInstanceGoesWhereItsHostPortIsFree(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin := c.Node("n1")
	admin.Net().Listen(":9100")
	admin.Must("node", "freeze", "n2")
	admin.Apply(withHostPort("metrics", ""), "--detach")
	admin.Await("metrics/web-0", func(i api.Instance) bool { return strings.Contains(i.Reason, "cannot start") })
	admin.Must("node", "resume", "n2")
	equal(t, "its node", admin.Await("metrics/web-0", lab.IsReady).Node, "n2")
}
