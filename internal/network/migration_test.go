//go:build linux

package network

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

func (g *guest) endpoint() *link.Endpoint { return &g.lab.plan.Endpoints[g.index] }

// handOver does what comes before the switch, and leaves the guest paused.
func (g *guest) handOver(to string) {
	l, from := g.lab, g.endpoint().Node
	g.endpoint().Bound = to
	l.sync()
	g.attach(to)
	g.plugged.Store(nil)
	began := time.Now()
	flows, err := l.nodes[from].Flows(g.attachments)
	l.must(err)
	sent, err := json.Marshal(flows)
	l.must(err)
	var received []Flow
	l.must(json.Unmarshal(sent, &received))
	l.must(l.nodes[to].AdoptFlows(g.attachments, from, received))
	l.Logf("%d flows went from %s to %s in %v", len(flows), from, to, time.Since(began))
}

// arrive resumes the guest as soon as its new node knows, and before the others do.
func (g *guest) arrive() {
	from, to := g.endpoint().Node, g.endpoint().Bound
	g.endpoint().Node, g.endpoint().Bound = to, ""
	g.lab.sync(to)
	g.plugged.Store(g.taps[to])
	g.lab.sync()
	g.detach(from)
}

func (g *guest) migrate(to string) {
	g.handOver(to)
	g.arrive()
}

// busyGuest returns a guest on node a with connections of every kind, each on a port of its own.
func busyGuest(l *lab, protocols ...api.Protocol) (vm *guest, talks []talk) {
	var published []api.Publish
	for _, protocol := range protocols {
		for port := 8001; port <= 8003; port++ {
			published = append(published, api.Publish{Port: port, To: port, Protocol: protocol})
		}
	}
	l.allow("vm", "vm")
	l.allow("vm", api.Outside)
	vm = l.guest(published...)
	port := uint16(1000)
	connect := func(from, to string, address netip.Addr) {
		for _, protocol := range protocols {
			port++
			talks = append(talks, l.connect(protocol, from, to, address, port))
		}
	}
	for i, node := range []string{"a", "b", "c"} {
		l.allow("vm", "on-"+node)
		l.allow("on-"+node, "vm")
		other := l.container("on-"+node, node)
		connect(vm.path, other.path, other.address)
		connect(vm.path, other.path, other.service)
		connect(other.path, vm.path, vm.address)
		connect(other.path, vm.path, vm.service)
		for _, protocol := range protocols {
			talks = append(talks, l.connect(protocol, l.outside, vm.path, l.plan.Peers[node].Address, uint16(8001+i)))
		}
	}
	connect(vm.path, vm.path, vm.service)
	return vm, append(talks, l.connect(api.TCP, vm.path, l.outside, outsider, 443))
}

func TestConnectionsGoOnWhoeverSpeaksFirst(t *testing.T) {
	for _, clientFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("client first ", clientFirst), func(t *testing.T) {
			l := newLab(t)
			vm, talks := busyGuest(l, api.TCP, api.UDP)
			for _, node := range []string{"b", "c", "a", "b"} {
				vm.migrate(node)
				for _, c := range talks {
					l.converse(c, clientFirst)
				}
				// A new agent sweeps all flows.
				for name := range l.nodes {
					l.startAgent(name)
				}
				l.sync()
				for _, c := range talks {
					l.converse(c, false)
				}
			}
		})
	}
}

func TestAnAbandonedMigrationDisturbsNothing(t *testing.T) {
	l := newLab(t)
	vm, talks := busyGuest(l, api.TCP, api.UDP)
	vm.handOver("b")
	vm.endpoint().Bound = ""
	vm.plugged.Store(vm.taps["a"])
	vm.detach("b")
	l.sync()
	for _, c := range talks {
		l.converse(c, false)
	}
	vm.migrate("b")
	for _, c := range talks {
		l.converse(c, false)
	}
}

func TestStreamsArriveWhole(t *testing.T) {
	l := newLab(t)
	vm, talks := busyGuest(l, api.TCP)
	block := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	moved := make(chan struct{})
	var streams errgroup.Group
	for _, c := range talks {
		l.must(errors.Join(c.client.SetDeadline(time.Now().Add(3*patience)), c.server.SetDeadline(time.Now().Add(3*patience))))
		go func() { _, _ = io.Copy(c.server, c.server) }()
		streams.Go(func() error {
			for echo, last := make([]byte, len(block)), false; !last; {
				select {
				case <-moved:
					last = true
				default:
				}
				_, err := c.client.Write(block)
				if err == nil {
					_, err = io.ReadFull(c.client, echo)
				}
				if err != nil || !bytes.Equal(echo, block) {
					return fmt.Errorf("%s is broken: %w", c.name, err)
				}
			}
			return nil
		})
	}
	vm.migrate("b")
	close(moved)
	l.must(streams.Wait())
}

func sourceOf(c talk) string {
	if server, ok := c.server.(*answerer); ok {
		return server.peer.Addr().String()
	}
	return c.server.RemoteAddr().(*net.TCPAddr).IP.String()
}

func TestOnlyOldTCPConnectionsTakeTheDetour(t *testing.T) {
	l := newLab(t)
	l.allow("vm", api.Outside)
	vm := l.guest()
	tcp, udp := l.connect(api.TCP, vm.path, l.outside, outsider, 443), l.connect(api.UDP, vm.path, l.outside, outsider, 443)
	vm.migrate("b")
	l.startAgent("a")
	l.sync("a")
	l.converse(tcp, false)
	l.converse(udp, true)
	fresh := l.connect(api.TCP, vm.path, l.outside, outsider, 444)
	if got := fmt.Sprint([]string{sourceOf(tcp), sourceOf(udp), sourceOf(fresh)}); got != "[192.0.2.1 192.0.2.2 192.0.2.2]" {
		t.Errorf("the old TCP, the old UDP and a new connection come from %s", got)
	}
	l.must(errors.Join(tcp.client.Close(), tcp.server.Close()))
	l.until("the old node leaves the network", func() bool {
		l.sync("a")
		return namespace.Identity(l.nodes["a"].namespacePath(back.Number)) == 0
	})
}

func TestAdoptedConnectionsStayUnderTheRules(t *testing.T) {
	l := newLab(t)
	l.allow("vm", api.Outside)
	l.allow("vm", "db")
	vm, db := l.guest(), l.container("db", "c")
	talks := []talk{l.connect(api.TCP, vm.path, l.outside, outsider, 443), l.connect(api.TCP, vm.path, db.path, db.service, 80)}
	vm.migrate("b")
	l.plan.Policies = nil
	l.sync("b")
	for _, c := range talks {
		if err := say(c.client, c.server, silence); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s outlives its rule: %v", c.name, err)
		}
	}
}

func TestAMarkMovesWithItsFlow(t *testing.T) {
	l := newLab(t)
	l.plan.Policies[0].Rules = []api.Rule{{From: []string{"vm"}, To: []string{"time.example"}, Ports: []string{"123/udp"}}}
	vm := l.guest()
	vm.handOver("b")
	from, to := netip.AddrPortFrom(vm.address, 5000), netip.AddrPortFrom(outsider, 123)
	named := Flow{
		Network: back.Number, Protocol: api.UDP, From: from, Asked: to, Reached: to, Seen: netip.MustParseAddrPort("169.254.212.6:5000"),
		Mark: patternMark("time.example"), Seconds: 100, Answered: true,
	}
	unnamed := named
	unnamed.From, unnamed.Mark = netip.AddrPortFrom(vm.address, 5001), 0
	l.must(l.nodes["b"].AdoptFlows(vm.attachments, "a", []Flow{unnamed, named, named, {Network: back.Number}}))
	vm.arrive()
	flows, err := l.nodes["b"].Flows(vm.attachments)
	if err != nil || len(flows) != 1 || flows[0].From != from || flows[0].Mark != named.Mark {
		t.Errorf("the new node has %+v, %v", flows, err)
	}
}

func TestWhatComesDuringThePauseIsRelayed(t *testing.T) {
	l := newLab(t)
	vm := l.guest(api.Publish{Port: 80, To: 80, Protocol: api.TCP})
	l.listen(vm.path, 80)
	vm.handOver("b")
	connected := make(chan error, 1)
	go func() {
		_, err := l.dial(api.TCP, l.outside, netip.AddrPortFrom(l.plan.Peers["a"].Address, 80), patience)
		connected <- err
	}()
	l.until("the old node has taken the connection", func() (taken bool) {
		l.must(withTracker(l.nodes["a"].namespacePath(back.Number), func(t tracker) error {
			flows, err := t.list()
			taken = len(flows) > 0
			return err
		}))
		return taken
	})
	vm.arrive()
	l.must(<-connected)
}

func TestAFloatingAddressKeepsItsConnections(t *testing.T) {
	l := newLab(t)
	l.allow(api.Outside, "vm")
	vm, floating := l.guest(), netip.MustParseAddr("192.0.2.200")
	l.plan.Networks["lan"] = link.Network{Number: 3, Range: netip.MustParsePrefix("192.0.2.192/26"), Floating: true}
	l.plan.Services[vm.index].Floating = []link.Interface{{Network: "lan", Address: floating}}
	l.sync()
	c := l.connect(api.TCP, l.outside, vm.path, floating, 80)
	vm.migrate("b")
	l.converse(c, false)
}

func TestThousandsOfFlowsMove(t *testing.T) {
	l := newLab(t)
	l.allow("vm", "db")
	vm, db := l.guest(), l.container("db", "c")
	const many = mostFlows + 100
	l.must(withTracker(l.nodes["a"].namespacePath(back.Number), func(t tracker) (err error) {
		for port := range uint16(many) {
			from := netip.AddrPortFrom(vm.address, 10000+port)
			err = errors.Join(err, t.create(Flow{
				Protocol: api.UDP, From: from, Seen: from, Asked: netip.AddrPortFrom(db.service, 80), Reached: netip.AddrPortFrom(db.address, 80), Seconds: 100,
			}))
		}
		return err
	}))
	c := l.connect(api.TCP, vm.path, db.path, db.service, 80)
	vm.migrate("b")
	l.converse(c, false)
	l.must(withTracker(l.nodes["b"].namespacePath(back.Number), func(tracked tracker) error {
		flows, err := tracked.list()
		if len(flows) != mostFlows {
			t.Errorf("%d of %d flows moved", len(flows), many)
		}
		return err
	}))
}
