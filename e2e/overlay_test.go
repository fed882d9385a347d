//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestServicesAcrossNodes(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 2)
	admin := c.Node("n1")
	blueprint := func(rules string) string {
		return "name: shop\nservices: {db: {<<: *idle, count: 3, publish: ['8080:80', '8080:80/udp']}, other: *idle}\nallow: [" + rules + "]"
	}
	admin.Apply(blueprint("{from: db, to: db, ports: [80, 80/udp]}"))
	all, service, db := admin.Instances(), admin.ServiceAddress("shop/db"), admin.Inside("shop/db-0")
	for name, instance := range all {
		lab.NetOf(t, instance.PID).Echo(name, ":80")
	}
	evenly := func(from lab.Net, protocol, address string) {
		t.Helper()
		answers := map[string]int{}
		for range 6 {
			name, _ := from.Reaches(protocol, address)
			answers[name]++
		}
		equal(t, protocol+" answers from "+address, answers, map[string]int{"shop/db-0": 2, "shop/db-1": 2, "shop/db-2": 2})
	}
	for _, protocol := range protocols {
		evenly(db, protocol, service+":80")
		for _, node := range c.Nodes {
			evenly(c.Switch.Net(), protocol, node.Address()+":8080")
			evenly(node.Net(), protocol, "127.0.0.1:8080")
		}
		resolver := strings.Fields(admin.Sh("shop/db", "grep nameserver /etc/resolv.conf"))[1]
		var targets []string
		for _, record := range ask(t, db, protocol, resolver, "_http._tcp.db", dns.TypeSRV).Answer {
			targets = append(targets, strings.Join(strings.Fields(record.String())[6:], " "))
		}
		equal(t, "SRV records", targets, []string{"80 db-0.shop.", "80 db-1.shop.", "80 db-2.shop."})
	}
	_, source := db.Reaches("tcp", all["shop/db-1"].Address+":80")
	equal(t, "the source on another node", source, all["shop/db-0"].Address)
	equal(t, "the MTU", admin.Sh("shop/db-0", "cat /sys/class/net/eth0/mtu"), "1450")

	admin.Inside("shop/other-0").Dropped("tcp", service+":5432")
	lab.Contains(t, admin.Must("why", "shop/other"), "dropped, because no rule allows them: 1", "refused: shop/db on 5432 (1)")

	// A flow follows neither an instance that has gone nor a rule that has.
	flows := map[string]net.Conn{}
	for range 3 {
		conn, err := db.Dial(t.Context(), "udp", service+":80")
		lab.Check(t, err)
		defer conn.Close()
		answer, err := lab.Ask(conn, lab.Patience)
		lab.Check(t, err)
		flows[strings.Fields(answer)[0]] = conn
	}
	admin.Must("scale", "shop/db", "2")
	_, err := lab.Ask(flows["shop/db-2"], lab.Patience)
	lab.Check(t, err)
	admin.Apply(blueprint(""))
	if answer, err := lab.Ask(flows["shop/db-1"], lab.Silence); err == nil {
		t.Fatalf("the old flow still answers: %s", answer)
	}
}

func TestTheOverlayIsPutBackAndChecked(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin, node := c.Node("n1"), c.Node("n2")
	admin.Apply("name: shop\nservices: {db: {<<: *idle, count: 2}}\nallow: [{from: db, to: db, ports: 80}]")
	all, near := admin.Instances(), admin.Inside("shop/db-0")
	admin.Inside("shop/db-1").Echo("far", ":80")
	for _, damage := range []string{
		"ip link delete overlay", "ip link delete bridge", "ip link set overlay down", "nft flush ruleset", "nft flush map ip hostler sources",
		`ip link delete "$(ip -brief link | grep -o '^i[0-9a-f]*')"`, `bridge fdb show dev overlay | while read mac rest; do bridge fdb delete $mac dev overlay self || true; done`,
	} {
		node.Shell(`nsenter --net="$1/networks/1.netns" sh -ec "$2"`, node.Dir, damage)
		lab.Eventually(t, func() error {
			_, err := near.Try("tcp", all["shop/db-1"].Address+":80", lab.Silence)
			rules := node.Shell(`nsenter --net="$1/networks/1.netns" nft list ruleset`, node.Dir)
			return lab.Unless(err == nil && strings.Count(rules, "jump from-") == 2, "after %s: %v, with:\n%s", damage, err, rules)
		})
	}
	near.Dropped("tcp", all["shop/db-1"].Address+":81")

	// A connection that has slipped through while rules were missing ends when they are back.
	admin.Inside("shop/db-1").Echo("far", ":82")
	for _, n := range c.Nodes {
		n.Daemon.Signal(syscall.SIGSTOP)
		n.Shell(`nsenter --net="$1/networks/1.netns" nft "flush chain ip hostler forward; delete chain ip hostler forward"`, n.Dir)
	}
	slipped, err := near.Dial(t.Context(), "tcp", all["shop/db-1"].Address+":82")
	lab.Check(t, err)
	defer slipped.Close()
	for _, n := range c.Nodes {
		n.Daemon.Signal(syscall.SIGCONT)
	}
	lab.Eventually(t, func() error {
		_, err := lab.Ask(slipped, lab.Silence)
		return lab.Unless(err != nil, "the connection still answers")
	})

	lab.Contains(t, admin.Must("doctor"), "every node with full-size packets")
	node.Shell("nft 'add table ip theirs; add chain ip theirs input { type filter hook input priority 0; }; add rule ip theirs input udp dport 4789 drop'")
	lab.Contains(t, admin.Run("doctor").Want(1).Stdout, "no VXLAN packet comes back from n2; open UDP port 4789")
	node.Shell("nft delete table ip theirs")
	c.Switch.Shell("ip link set n2 mtu 1400")
	lab.Contains(t, admin.Run("doctor").Want(1).Stdout, "full-size ones of 1500 bytes do not")
	node.Shell("ip link set eth0 mtu 1400")
	lab.Eventually(t, func() error {
		mtus := admin.Sh("shop/db-0", "cat /sys/class/net/eth0/mtu") + admin.Sh("shop/db-1", "cat /sys/class/net/eth0/mtu")
		return lab.Unless(mtus == "13501350", "the MTUs are %s", mtus)
	})
	admin.Must("doctor")
}

// frame returns an Ethernet frame with a UDP datagram to port 9 inside.
func frame(to, from api.Instance, kind []byte, text string) []byte {
	ip := func(i api.Instance) []byte { return net.ParseIP(i.Address).To4() }
	mac := func(i api.Instance) []byte { return append([]byte{2, 0x48}, ip(i)...) }
	header := slices.Concat([]byte{0x45, 0, 0, byte(28 + len(text)), 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, ip(from), ip(to))
	sum := 0
	for pair := range slices.Chunk(header, 2) {
		sum += int(pair[0])<<8 | int(pair[1])
	}
	sum = ^(sum&0xffff + sum>>16)
	header[10], header[11] = byte(sum>>8), byte(sum)
	return slices.Concat(mac(to), mac(from), kind, header, []byte{0, 9, 0, 9, 0, byte(8 + len(text)), 0, 0}, []byte(text))
}

// raw opens a socket for whole frames on an instance's link.
func raw(t *testing.T, inside lab.Net) (fd int) {
	lab.Check(t, inside.Do(func() error {
		const everyProtocol = unix.ETH_P_ALL << 8
		device, err := net.InterfaceByName("eth0")
		if err == nil {
			fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, everyProtocol)
		}
		if err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: device.Index})
	}))
	t.Cleanup(func() { _ = unix.Close(fd) })
	lab.Check(t, unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(lab.Patience)))))
	return fd
}

func TestThereIsNoWayRoundTheRules(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin := c.Node("n1")
	c.Pin(c.Node("n2"), "name: far\nservices: {db: *idle}")
	c.Pin(admin, `
		name: near
		services: {web: *idle, db: *idle, rogue: *idle}
		allow: [{from: web, to: [db, far/db], ports: 9/udp}, {from: rogue, to: [outside, 198.51.100.0/24], ports: all}]`)
	all := admin.Instances()
	web, rogue := all["near/web-0"], all["near/rogue-0"]
	ipv4, vlan, ipv6 := []byte{8, 0}, []byte{0x81, 0, 0, 5, 8, 0}, []byte{0x86, 0xdd}
	vxlan := []byte{8, 0, 0, 0, 0x48, 0, 1, 0}
	for _, name := range []string{"near/db-0", "far/db-0"} {
		db, heard, sender := all[name], raw(t, admin.Inside(name)), raw(t, admin.Inside(rogue.Name))
		ownMAC := frame(db, web, ipv4, "FORGED address")
		copy(ownMAC[6:12], frame(db, rogue, ipv4, "")[6:12])
		claim := slices.Concat(frame(db, rogue, []byte{8, 6}, "")[:14], []byte{0, 1, 8, 0, 6, 4, 0, 2}, ownMAC[6:12], net.ParseIP(web.Address).To4(), ownMAC[:6], net.ParseIP(db.Address).To4(), []byte("FORGED ARP"))
		for _, forged := range [][]byte{
			frame(db, rogue, ipv4, "FORGED nothing"), frame(db, web, ipv4, "FORGED MAC"), ownMAC, claim, frame(db, rogue, vlan, "FORGED tag"), frame(db, rogue, ipv6, "FORGED IPv6"),
		} {
			_, err := unix.Write(sender, forged)
			lab.Check(t, err)
		}
		for _, from := range []lab.Net{admin.Inside(rogue.Name), c.Switch.Net()} {
			conn, err := from.Dial(t.Context(), "udp", c.Node(db.Node).Address()+":4789")
			lab.Check(t, err)
			_, err = conn.Write(slices.Concat(vxlan, frame(db, web, ipv4, "FORGED VXLAN")))
			lab.Check(t, err)
			lab.Check(t, conn.Close())
		}
		// The same frame from its owner arrives, and nothing before it.
		_, err := unix.Write(raw(t, admin.Inside(web.Name)), frame(db, web, ipv4, "honest"))
		lab.Check(t, err)
		for got := ""; !strings.HasSuffix(got, "honest"); {
			buffer := make([]byte, 2000)
			size, err := unix.Read(heard, buffer)
			if errors.Is(err, unix.EINTR) {
				continue
			}
			lab.Check(t, err)
			if got = string(buffer[:size]); strings.Contains(got, "FORGED") {
				t.Fatalf("%s got %q", name, got)
			}
		}
	}
}

func TestNamedNetworksAndTenants(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin := c.Node("n1")
	before := c.Node("n2").Snapshot()
	admin.Must("tenant", "create", "eng/web")
	admin.Must("--tenant", "eng/web", "image", "import", "busybox", lab.BusyboxTar())
	// Two tenants have a network with one name and one range.
	blueprint := func(tenant, rule string) string {
		return fmt.Sprintf(`
			name: shop
			tenant: %s
			networks: {back: {range: 10.5.0.0/24}}
			services:
				web: {<<: *idle, networks: [default, back]}
				db: {<<: *idle, count: 2, networks: back, command: [sh, -c, 'echo %[1]s >/tmp/index.html; exec httpd -f -h /tmp'], health: {tcp: 80}}
				front: {<<: *idle, command: [sh, -c, 'echo %[1]s >/tmp/index.html; exec httpd -f -h /tmp'], health: {tcp: 80}}
			allow: [{from: [web, front], to: db, ports: 80}, %s]`, tenant, rule)
	}
	admin.Apply(blueprint("default", "{from: web, to: 'eng/web:shop/front', ports: [80, 81]}"))
	admin.Apply(blueprint("eng/web", "{from: web, to: db, ports: 81}"))
	equal(t, "both databases' addresses", admin.ServiceAddress("shop/db"), admin.ServiceAddress("eng/web:shop/db"))
	for tenant, ref := range map[string]string{"default": "shop/web", "eng/web": "eng/web:shop/web"} {
		equal(t, "pages", admin.Sh(ref, "for name in db db db-0 db-1; do wget -qO- http://$name; done"), strings.Repeat(tenant+"\n", 3)+tenant)
	}
	admin.Run("exec", "shop/front", "--", "nslookup", "db").Want(1)
	lab.Contains(t, admin.Run("reach", "shop/front", "shop/db", "80").Want(1).Stdout, "no common network")

	theirs := admin.ServiceAddress("eng/web:shop/front")
	admin.Inside("shop/web-0").Dropped("tcp", theirs+":80")
	lab.Contains(t, admin.Run("reach", "shop/web", "eng/web:shop/front", "80").Want(1).Stdout, "needs both")
	admin.Apply(blueprint("eng/web", "{from: 'default:shop/web', to: front, ports: 80}"))
	equal(t, "the other tenant's page", admin.Sh("shop/web", "wget -qO- http://front.shop.web.eng"), "eng/web")
	admin.Inside("shop/web-0").Dropped("tcp", theirs+":81")

	admin.Must("network", "create", "clash", "--range", "10.5.0.0/25")
	admin.TryApply("name: bad\nservices: {web: {<<: *idle, networks: [back, clash]}}").Want(2, "overlap")
	admin.TryApply("name: bad\nservices: {web: {<<: *idle, networks: [nothing]}}").Want(2, `no network "nothing"`)
	admin.Run("network", "rm", "back").Want(1, "in use by shop")
	admin.Run("tenant", "rm", "eng/web").Want(1, "still has blueprints")
	admin.Must("destroy", "shop")
	admin.Must("destroy", "eng/web:shop")
	admin.Must("network", "rm", "clash")
	lab.Eventually(t, func() error {
		now := c.Node("n2").Snapshot()
		return lab.Unless(len(lab.JSON[[]api.Network](admin, "network", "ls")) == 1 && now == before, "a network is left; the node had:\n%s\nand has:\n%s", before, now)
	})
}

func TestAFloatingAddressFollowsItsInstance(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin, world := c.Node("n1"), c.Switch.Net()
	const blueprint = `
		name: shop
		networks: {lan: {range: 198.51.100.64/31, floating: true}}
		services: {db: {<<: *idle, floating: lan}, friend: {<<: *idle, count: 2}, stranger: {<<: *idle, count: 2}}
		allow: [{from: [outside, 198.51.100.0/24, friend], to: db, ports: [80, 80/udp]}, {from: stranger, to: [outside, 198.51.100.0/24], ports: all}]`
	admin.Apply(blueprint)
	admin.Run("scale", "shop/db", "3").Want(2, "has 2 addresses")
	macs := map[string]bool{}
	for range 2 {
		db := admin.Instances()["shop/db-0"]
		equal(t, "the floating address", db.Floating, "198.51.100.64")
		lab.NetOf(t, db.PID).Echo(db.ID, ":80")
		lab.NetOf(t, db.PID).Echo(db.ID, ":81")
		// The switch's entry changes with no packet of its own, so by the announcement.
		if mac := strings.TrimSpace(c.Node(db.Node).Shell("ip -brief link show eth0 | awk '{print $3}'")); len(macs) > 0 {
			lab.Contains(t, c.Switch.Shell("ip neighbour show 198.51.100.64"), mac)
		} else {
			macs[mac] = true
		}
		for _, protocol := range protocols {
			name, source := world.Reaches(protocol, db.Floating+":80")
			equal(t, "the answer", []string{name, source}, []string{db.ID, lab.SwitchAddress})
		}
		admin.Net().Reaches("tcp", db.Floating+":80")
		admin.Must("reach", lab.SwitchAddress, db.Floating, "80")
		admin.Run("reach", lab.SwitchAddress, db.Floating, "81").Want(1)
		for _, index := range []string{"-0", "-1"} {
			admin.Inside("shop/friend"+index).Reaches("tcp", db.Floating+":80")
			admin.Inside("shop/stranger"+index).Dropped("tcp", db.Floating+":80")
		}
		admin.Must("reach", "shop/friend", db.Floating, "80")
		admin.Run("reach", "shop/stranger", db.Floating, "80").Want(1)
		admin.Run("reach", "shop/stranger", "198.51.100.65", "80").Want(1)
		world.Dropped("tcp", db.Floating+":81")
		world.Dropped("tcp", db.Floating+":7460")
		admin.Must("node", "drain", db.Node)
		admin.Must("node", "resume", db.Node)
	}
	for _, node := range c.Nodes {
		node.Down()
		equal(t, "what is left", node.Shell("ip neighbour show proxy; ip route show 198.51.100.64; ss -Hlun"), "")
	}
}

func TestANodeWithOldRulesOpensNothingNew(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin, stale := c.Node("n1"), c.Node("n2")
	c.Pin(admin, "name: shop\nservices: {web: {<<: *idle, publish: '8080:80'}}")
	admin.Inside("shop/web-0").Echo("web", ":80")
	stale.Daemon.Kill()
	c.Switch.Net().Reaches("tcp", stale.Address()+":8080")
	admin.Apply("name: shop\nservices: {web: *idle}")
	c.Switch.Net().Dropped("tcp", stale.Address()+":8080")
}

func TestRulesByName(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode()
	neighbour := node.AddNeighbour()
	hosts := map[string]string{"api.example.com.": "203.0.113.1", "a.b.cdn.example.": "203.0.113.2", "other.example.com.": "203.0.113.3", "node.cdn.example.": lab.HostAddress}
	neighbour.Shell("ip route add local 203.0.113.0/24 dev lo")
	neighbour.Net().Echo("far", ":443")
	node.Net().Echo("node", ":443")
	asked := serveNames(node.Net(), func(name string) string { return hosts[name] })
	blueprint := func(targets string) string {
		return "name: shop\nservices: {web: {<<: *idle, count: 2}}\nallow: [{from: web, to: [" + targets + "], ports: 443}]"
	}
	node.Up().ImportBusybox().Apply(blueprint(`API.example.com, "*.cdn.example"`))
	web, resolver := node.Inside("shop/web-0"), strings.Fields(node.Sh("shop/web", "grep nameserver /etc/resolv.conf"))[1]
	web.Dropped("tcp", "203.0.113.1:443")
	equal(t, "a name that no rule has", lookUp(t, web, "udp", resolver, "other.example.com"), "NXDOMAIN")
	var open []net.Conn
	for _, name := range []string{"api.example.com", "a.b.cdn.example"} {
		conn, err := web.Dial(context.Background(), "tcp", lookUp(t, web, "udp", resolver, name)+":443")
		lab.Check(t, err)
		defer conn.Close()
		open = append(open, conn)
	}
	equal(t, "the first query that the host's resolver got", <-asked, "api.example.com.")
	web.Dropped("tcp", "203.0.113.1:80")
	web.Dropped("tcp", lookUp(t, web, "udp", resolver, "node.cdn.example")+":443")
	node.Inside("shop/web-1").Dropped("tcp", "203.0.113.1:443")

	// Answers are admitted without the agent, and outlast its return.
	node.Daemon.Kill()
	other := lab.NetOf(t, node.Cgroup().Child(node.Up().Instances()["shop/web-1"].ID).Processes()[0])
	web.Reaches("tcp", "203.0.113.1:443")
	node.Daemon.Kill()
	other.Reaches("tcp", lookUp(t, other, "tcp", resolver, "api.example.com")+":443")

	node.Up().Apply(blueprint(`"*.cdn.example"`))
	_, withdrawn := lab.Ask(open[0], lab.Silence)
	_, kept := lab.Ask(open[1], lab.Patience)
	equal(t, "whether the connections fail", []bool{withdrawn != nil, kept != nil}, []bool{true, false})
	node.Must("reach", "shop/web", "x.cdn.example", "443")
	node.Run("reach", "shop/web", "cdn.example", "443").Want(1)
}
