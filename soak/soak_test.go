//go:build linux && soak

// Package soak keeps a cluster of real processes at work while it breaks things, and watches the promises from outside.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/e2e/lab"
)

var (
	length    = flag.Duration("length", 30*time.Minute, "how long the work goes on at least; the first two thirds have faults")
	lifetimes = flag.Int("lifetimes", 10_000, "how many instances are made, leased and destroyed at least")
	seed      = flag.Uint64("seed", 0, "draws the faults; 0 picks one")
	only      = flag.String("faults", "", "a regular expression for the names of the faults to draw from")
)

const (
	servers, agents = 3, 2
	// warmUp is how many lifetimes come before the first census, so that it finds all that is made on first use.
	warmUp = 100
)

func TestMain(m *testing.M) { lab.Main(m) }

type soak struct {
	*lab.Cluster
	t     *testing.T
	began time.Time
	// clients has one on each server, which shares that server's partitions.
	clients []*client.Client

	work      *work
	prober    *prober
	residents map[string][]int
	locks     *locks

	// These last for a round: what it has still to wait for, and the nodes whose disks it has filled.
	afterHealing []func()
	wasFull      []*lab.Node
}

func TestSoakUnderFaults(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64N(1_000_000) + 1
	}
	t.Logf("-seed=%d -length=%s -lifetimes=%d", *seed, *length, *lifetimes)
	lab.Patience = 5 * time.Minute // etcd needs three to give room back
	s := start(t)
	s.work.during(func() { s.awaitLifetimes(warmUp) })
	before := s.census()

	s.began = time.Now()
	s.work.during(func() {
		for faults := newDeck(t, *seed, *only); time.Since(s.began) < *length*2/3; {
			s.round(faults.draw())
		}
	})
	t.Log("after the faults:\n" + s.awaitNoGrowth(before))

	// A kill or an election frees what has leaked, so the rest is left to the same processes and the same leader.
	s.work.during(func() {
		for s.work.lifetimes() < warmUp+*lifetimes || time.Since(s.began) < *length {
			s.awaitLifetimes(50)
			s.checkWitnesses()
		}
	})
	s.work.history.check(t)
	t.Log("at the end:\n" + s.awaitNoGrowth(before))
	s.checkWitnesses()
	s.logf("%s; %s; %s", s.work, s.prober, s.locks)
}

func start(t *testing.T) *soak {
	s := &soak{Cluster: lab.NewCluster(t), t: t, began: time.Now()}
	s.Disk = diskSize
	s.Grow(servers, agents)
	for _, server := range s.Nodes[:servers] {
		s.clients = append(s.clients, server.Client())
	}
	s.Nodes[0].Apply(residentsBlueprint)
	instances := s.Nodes[0].Instances()
	s.residents, s.prober, s.locks = processesOf(instances), startProber(t, s.Cluster, instances), &locks{dir: t.TempDir()}
	s.work = newWork(s)
	return s
}

func (s *soak) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%s, %d lifetimes: %s", time.Since(s.began).Round(time.Second), s.work.lifetimes(), fmt.Sprintf(format, args...))
}

// round has faults overlap, heals them, and waits until all works again.
func (s *soak) round(blows []blow) {
	var heals []func()
	leader, taken := s.leader(), map[*lab.Node]part{}
	for _, b := range blows {
		node := s.aim(b, leader)
		if taken[node]&b.takes != 0 {
			continue
		}
		s.logf("%s%s: %s, then %s", node.Name, map[bool]string{true: ", the leader"}[node == s.Nodes[leader]], b.name, b.pause)
		taken[node], heals = taken[node]|b.takes, append(heals, b.inflict(s, node, b.dice))
		time.Sleep(b.pause) // the length of the fault, not a wait for anything
	}
	for _, heal := range slices.Backward(heals) {
		heal()
	}
	s.awaitRecovery()
	for _, await := range s.afterHealing {
		await()
	}
	s.afterHealing, s.wasFull = nil, nil
	for _, parts := range taken {
		if parts&supervisor != 0 && parts&(daemon|disk) != 0 {
			s.locks.excuse(s.t)
		}
	}
	s.checkWitnesses()
}

func (s *soak) awaitRecovery() {
	healed := time.Now()
	lab.Eventually(s.t, func() error {
		s.checkDaemons()
		nodes, err := s.clients[0].Nodes(s.t.Context())
		if at := slices.IndexFunc(nodes, func(n api.Node) bool { return n.State != api.NodeUp }); at >= 0 {
			return fmt.Errorf("%s is %s", nodes[at].Name, nodes[at].State)
		}
		return err
	})
	lab.Eventually(s.t, func() error { return s.prober.passesSince(healed) })
	lab.Eventually(s.t, s.locks.areHeld)
	s.awaitLifetimes(20)
}

func (s *soak) awaitLifetimes(more int) {
	s.t.Helper()
	for target := s.work.lifetimes() + more; s.work.lifetimes() < target; {
		had := s.work.lifetimes()
		lab.Eventually(s.t, func() error {
			s.checkDaemons()
			return lab.Unless(s.work.lifetimes() > had, "the work stands still")
		})
	}
}

// checkDaemons ends the test if a process of Hostler's has failed by itself, or a worker has seen a promise broken.
func (s *soak) checkDaemons() {
	for _, node := range s.Nodes {
		if node.Daemon.Exited() && slices.Contains(s.wasFull, node) {
			said := strings.Split(strings.TrimSpace(node.Daemon.Stderr.String()), "\n")
			s.logf("%s has exited: %s", node.Name, said[len(said)-1])
			lab.Contains(s.t, said[len(said)-1], "is full")
			node.BeginUp() // as systemd would
		} else if node.Daemon.Exited() {
			s.t.Errorf("hostler up has exited on %s", node.Name)
		}
		if said, _ := os.ReadFile(node.File(filepath.Join(node.Dir, "supervisor", "errors.log"))); len(said) > 0 {
			s.t.Errorf("the supervisor of %s said:\n%s", node.Name, said)
		}
	}
	if s.t.Failed() {
		s.t.FailNow()
	}
}

func (s *soak) checkWitnesses() {
	s.checkResidents()
	s.locks.check(s.t)
	s.prober.check(s.t)
	s.checkDaemons()
}
