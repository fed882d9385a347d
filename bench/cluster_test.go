//go:build linux

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// slowRounds is how often a slow measurement is repeated, whatever -benchtime says.
const slowRounds = 9

// BenchmarkFailover times from the leader's death to the end of a write through another server.
func BenchmarkFailover(b *testing.B) {
	for name, cluster := range map[string]func(*testing.B) *lab.Cluster{
		"embedded": func(b *testing.B) *lab.Cluster { return lab.StartCluster(b, 3, 0) },
		"stock":    func(b *testing.B) *lab.Cluster { return lab.NewCluster(b).UseStockEtcd().Grow(3, 0) },
	} {
		b.Run(name, func(b *testing.B) {
			c := cluster(b)
			var outages series
			for round := 0; b.Loop(); round++ {
				if round >= slowRounds {
					continue
				}
				leader, follower := c.Roles()
				heal := c.Cut(leader) // so that nobody is told by a reset
				outages.time(func() {
					leader.Daemon.Kill()
					follower.Must("tenant", "create", fmt.Sprint("t", round))
				})
				heal()
				c.AwaitWhole(leader.Up())
			}
			outages.report(b, "")
			b.ReportMetric(slices.Max(outages).Seconds()*1000, "worst-ms")
		})
	}
}

// BenchmarkOverlay runs iperf3 between instances on two nodes, and in turn between the nodes themselves.
func BenchmarkOverlay(b *testing.B) {
	c := lab.StartCluster(b, 1, 1)
	near, far := c.Node("n1"), c.Node("n2")
	c.Pin(far, "name: far\nservices: {sink: {kind: process, command: [iperf3, --server]}}")
	c.Pin(near, "name: near\nservices: {source: {kind: process, command: [sleep, infinity]}}\nallow: [{from: source, to: far/sink, ports: 5201}]")
	lab.Start(b, far.Command("iperf3", "--server", "--forceflush")).Stdout.Await(b, "listening")
	gigabits := func(client *exec.Cmd) float64 {
		var result struct {
			End struct {
				Received struct {
					Rate float64 `json:"bits_per_second"`
				} `json:"sum_received"`
			}
		}
		lab.Check(b, json.Unmarshal([]byte(lab.Start(b, client).Wait().Want(0).Stdout), &result))
		return result.End.Received.Rate / 1e9
	}
	var bare, overlay []float64
	for round := 0; b.Loop(); round++ {
		if round < slowRounds {
			bare = append(bare, gigabits(near.Command("iperf3", "--json", "--time", "2", "--client", far.Address())))
			overlay = append(overlay, gigabits(near.Hostler("exec", "near/source", "--", "iperf3", "--json", "--time", "2", "--client", "sink.far")))
		}
	}
	slices.Sort(bare)
	slices.Sort(overlay)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(bare[len(bare)/2], "bare-Gbit/s")
	b.ReportMetric(overlay[len(bare)/2], "overlay-Gbit/s")
	b.ReportMetric(100*overlay[len(bare)/2]/bare[len(bare)/2], "%of-bare")
}

// BenchmarkRuleChange times a new rule on five nodes: until a packet that it allows has passed on each, and until all have reported it.
func BenchmarkRuleChange(b *testing.B) {
	const nodes = 5
	c := lab.StartCluster(b, 3, nodes-3)
	admin := c.Node("n1")
	blueprint := func(port int) string {
		return lab.Blueprint(b, fmt.Sprintf("name: bench\nservices: {web: {<<: *idle, count: %d}}\nallow: [{from: web, to: web, ports: %d/udp}]", nodes, port))
	}
	admin.Must("apply", "-f", blueprint(1))
	instances := lab.JSON[[]api.Instance](admin, "ps")
	var fromCommand, fromRequest, reported series
	for port := 1000; b.Loop(); port++ {
		path, arrivals := blueprint(port), make([]time.Time, nodes)
		var probing sync.WaitGroup
		for i, target := range instances {
			heard := lab.NetOf(b, target.PID).ListenPacket(fmt.Sprint(":", port))
			sender, err := lab.NetOf(b, instances[(i+1)%nodes].PID).Dial(context.Background(), "udp", net.JoinHostPort(target.Address, fmt.Sprint(port)))
			lab.Check(b, err)
			probing.Go(func() {
				defer sender.Close()
				for arrivals[i].IsZero() {
					_, _ = sender.Write([]byte("?"))
					_ = heard.SetReadDeadline(time.Now().Add(5 * time.Millisecond))
					if _, _, err := heard.ReadFrom(make([]byte, 1)); err == nil {
						arrivals[i] = time.Now()
					}
				}
			})
		}
		began := time.Now()
		operation := lab.JSON[api.Operation](admin, "apply", "-f", path)
		probing.Wait()
		last := slices.MaxFunc(arrivals, time.Time.Compare)
		fromCommand, fromRequest = append(fromCommand, last.Sub(began)), append(fromRequest, last.Sub(operation.Started))
		reported = append(reported, operation.Ended.Sub(operation.Started))
	}
	fromRequest.report(b, "request-passes-")
	reported.report(b, "request-reported-")
	fromCommand.report(b, "command-passes-")
}
