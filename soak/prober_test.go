//go:build linux && soak

package soak

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

const (
	allowedPort, deniedPort = 7000, 7001
	probeEvery              = 50 * time.Millisecond
	// Besides nodes, a path may end outside, or start at a new instance of a pool.
	outside, newcomer = "outside", "a new instance"
)

type path struct{ from, to string }

// A span is of the prober's own clock.
type span struct{ from, to time.Duration }

type leak struct {
	path
	span
}

// A prober sends an allowed and a denied packet from every node to every node and to the outside, all the time.
type prober struct {
	began time.Time
	// addresses has that of each target, by its node.
	addresses map[string]string

	mu sync.Mutex
	// passed holds when the latest allowed packet to arrive was sent.
	passed map[path]time.Duration
	leaks  []leak
	// bare holds the times in which the test had taken a node's rules away.
	bare                   map[string][]span
	sent, arrived, excused int
}

func startProber(t *testing.T, c *lab.Cluster, residents map[string]api.Instance) *prober {
	p := &prober{began: time.Now(), addresses: map[string]string{outside: lab.SwitchAddress}, passed: map[path]time.Duration{}, bare: map[string][]span{}}
	senders := map[string]net.PacketConn{}
	p.listen(outside, c.Switch.Net())
	for _, instance := range residents {
		if inside := lab.NetOf(t, instance.PID); instance.Workload == "sender" {
			senders[instance.Node] = inside.ListenPacket(":0")
		} else {
			p.addresses[instance.Node] = instance.Address
			p.listen(instance.Node, inside)
		}
	}
	for from, conn := range senders {
		for to := range p.addresses {
			p.passed[path{from, to}] = 0
		}
		defer func() { go p.send(t, from, conn) }()
	}
	return p
}

func (p *prober) now() time.Duration { return time.Since(p.began) }

func (p *prober) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *prober) send(t *testing.T, from string, conn net.PacketConn) {
	for ; t.Context().Err() == nil; time.Sleep(probeEvery) {
		for _, address := range p.addresses {
			for _, port := range []int{deniedPort, allowedPort} {
				// Packets for a target that ARP cannot find fill the socket's buffer.
				_ = conn.SetWriteDeadline(time.Now().Add(probeEvery))
				if _, err := conn.WriteTo(fmt.Appendf(nil, "%s %d", from, p.now()), &net.UDPAddr{IP: net.ParseIP(address), Port: port}); err == nil && port == deniedPort {
					p.locked(func() { p.sent++ })
				}
			}
		}
	}
}

func (p *prober) listen(to string, in lab.Net) {
	receive := func(conn net.PacketConn, note func(path, time.Duration)) {
		for buffer := make([]byte, 64); ; {
			size, source, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if conn.LocalAddr().(*net.UDPAddr).Port == deniedPort {
				_, _ = conn.WriteTo(nil, source) // which makes it a connection, whose later packets no rule judges
			}
			var from string
			var sent time.Duration
			_, _ = fmt.Sscan(string(buffer[:size]), &from, &sent)
			p.locked(func() { note(path{from, to}, sent) })
		}
	}
	leaked := func(way path, sent time.Duration) { p.leaks = append(p.leaks, leak{way, span{sent, p.now()}}) }
	go receive(in.ListenPacket(fmt.Sprint(":", deniedPort)), leaked)
	go receive(in.ListenPacket(fmt.Sprint(":", allowedPort)), func(way path, sent time.Duration) { p.passed[way], p.arrived = sent, p.arrived+1 })
	go func(listener net.Listener) {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
			p.locked(func() { leaked(path{newcomer, to}, p.now()) })
		}
	}(in.Listen(fmt.Sprint(":", deniedPort)))
}

// passesSince shows that the denied packets had a way too.
func (p *prober) passesSince(moment time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for way, sent := range p.passed {
		if sent < moment.Sub(p.began) {
			return fmt.Errorf("allowed packets from %s do not reach %s", way.from, way.to)
		}
	}
	return nil
}

func (p *prober) hasStoppedLeaking(quiet time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return lab.Unless(len(p.leaks) == 0 || p.now()-p.leaks[len(p.leaks)-1].span.to > quiet, "denied packets still pass, though the rules are back")
}

// strip notes that a node has no rules until restored is called.
func (p *prober) strip(node string) (restored func()) {
	from := p.now()
	return func() { p.locked(func() { p.bare[node] = append(p.bare[node], span{from, p.now()}) }) }
}

// check excuses a packet only if no node on its way had rules.
func (p *prober) check(t *testing.T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.leaks {
		judges := func(end string) bool {
			return end != outside && end != newcomer && !slices.ContainsFunc(p.bare[end], func(bare span) bool { return bare.from <= l.span.to && l.span.from <= bare.to })
		}
		if judges(l.path.from) || judges(l.path.to) || l.path == (path{newcomer, outside}) {
			t.Errorf("a denied packet from %s reached %s at %s", l.path.from, l.path.to, p.began.Add(l.span.to).Format(time.StampMilli))
			break
		}
		p.excused++
	}
	p.leaks = nil
}

func (p *prober) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Sprintf("%d allowed packets arrived, and %d of %d denied ones, on ways whose rules were all deleted", p.arrived, p.excused, p.sent)
}
