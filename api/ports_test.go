package api_test

import (
	"fmt"
	"testing"

	"github.com/hostler/hostler/api"
)

func TestParsePortRange(t *testing.T) {
	checkParser(t, api.ParsePortRange, map[string]string{
		"80": "80", "80/TCP": "80", "80-80": "80", "53/udp": "53/udp", "1-65535/udp": "1-65535/udp", "80 - 90": "80-90", "ALL": "all",
		"": "!not a port", "0": "!not a port", "65536": "!not a port", "80-": "!not a port", "1-2-3": "!not a port", "all/udp": "!not a port",
		"90-80": "!write 80-90", "80/sctp": "!unknown protocol",
	})
}

func TestPortRangeContains(t *testing.T) {
	ports, all := api.PortRange{Protocol: api.TCP, First: 80, Last: 90}, api.PortRange{Protocol: api.AllProtocols}
	for port, want := range map[int]bool{79: false, 80: true, 90: true, 91: false} {
		if ports.Contains(api.TCP, port) != want || ports.Contains(api.UDP, port) || !all.Contains(api.UDP, port) {
			t.Errorf("wrong answer for port %d", port)
		}
	}
}

func TestParsePublish(t *testing.T) {
	checkParser(t, func(text string) (string, error) {
		p, err := api.ParsePublish(text)
		return fmt.Sprint(p.NodePort(), " to ", p.To), err
	}, map[string]string{
		"80": "80/tcp to 80", "8080:80": "8080/tcp to 80", "53:5353/udp": "53/udp to 5353",
		"127.0.0.1:80": "127.0.0.1:80/tcp to 80", "127.0.0.1:8080:80": "127.0.0.1:8080/tcp to 80",
		"": "!not a published", ":80": "!not a published", "1:2:3": "!not a published", "80-90:80": "!not a published",
		"localhost:80:80": "!not a published", "[::1]:80:80": "!not a published", "80/all": "!unknown protocol",
	})
}

func TestPublishOverlaps(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"80:1", "80:2"}: true, {"80", "127.0.0.1:80"}: true, {"127.0.0.1:80", "127.0.0.1:80"}: true,
		{"80:1", "81:1"}: false, {"80", "80/udp"}: false, {"127.0.0.1:80", "127.0.0.2:80"}: false,
	} {
		p, _ := api.ParsePublish(pair[0])
		q, _ := api.ParsePublish(pair[1])
		if p.Overlaps(q) != want || q.Overlaps(p) != want {
			t.Errorf("%v: want %v both ways", pair, want)
		}
		for _, publish := range [][]api.Publish{{p, q}, {q, p}} {
			b := api.Blueprint{Name: "shop", Services: map[string]api.Service{"web": {Template: api.Template{Image: "x"}, Publish: publish}}}
			if faults := b.WithDefaults().Validate(); len(faults) > 0 != want {
				t.Errorf("%v: validation disagrees: %v", publish, faults)
			}
		}
	}
}

func TestParseCIDR(t *testing.T) {
	checkParser(t, api.ParseCIDR, map[string]string{
		"10.0.0.0/8": "10.0.0.0/8", "192.0.2.7": "192.0.2.7/32", "0.0.0.0/0": "0.0.0.0/0",
		"10.0.0.1/8": "!write 10.0.0.0/8", "10.0.0.0/33": "!not an IPv4", "::1": "!not an IPv4", "::ffff:10.0.0.1": "!not an IPv4",
	})
}
