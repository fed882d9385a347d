//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// The generated blueprints. Their instances stay, and their rules change each round.
var (
	reachBlueprints = []struct{ tenant, name, services string }{
		{"default", "a", "{x: {<<: *idle, count: 2}, y: {<<: *idle, networks: [default, back]}, z: {<<: *idle, networks: back}}"},
		{"default", "b", "{x: {<<: *idle, networks: [back, default]}}"},
		{"eng", "a", "{x: *idle, y: {<<: *idle, networks: [default, back]}}"},
	}
	reachWorkloads = []string{"default:a/x", "default:a/y", "default:a/z", "default:b/x", "eng:a/x", "eng:a/y"}
	reachPorts     = []string{"80", "81", "80/udp", "81/udp"}
)

func pick(random *rand.Rand, from []string, most int) (picked []string) {
	for _, at := range random.Perm(len(from))[:1+random.IntN(min(most, len(from)))] {
		picked = append(picked, from[at])
	}
	return picked
}

func randomRules(random *rand.Rand, key string) string {
	var own, rules []string
	for _, workload := range reachWorkloads {
		if name, ours := strings.CutPrefix(workload, key+"/"); ours {
			own = append(own, name)
		}
	}
	for range 1 + random.IntN(4) {
		from, to := pick(random, own, 2), pick(random, append([]string{"outside", lab.SwitchAddress, "198.51.100.0/25"}, reachWorkloads...), 3)
		if random.IntN(2) == 0 {
			from, to = pick(random, reachWorkloads, 3), from
		}
		rules = append(rules, fmt.Sprintf(`{from: ["%s"], to: ["%s"], ports: [%s]}`, strings.Join(from, `", "`), strings.Join(to, `", "`),
			strings.Join(pick(random, append([]string{"80-81", "79-80/udp", "all"}, reachPorts...), 2), ", ")))
	}
	return strings.Join(rules, ", ")
}

// Every instance sends real TCP and UDP to every instance and service, the switch and a node, and must get through exactly where reach says.
func TestPacketsAgreeWithReach(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 2)
	admin, random := c.Node("n1"), rand.New(rand.NewPCG(3, 3))
	admin.Must("tenant", "create", "eng")
	admin.Must("tenant", "grant", "eng", "nodes")
	admin.Must("--tenant", "eng", "image", "import", "busybox", lab.BusyboxTar())
	var instances []api.Instance
	outcomes := map[bool]int{}
	for round := range 6 {
		var files []string
		for _, b := range reachBlueprints {
			path := lab.Blueprint(t, fmt.Sprintf("name: %s\ntenant: %s\nnetworks: {back: {range: 10.5.0.0/24}}\nservices: %s\nallow: [%s]", b.name, b.tenant, b.services, randomRules(random, b.tenant+":"+b.name)))
			admin.Must("apply", "-f", path)
			files = append(files, "-f", path)
		}
		if round == 0 {
			instances = append(lab.JSON[[]api.Instance](admin, "ps"), lab.JSON[[]api.Instance](admin, "ps", "--tenant", "eng")...)
			for _, port := range []string{":80", ":81"} {
				for _, instance := range instances {
					for _, face := range instance.Interfaces {
						lab.NetOf(t, instance.PID).Echo(workloadOf(instance), face.Address+port)
					}
				}
				c.Switch.Net().Echo(lab.SwitchAddress, port)
				c.Node("n2").Net().Echo(c.Node("n2").Address(), c.Node("n2").Address()+port)
			}
		}
		var trying sync.WaitGroup
		caller := apiOf(t, admin)
		for _, from := range instances {
			for to, addresses := range targetsOf(admin, from, instances) {
				for _, port := range reachPorts {
					allowed := call[api.Reachability](caller, 200, fmt.Sprintf("GET /v1/reach?from=%s&to=%s&port=%s", workloadOf(from), to, port), "").Allowed
					if outcomes[allowed]++; random.IntN(20) == 0 {
						admin.Run(append([]string{"reach", workloadOf(from), to, port}, files...)...).Want(map[bool]int{true: 0, false: 1}[allowed || offlineOutside(admin, files, from, to, port)])
					}
					for _, address := range addresses {
						trying.Go(func() { checkPacket(t, from, to, address, port, allowed) })
					}
				}
			}
		}
		if trying.Wait(); t.Failed() {
			t.Fatalf("in round %d, with:\n%s", round, admin.Shell(`cat "$2" "$4" "$6"`, files...))
		}
	}
	if outcomes[true] < 100 || outcomes[false] < 100 {
		t.Fatalf("the generated rules are lopsided: %v", outcomes)
	}
}

// offlineOutside reports whether a node's address is allowed only because, with no cluster, it is taken for outside.
func offlineOutside(admin *lab.Node, files []string, from api.Instance, to, port string) bool {
	return to == "198.51.100.2" && admin.Run(append([]string{"reach", workloadOf(from), "outside", port}, files...)...).Status == 0
}

func workloadOf(i api.Instance) string { return i.Tenant + ":" + i.Blueprint + "/" + i.Workload }

// targetsOf returns the addresses to try for each end: those on a network that is shared with from, and else all.
func targetsOf(admin *lab.Node, from api.Instance, instances []api.Instance) map[string][]string {
	targets := map[string][]string{lab.SwitchAddress: {lab.SwitchAddress}, "198.51.100.2": {"198.51.100.2"}}
	for _, to := range instances {
		var shared, all []string
		for i, face := range to.Interfaces {
			addresses := []string{face.Address}
			if i == 0 && to.Index == 0 {
				addresses = append(addresses, admin.ServiceAddress(workloadOf(to)))
			}
			all = append(all, addresses...)
			for _, own := range from.Interfaces {
				if own.Network == face.Network && (own.Network == api.DefaultNetwork || from.Tenant == to.Tenant) {
					shared = append(shared, addresses...)
				}
			}
		}
		if len(shared) == 0 {
			shared = all
		}
		for _, address := range shared {
			// An instance's own address never leaves it.
			if !strings.Contains(fmt.Sprint(from.Interfaces), " "+address+"}") {
				targets[workloadOf(to)] = append(targets[workloadOf(to)], address)
			}
		}
	}
	return targets
}

func checkPacket(t *testing.T, from api.Instance, to, address, port string, allowed bool) {
	number, protocol, isUDP := strings.Cut(port, "/")
	if !isUDP {
		protocol = "tcp"
	}
	patience := map[bool]time.Duration{true: lab.Patience / 4, false: 3 * lab.Silence}[allowed]
	answer, err := lab.NetOf(t, from.PID).Try(protocol, address+":"+number, patience)
	// With ranges that overlap, another tenant's address may be somebody else's here.
	if arrived := err == nil && strings.HasPrefix(answer, to+" "); arrived != allowed {
		t.Errorf("%s to %s at %s on %s: reach says %v, and the packet got %q, %v", from.Name, to, address, port, allowed, answer, err)
	}
}
