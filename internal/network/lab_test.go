//go:build linux

package network

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/isolated"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

func TestMain(m *testing.M) { isolated.Main(m.Run) }

const patience = 10 * time.Second

// The instances are not on the default network, which every node has whether it needs it or not.
const testNetwork = "team/back"

var (
	back     = link.Network{Number: 2, Range: netip.MustParsePrefix("10.9.0.0/16")}
	outsider = netip.MustParseAddr("192.0.2.100")
)

// A lab is the nodes a, b and c on one switch, in whose namespace the outsider lives.
type lab struct {
	*testing.T
	dir     string
	plan    Plan
	outside string
	nodes   map[string]*node
}

type node struct {
	*Host
	path string
}

func (l *lab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func newLab(t *testing.T) *lab {
	l := &lab{T: t, dir: t.TempDir(), nodes: map[string]*node{}, plan: Plan{
		Peers:    map[string]link.Peer{},
		Networks: map[string]link.Network{api.DefaultNetwork: {Number: 1, Range: netip.MustParsePrefix("10.8.0.0/16")}, testNetwork: back},
		Policies: []link.Policy{{Tenant: "team", Blueprint: "shop"}},
	}}
	t.Cleanup(func() { l.must(namespace.UnmountBelow(l.dir)) })
	lan := l.space("outside")
	l.outside = lan.path
	l.must(lan.addBridge(bridgeName, ethernetMTU, macOf(outsider)))
	l.must(configure(lan.links, bridgeName, netip.PrefixFrom(outsider, 24), netip.Addr{}))
	for i, name := range []string{"a", "b", "c"} {
		machine, address := l.space(name), netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		l.must(addVeth(lan.links, "to-"+name, ethernetMTU, machine, "eth0", nil))
		l.must(lan.joinBridge(bridgeName, "to-"+name, ethernetMTU, func(netlink.Link) error { return nil }))
		l.must(configure(machine.links, "eth0", netip.PrefixFrom(address, 24), netip.Addr{}))
		l.plan.Peers[name] = link.Peer{Number: i + 1, Place: link.Place{Address: address, Addresses: []netip.Addr{address}}}
		l.nodes[name] = &node{path: machine.path}
		l.startAgent(name)
		t.Cleanup(func() { l.nodes[name].Close() })
	}
	return l
}

func (l *lab) space(name string) *space {
	s, err := openSpace(filepath.Join(l.dir, name+".netns"), bridgedSysctls)
	l.must(err)
	l.Cleanup(s.close)
	l.must(configure(s.links, "lo", netip.Prefix{}, netip.Addr{}))
	return s
}

// startAgent gives a node a new Host, which knows only what it finds in the kernel.
func (l *lab) startAgent(name string) {
	n := l.nodes[name]
	if n.Host != nil {
		n.Close()
	}
	l.must(namespace.InNet(n.path, func() (err error) {
		n.Host, err = Open(filepath.Join(l.dir, name), name, "boot")
		return err
	}))
}

// sync puts the plan in force on the named nodes in turn, or on all.
func (l *lab) sync(names ...string) {
	l.Helper()
	if len(names) == 0 {
		names = []string{"a", "b", "c"}
	}
	for _, name := range names {
		plan := l.plan
		plan.Self, plan.Endpoints = name, slices.Clone(plan.Endpoints)
		l.must(namespace.InNet(l.nodes[name].path, func() error {
			_, err := l.nodes[name].Sync(plan)
			return err
		}))
	}
}

func (l *lab) allow(from, to string) {
	l.plan.Policies[0].Rules = append(l.plan.Policies[0].Rules, api.Rule{From: []string{from}, To: []string{to}, Ports: []string{"all"}})
}

// An instance is the only one of its service. Its sockets belong in the namespace at path.
type instance struct {
	name, path       string
	index            int
	address, service netip.Addr
}

func (l *lab) declare(name, node string, publish ...api.Publish) instance {
	index := len(l.plan.Endpoints)
	i := instance{name, filepath.Join(l.dir, name+".netns"), index, netip.AddrFrom4([4]byte{10, 9, 0, byte(index + 2)}), netip.AddrFrom4([4]byte{10, 9, 128, byte(index + 2)})}
	workload := link.Workload{Tenant: "team", Blueprint: "shop", Workload: name}
	l.plan.Endpoints = append(l.plan.Endpoints, link.Endpoint{Workload: workload, Node: node, Ready: true, Interfaces: []link.Interface{{Network: testNetwork, Address: i.address}}})
	l.plan.Services = append(l.plan.Services, link.Service{Workload: workload, Publish: publish, Interfaces: []link.Interface{{Network: testNetwork, Address: i.service}}})
	l.sync()
	return i
}

func (l *lab) container(name, node string) instance {
	i := l.declare(name, node)
	l.must(l.nodes[node].Attach(i.path, []Attachment{{Network: back.Number, Address: i.address}}))
	return i
}

// A guest is a namespace with a tap of its own, whose frames are copied to and from a node's tap, as QEMU would.
type guest struct {
	instance
	lab         *lab
	attachments []Attachment
	card        *os.File
	// plugged is nil while the guest is paused.
	plugged atomic.Pointer[os.File]
	taps    map[string]*os.File
}

// guest starts the service vm on node a.
func (l *lab) guest(publish ...api.Publish) *guest {
	const name, node = "vm", "a"
	g := &guest{instance: l.declare(name, node, publish...), lab: l, taps: map[string]*os.File{}}
	g.attachments = []Attachment{{Network: back.Number, Address: g.address, Bridged: true}}
	port, inside := g.attach(node), l.space(name)
	g.card = l.openTap(inside.path, "eth0")
	device, err := inside.links.LinkByName("eth0")
	l.must(err)
	mac, err := net.ParseMAC(port.MAC)
	l.must(err)
	l.must(inside.links.LinkSetHardwareAddr(device, mac))
	l.must(inside.links.LinkSetMTU(device, port.MTU))
	l.must(configure(inside.links, "eth0", port.Address, port.Gateway))
	g.plugged.Store(g.taps[node])
	go copyFrames(g.card, g.plugged.Load)
	return g
}

func (g *guest) pathOn(node string) string { return filepath.Join(g.lab.dir, g.name+"-"+node+".netns") }

func (g *guest) attach(node string) Port {
	l := g.lab
	l.must(l.nodes[node].Attach(g.pathOn(node), g.attachments))
	ports, err := l.nodes[node].Ports(g.attachments)
	l.must(err)
	tap := l.openTap(g.pathOn(node), ports[0].Tap)
	g.taps[node] = tap
	go copyFrames(tap, func() *os.File {
		if g.plugged.Load() != tap {
			return nil
		}
		return g.card
	})
	// The kernel tells a bridge of a carrier in its own time, but at once if it is asked about the link.
	for _, name := range []string{ports[0].Tap, "eth0", ports[0].Bridge} {
		l.until(name+" is up", func() bool { return l.linkIn(g.pathOn(node), name).OperState == netlink.OperUp })
	}
	return ports[0]
}

func (g *guest) detach(node string) {
	g.taps[node].Close()
	g.lab.must(g.lab.nodes[node].Detach(g.pathOn(node), g.attachments))
}

func (l *lab) linkIn(path, name string) (found *netlink.LinkAttrs) {
	l.Helper()
	l.must(namespace.InNet(path, func() error {
		device, err := netlink.LinkByName(name)
		if err == nil {
			found = device.Attrs()
		}
		return err
	}))
	return found
}

func (l *lab) openTap(path, name string) *os.File {
	var fd int
	l.must(namespace.InNet(path, func() (err error) {
		fd, err = openTap(name)
		return err
	}))
	tap := os.NewFile(uintptr(fd), name)
	l.Cleanup(func() { tap.Close() })
	return tap
}

func copyFrames(from *os.File, to func() *os.File) {
	for frame := make([]byte, 1<<17); ; {
		size, err := from.Read(frame)
		if err != nil {
			return
		}
		if tap := to(); tap != nil {
			_, _ = tap.Write(frame[:size])
		}
	}
}

func (l *lab) until(what string, holds func() bool) {
	l.Helper()
	for deadline, tick := time.Now().Add(patience), time.Tick(5*time.Millisecond); !holds(); <-tick {
		if time.Now().After(deadline) {
			l.Fatal("waited in vain until", what)
		}
	}
}

// A talk is both ends of a connection.
type talk struct {
	name           string
	client, server net.Conn
}

func (l *lab) listen(path string, port uint16) (listener *net.TCPListener) {
	l.must(namespace.InNet(path, func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: int(port)})
		return err
	}))
	l.Cleanup(func() { _ = listener.Close() })
	l.must(listener.SetDeadline(time.Now().Add(patience)))
	return listener
}

func (l *lab) dial(protocol api.Protocol, path string, to netip.AddrPort, wait time.Duration) (conn net.Conn, err error) {
	err = namespace.InNet(path, func() (err error) {
		if conn, err = net.DialTimeout(string(protocol), to.String(), wait); err == nil {
			l.Cleanup(func() { conn.Close() })
		}
		return err
	})
	return conn, err
}

// connect opens a connection from one namespace, by way of an address, to the same port in another.
func (l *lab) connect(protocol api.Protocol, from, to string, address netip.Addr, port uint16) talk {
	l.Helper()
	c := talk{name: fmt.Sprintf("%s from %s to %s at %s:%d", protocol, filepath.Base(from), filepath.Base(to), address, port)}
	var err error
	if protocol == api.TCP {
		listener := l.listen(to, port)
		c.client, err = l.dial(protocol, from, netip.AddrPortFrom(address, port), patience)
		l.must(err)
		c.server, err = listener.Accept()
		l.must(err)
		l.must(listener.Close())
	} else {
		server := &answerer{}
		l.must(namespace.InNet(to, func() (err error) {
			server.UDPConn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
			return err
		}))
		c.server = server
		c.client, err = l.dial(protocol, from, netip.AddrPortFrom(address, port), patience)
		l.must(err)
	}
	l.Cleanup(func() { c.server.Close() })
	l.converse(c, true)
	return c
}

// An answerer writes to whoever it last read from.
type answerer struct {
	*net.UDPConn
	peer netip.AddrPort
}

func (a *answerer) Read(into []byte) (size int, err error) {
	size, a.peer, err = a.ReadFromUDPAddrPort(into)
	return size, err
}

func (a *answerer) Write(data []byte) (int, error) { return a.WriteToUDPAddrPort(data, a.peer) }

func say(from, to net.Conn, wait time.Duration) error {
	sent := fmt.Sprint(time.Now().UnixNano())
	if _, err := io.WriteString(from, sent); err != nil {
		return err
	}
	_ = to.SetReadDeadline(time.Now().Add(wait))
	heard := make([]byte, len(sent))
	if _, err := io.ReadFull(to, heard); err != nil || string(heard) == sent {
		return err
	}
	return fmt.Errorf("sent %q and heard %q", sent, heard)
}

func (l *lab) converse(c talk, clientFirst bool) {
	l.Helper()
	first, second := c.client, c.server
	if !clientFirst {
		first, second = second, first
	}
	if err := say(first, second, patience); err != nil {
		l.Fatalf("%s (client first: %t): %v", c.name, clientFirst, err)
	}
	if err := say(second, first, patience); err != nil {
		l.Fatalf("%s (client first: %t), in answer: %v", c.name, clientFirst, err)
	}
}
