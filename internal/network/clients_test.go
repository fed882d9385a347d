//go:build linux

package network

import (
	"net/netip"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestAGuestHasClientsOnlyWhileOthersAreConnectedToIt(t *testing.T) {
	l := newLab(t)
	l.allow("vm", "other")
	l.allow("other", "vm")
	vm, other := l.guest(api.Publish{Port: 8001, To: 8001, Protocol: api.TCP}), l.container("other", "b")
	hasNone := func() bool { return !l.nodes["a"].HasClients(vm.attachments) }
	l.connect(api.TCP, vm.path, other.path, other.service, 1001)
	l.connect(api.UDP, other.path, vm.path, vm.service, 1002)
	l.until("neither its own call nor a datagram counts", hasNone)
	for from, to := range map[string]netip.AddrPort{other.path: netip.AddrPortFrom(vm.service, 1003), l.outside: netip.AddrPortFrom(l.plan.Peers["c"].Address, 8001)} {
		c := l.connect(api.TCP, from, vm.path, to.Addr(), to.Port())
		if l.must(c.client.Close()); hasNone() {
			t.Errorf("%s, which has not been answered, does not count", c.name)
		}
		l.must(c.server.Close())
		l.until("a closed connection does not count", hasNone)
	}
	l.listen(vm.path, 1004)
	conn, err := l.nodes["a"].Dial(t.Context(), vm.attachments[0], 1004)
	l.must(err)
	defer conn.Close()
	if hasNone() {
		t.Error("a connection from the gateway, as the node's own ingress makes, does not count")
	}
}
