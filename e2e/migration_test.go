//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// ledger is a VM that writes each line of a connection to its disk, and sends it back.
const ledger = `
	name: shop
	services:
		db: {<<: *micro, command: [nc, -ll, -p, "7", -e, tee, -a, /ledger], health: {tcp: 7}, stop_signal: SIGKILL}
	allow: [{from: app/client, to: db, ports: [7]}]`

// A stream counts to the ledger on one connection, without pause.
type stream struct {
	t      *testing.T
	conn   net.Conn
	counts chan int
	fault  error
}

func startLedger(t *testing.T, c *lab.Cluster, on *lab.Node) *stream {
	admin := c.Nodes[0]
	admin.Apply("name: app\nservices: {client: {<<: *idle, on: {node: n1}}}")
	c.Pin(on, ledger)
	conn, err := admin.Inside("app/client-0").Dial(t.Context(), "tcp", admin.ServiceAddress("shop/db")+":7")
	lab.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s := &stream{t: t, conn: conn, counts: make(chan int)}
	go func() {
		defer close(s.counts)
		for count, answers := 1, bufio.NewReader(conn); s.fault == nil; count++ {
			_ = conn.SetDeadline(time.Now().Add(lab.Patience))
			fmt.Fprintln(conn, count)
			answer, err := answers.ReadString('\n')
			if s.fault = lab.Unless(answer == fmt.Sprintln(count), "line %d came back as %q: %v", count, answer, err); s.fault == nil {
				select {
				case s.counts <- count:
				case <-time.After(10 * time.Millisecond): // this leaves the processor to the guest
				}
			}
		}
	}()
	return s
}

// flows checks that the connection has lost nothing and still answers, and returns how far it has counted.
func (s *stream) flows() int {
	s.t.Helper()
	<-s.counts
	count, open := <-s.counts
	if !open {
		s.t.Fatal(s.fault)
	}
	return count
}

// runsOnlyOn waits until one QEMU is left in the cluster, and no other node has a trace of the VM.
func runsOnlyOn(t *testing.T, c *lab.Cluster, owner *lab.Node) api.Instance {
	t.Helper()
	// What has moved it, be that a drain, ends only with the word of the new node.
	vm := c.Nodes[0].Instances()["shop/db-0"]
	if !slices.Contains(owner.Cgroup().Child(vm.ID).Processes(), vm.PID) {
		t.Fatalf("%s does not have the process of %+v", owner.Name, vm)
	}
	vm = c.Nodes[0].Await("shop/db-0", func(i api.Instance) bool { return i.Ready && i.Node == owner.Name })
	lab.Eventually(t, func() error {
		for _, node := range c.Nodes {
			processes := node.Cgroup().Child(vm.ID).Processes()
			_, missing := os.Stat(filepath.Join(node.Dir, "instances", vm.ID))
			if (len(processes) > 0) != (node == owner) || (missing == nil) != (node == owner) {
				return fmt.Errorf("%s has the processes %v; has its directory: %t", node.Name, processes, missing == nil)
			}
		}
		return nil
	})
	return vm
}

func TestAStreamSurvivesAMigration(t *testing.T) {
	needGuests(t)
	c := lab.StartCluster(t, 1, 2)
	admin, second, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	s := startLedger(t, c, second)
	before, boot := admin.Instances()["shop/db-0"], admin.Sh("shop/db", "cat /proc/sys/kernel/random/boot_id")
	admin.Run("vm", "migrate", "shop/db", "--to", "n2").Want(1, "n2")
	admin.Run("vm", "migrate", "app/client").Want(2, "is not a VM")

	examples := examplesFor(t)
	examples.run(admin, "vm migrate")
	s.flows()
	runsOnlyOn(t, c, third)
	for _, to := range []*lab.Node{admin, second} {
		admin.Must("vm", "migrate", "shop/db", "--to", to.Name)
		s.flows()
		runsOnlyOn(t, c, to)
	}
	admin.Must("node", "freeze", "n1")
	examples.run(admin, "node drain n2")
	s.flows()
	after := runsOnlyOn(t, c, third)
	equal(t, "its address and boot", []string{after.Address, admin.Sh("shop/db", "sync; cat /proc/sys/kernel/random/boot_id")}, []string{before.Address, boot})

	// Only what has reached the disk outlasts a cold migration.
	count := s.flows()
	admin.Sh("shop/db", "sync")
	admin.Must("node", "resume", "n2")
	admin.Must("vm", "migrate", "shop/db", "--cold", "--to", "n2")
	runsOnlyOn(t, c, second)
	admin.Sh("shop/db", fmt.Sprintf(`seq %d >/counted; head -n %[1]d /ledger | cmp - /counted`, count))
}

func TestAFailedMigrationLeavesOneVM(t *testing.T) {
	needGuests(t)
	c := lab.StartCluster(t, 1, 2)
	admin, from, to := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	s := startLedger(t, c, from)
	vm := admin.Instances()["shop/db-0"]
	for name, fault := range map[string]func(){
		"the new QEMU dies":  func() { lab.Check(t, to.Cgroup().Child(vm.ID).Destroy()) },
		"the new agent dies": func() { to.Daemon.Kill(); to.Up() },
		"the old agent dies": func() { from.Daemon.Kill(); from.Up() },
		"the leader dies":    func() { admin.Daemon.Kill(); admin.Up() },
		"the new node is gone": func() {
			heal := c.Cut(to)
			admin.Await(vm.Name, func(i api.Instance) bool { return i.MovingTo == "" })
			heal()
		},
	} {
		t.Log(name)
		// The link is slowed, so that the fault comes before the end.
		c.Switch.Shell(`tc qdisc add dev n3 root tbf rate 40mbit burst 256k latency 100ms`)
		migration := admin.Begin("vm", "migrate", "shop/db", "--to", "n3")
		lab.Eventually(t, func() error { return lab.Unless(len(to.Cgroup().Child(vm.ID).Processes()) > 0, "n3 has no QEMU") })
		fault()
		migration.Wait().Want(1, "stays on n2")
		c.Switch.Shell(`tc qdisc delete dev n3 root`)
		c.AwaitWhole(admin)
		s.flows()
		equal(t, "the process", runsOnlyOn(t, c, from).PID, vm.PID)
	}
	admin.Must("vm", "migrate", "shop/db", "--to", "n3")
	s.flows()
	runsOnlyOn(t, c, to)
}
