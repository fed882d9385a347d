//go:build linux

package network

import (
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/namespace"
)

// silence is how long a test listens for what must not come.
const silence = 200 * time.Millisecond

func TestAGuestIsUnderTheRules(t *testing.T) {
	l := newLab(t)
	l.allow("vm", "db")
	l.allow("vm", "vm")
	vm, db, secret := l.guest(), l.container("db", "b"), l.container("secret", "a")
	ports, err := l.nodes["a"].Ports(vm.attachments)
	want := Port{
		Tap: "tap0", Bridge: "br0", MAC: "02:48:0a:09:00:02", MTU: 1450,
		Address: netip.MustParsePrefix("10.9.0.2/17"), Gateway: netip.MustParseAddr("10.9.0.1"), Services: netip.MustParsePrefix("10.9.128.0/17"),
	}
	if err != nil || len(ports) != 1 || ports[0] != want {
		t.Errorf("the ports are %+v, %v; want %+v", ports, err, want)
	}
	if _, err := l.nodes["c"].Ports(vm.attachments); err == nil {
		t.Error("a node that is not on the network has a port on it")
	}
	l.must(namespace.InNet(vm.pathOn("a"), func() error {
		addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
		for _, address := range addresses {
			if !address.IP.IsLoopback() {
				t.Errorf("the instance's namespace has the address %s", address)
			}
		}
		return err
	}))

	if got := l.connect(api.TCP, vm.path, db.path, db.service, 80).server.RemoteAddr().String(); netip.MustParseAddrPort(got).Addr() != vm.address {
		t.Errorf("the guest's connection comes from %s", got)
	}
	l.connect(api.TCP, vm.path, vm.path, vm.service, 80)
	l.listen(secret.path, 80)
	if _, err := l.dial(api.TCP, vm.path, netip.AddrPortFrom(secret.address, 80), silence); err == nil {
		t.Error("the guest reached what no rule allows")
	}
	l.until("the drop is counted", func() bool { return l.nodes["a"].Drops(l.plan.Endpoints[vm.index].WorkloadKey()).Packets > 0 })
}

func TestRepairKeepsAnOpenTap(t *testing.T) {
	l := newLab(t)
	l.allow("vm", "db")
	vm, db := l.guest(), l.container("db", "a")
	c := l.connect(api.TCP, vm.path, db.path, db.address, 80)
	for _, name := range []string{"eth0", "br0"} {
		l.must(namespace.InNet(vm.pathOn("a"), func() error { return removeLink(&netlink.Handle{}, name) }))
		l.nodes["a"].Suspect(2)
		l.sync("a")
		l.converse(c, true)
	}
}

func TestDialNeedsNoRuleAndOutlivesASweep(t *testing.T) {
	l := newLab(t)
	vm := l.guest()
	listener := l.listen(vm.path, 80)
	client, err := l.nodes["a"].Dial(t.Context(), vm.attachments[0], 80)
	l.must(err)
	defer client.Close()
	server, err := listener.Accept()
	l.must(err)
	defer server.Close()
	if got := netip.MustParseAddrPort(server.RemoteAddr().String()).Addr(); got != back.Gateway() {
		t.Errorf("the connection comes from %s", got)
	}
	l.startAgent("a")
	l.sync("a")
	l.converse(talk{"the node's own", client, server}, false)
}

func TestAnAddressFollowsItsEndpoint(t *testing.T) {
	l := newLab(t)
	l.allow("near", "vm")
	l.allow("far", "vm")
	l.allow("vm", "far")
	vm, near, far := l.guest(), l.container("near", "a"), l.container("far", "c")
	talks := []talk{l.connect(api.UDP, near.path, vm.path, vm.service, 80), l.connect(api.UDP, far.path, vm.path, vm.address, 81)}
	out := l.connect(api.UDP, vm.path, far.path, far.address, 82)
	for _, move := range [][2]string{{"a", "b"}, {"b", "a"}} {
		from, to, endpoint := move[0], move[1], &l.plan.Endpoints[vm.index]
		endpoint.Bound = to
		l.sync()
		vm.attach(to)
		vm.plugged.Store(vm.taps[to])
		if say(out.client, out.server, silence) == nil {
			t.Errorf("the guest sends from %s before it is there", to)
		}
		endpoint.Node, endpoint.Bound = to, ""
		l.sync()
		// A datagram is sent only once, and the old port is still there.
		for _, c := range append(talks, out) {
			l.converse(c, true)
		}
		vm.detach(from)
	}
}
