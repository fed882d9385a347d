//go:build linux && soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

const diskSize = "1g"

// A part is what a fault takes from a node.
type part int

const (
	daemon part = 1 << iota
	supervisor
	wire
	rules
	disk
)

type fault struct {
	name  string
	takes part
	// fatal says that it may end a process.
	fatal   bool
	inflict func(s *soak, node *lab.Node, dice uint) (heal func())
}

var faults = []fault{
	{"kill hostler up", daemon, true, func(_ *soak, node *lab.Node, _ uint) func() {
		node.Daemon.Kill()
		return func() { node.BeginUp() }
	}},
	{"freeze hostler up", daemon, false, func(_ *soak, node *lab.Node, _ uint) func() {
		node.Daemon.Signal(syscall.SIGSTOP)
		return func() { node.Daemon.Signal(syscall.SIGCONT) }
	}},
	{"kill the supervisor", supervisor, true, func(_ *soak, node *lab.Node, _ uint) func() {
		node.SignalSupervisor(syscall.SIGKILL)
		return func() {}
	}},
	{"freeze the supervisor", supervisor, false, func(_ *soak, node *lab.Node, _ uint) func() {
		frozen, _ := os.FindProcess(node.Supervisor()) // a handle, since it may be replaced meanwhile
		_ = frozen.Signal(syscall.SIGSTOP)
		return func() { _ = frozen.Signal(syscall.SIGCONT) }
	}},
	{"cut off", wire, false, func(s *soak, node *lab.Node, _ uint) func() {
		return s.drop(node, "ip saddr $node", "ip daddr $node")
	}},
	{"cut what it sends", wire, false, func(s *soak, node *lab.Node, _ uint) func() { return s.drop(node, "ip saddr $node") }},
	{"cut what it is sent", wire, false, func(s *soak, node *lab.Node, _ uint) func() { return s.drop(node, "ip daddr $node") }},
	{"cut from one server", wire, false, func(s *soak, node *lab.Node, dice uint) func() {
		others := slices.DeleteFunc(slices.Clone(s.Nodes[:servers]), func(other *lab.Node) bool { return other == node })
		return s.drop(node, "ip saddr $node ip daddr "+pick(others, dice).Address())
	}},
	{"lose packets", wire, false, func(s *soak, node *lab.Node, dice uint) func() {
		some := fmt.Sprint(" numgen random mod 100 < ", 5+dice%35)
		return s.drop(node, "ip saddr $node"+some, "ip daddr $node"+some)
	}},
	{"fill the disk", disk, true, (*soak).fillDisk},
	{"delete a link", rules, false, func(_ *soak, node *lab.Node, dice uint) func() {
		inNetwork(node, pick([]string{
			"ip link delete overlay", "ip link delete bridge", "ip link delete uplink",
			`for port in $(ip -brief link | grep -o '^i[0-9a-f]*'); do ip link delete $port || true; done`,
		}, dice))
		return func() {}
	}},
	{"delete the host's rules", rules, false, func(_ *soak, node *lab.Node, _ uint) func() {
		node.Shell("nft flush ruleset")
		return func() {}
	}},
	{"delete the network's rules", rules, false, func(s *soak, node *lab.Node, dice uint) func() {
		restored := s.prober.strip(node.Name)
		inNetwork(node, pick([]string{"nft flush ruleset", "nft delete table ip hostler", `nft "flush chain ip hostler forward; delete chain ip hostler forward"`}, dice))
		// The fault beside this one may keep the agent from it, and be healed later.
		s.afterHealing = append(s.afterHealing, func() {
			lab.Eventually(s.t, func() error {
				has := inNetwork(node, "nft list ruleset")
				return lab.Unless(strings.Contains(has, "vmap @sources") && strings.Contains(has, "@senders"), "%s has only the rules:\n%s", node.Name, has)
			})
			lab.Eventually(s.t, func() error { return s.prober.hasStoppedLeaking(time.Second) }) // connections are ended after that
			restored()
		})
		return func() {}
	}},
}

func pick[T any](from []T, dice uint) T { return from[dice%uint(len(from))] }

// inNetwork runs a script in the namespace of the network default.
func inNetwork(node *lab.Node, script string) string {
	return node.Shell(`nsenter --net="$1/networks/1.netns" sh -ec "$2"`, node.Dir, script)
}

// drop has the switch lose the packets that match, so that nothing on the nodes shows it.
func (s *soak) drop(node *lab.Node, matches ...string) (heal func()) {
	s.Switch.Shell(`nft "$1"`, fmt.Sprintf("table bridge %s { chain lose { type filter hook forward priority 0; %s drop; }; }",
		node.Name, strings.ReplaceAll(strings.Join(matches, " drop; "), "$node", node.Address())))
	return func() { s.Switch.Shell(`nft delete table bridge "$1"`, node.Name) }
}

// fillDisk shrinks the filesystem to spare the machine's memory. For half the dice, the filler takes the reserve too.
func (s *soak) fillDisk(node *lab.Node, dice uint) (heal func()) {
	node.Shell(`mount -o remount,size=$(($(df -k --output=used "$1" | tail -1) + 80000))k "$1"`, node.Dir)
	const fill = `while cat /dev/zero >>"$1/filler" 2>/dev/null; [ "$2" = true ] && [ -e "$1/filler" ]; do sleep 0.2; done`
	filler := lab.Start(s.t, node.Command("sh", "-c", fill, "sh", node.Dir, strconv.FormatBool(dice%2 == 0)))
	return func() {
		filler.Kill()
		node.Shell(`rm -f "$1/filler"; mount -o remount,size="$2" "$1"`, node.Dir, diskSize)
		s.wasFull = append(s.wasFull, node)
	}
}

// A blow is a fault with all that the seed decides of it.
type blow struct {
	fault
	// at is a node's index, or the number of nodes for whichever leads.
	at    int
	dice  uint
	pause time.Duration
}

// A deck deals every fault once before it deals any again, mostly with one or two more on top.
type deck struct {
	random    *rand.Rand
	all, left []fault
}

func newDeck(t *testing.T, seed uint64, pattern string) *deck {
	wanted, err := regexp.Compile(pattern)
	lab.Check(t, err)
	all := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !wanted.MatchString(f.name) })
	lab.Check(t, lab.Unless(len(all) > 0, "no fault's name matches %q", pattern))
	return &deck{random: rand.New(rand.NewPCG(seed, 0)), all: all}
}

func (d *deck) draw() []blow {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.all)
		d.random.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	const nodes = servers + agents
	// The pauses lie on both sides of an election, a node's silence and an exclusive instance's fence.
	pauses := []time.Duration{200 * time.Millisecond, 2 * time.Second, 6 * time.Second, 16 * time.Second}
	blows := []blow{{d.left[0], min(d.random.IntN(nodes+2), nodes), d.random.Uint(), pick(pauses, d.random.Uint())}}
	for range d.random.IntN(3) {
		next := blow{pick(d.all, d.random.Uint()), d.random.IntN(nodes + 1), d.random.Uint(), pick(pauses, d.random.Uint())}
		switch d.random.IntN(4) {
		case 0, 1:
			next.at = blows[0].at
		case 2: // which may cost the quorum
			next.fault, next.at = blows[0].fault, d.random.IntN(servers)
		}
		blows = append(blows, next)
	}
	d.left = d.left[1:]
	return blows
}

// aim spares the last server and the last node all that is fatal, so that their processes show what leaks over the whole run.
func (s *soak) aim(b blow, leader int) *lab.Node {
	at := b.at
	if at == len(s.Nodes) {
		at = leader
	}
	if b.fatal && (at == servers-1 || at == len(s.Nodes)-1) {
		at--
	}
	return s.Nodes[at]
}

func (s *soak) leader() (at int) {
	lab.Eventually(s.t, func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), attemptPatience)
		defer cancel()
		nodes, err := s.clients[0].Nodes(ctx)
		at = slices.IndexFunc(nodes, func(n api.Node) bool { return n.Role == api.RoleLeader })
		return lab.Unless(at >= 0, "no server leads: %v", err)
	})
	return at
}
