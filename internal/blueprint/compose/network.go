package compose

import (
	"cmp"
	"encoding/json"
	"hash/fnv"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/api"
)

// networks notes whom a workload may talk to, and by which names it is found.
func (c *converter) networks(w *workload) {
	s := &w.rest
	c.hosts(w)
	if w.Hostname = take(&s.Hostname); w.Hostname != "" && s.DomainName != "" {
		w.aliases = append(w.aliases, w.Hostname+"."+take(&s.DomainName))
	}
	w.aliases = append(w.aliases, take(&s.ContainerName), w.Hostname)
	take(&s.Expose) // a network opens every port to its members
	for _, link := range take(&s.Links) {
		key, alias, _ := strings.Cut(link, ":")
		if other := c.byKey[key]; other != nil {
			other.aliases = append(other.aliases, alias)
			if s.NetworkMode == "bridge" && c.project.Services[key].NetworkMode != "host" {
				c.blueprint.Allow = append(c.blueprint.Allow, allPorts([]string{w.name}, []string{other.name}))
			}
		}
	}
	reachesOut := false
	switch mode := take(&s.NetworkMode); mode {
	case "", "none":
	case "host":
		w.HostNetwork = true
	case "bridge", "default":
		reachesOut = true
	default:
		c.fail(w.place.at("network_mode"), "each container has a network stack of its own, so it cannot join %s; put both on a network, and connect by name", mode)
	}
	attachments := take(&s.Networks)
	w.networks = slices.Sorted(maps.Keys(attachments))
	for _, key := range w.networks {
		attachment, p := orZero(attachments[key]), w.place.at("networks", key)
		c.members[key], reachesOut = append(c.members[key], w.name), reachesOut || !c.project.Networks[key].Internal
		w.aliases = append(w.aliases, take(&attachment.Aliases)...)
		if address := take(&attachment.Ipv4Address); address != "" {
			c.addresses = append(c.addresses, staticAddress{p.at("ipv4_address"), w, address})
		}
		reportRest(c.reader, p, attachment)
	}
	if reachesOut {
		c.reachOut = append(c.reachOut, w.name)
	}
}

func allPorts(from, to []string) api.Rule {
	return api.Rule{From: from, To: to, Ports: []string{string(api.AllProtocols)}}
}

// allow turns the networks into rules.
func (c *converter) allow() {
	for _, key := range slices.Sorted(maps.Keys(c.members)) {
		network, members, p := c.project.Networks[key], c.members[key], place{"networks", key}
		if !slices.ContainsFunc(c.blueprint.Allow, func(r api.Rule) bool { return slices.Equal(r.From, members) && slices.Equal(r.To, members) }) {
			c.blueprint.Allow = append(c.blueprint.Allow, allPorts(members, members))
		}
		if name := take(&network.Name); bool(take(&network.External)) || name != c.project.Name+"_"+key {
			c.warn(p, "only this project's services are on %s; to let in another's, render both and add rules under allow", name)
		}
		if driver := take(&network.Driver); driver != "" && driver != "bridge" && driver != "overlay" {
			c.fail(p.at("driver"), "there is no %s network; publish ports, or use network_mode: host", driver)
		}
		if take(&network.Internal); orZero(network.EnableIPv4) {
			take(&network.EnableIPv4)
		}
		if !orZero(network.EnableIPv6) {
			take(&network.EnableIPv6)
		}
		reportRest(c.reader, p, network)
	}
	if len(c.reachOut) > 0 {
		c.blueprint.Allow = append(c.blueprint.Allow, allPorts(c.reachOut, []string{api.Outside}))
	}
}

type staticAddress struct {
	place   place
	owner   *workload
	address string
}

// checkAddresses refuses a static address that the project relies on. One that nothing mentions does no harm.
func (c *converter) checkAddresses() {
	if len(c.addresses) == 0 {
		return
	}
	users := map[string]*workload{}
	dotted := regexp.MustCompile(`\d+(\.\d+){3}`)
	for _, w := range c.workloads {
		settings, _ := json.Marshal(w.Template)
		for _, address := range dotted.FindAll(settings, -1) {
			users[string(address)] = w
		}
	}
	for _, static := range c.addresses {
		if user := users[static.address]; user != nil {
			c.fail(static.place, "an instance cannot choose its address, and %s expects it at %s; use the name %s there", user.key, static.address, static.owner.key)
		} else {
			c.warn(static.place, "ignored: %s", ignored["ipam"])
		}
	}
}

// A loosePort is one whose number on the nodes is left to Hostler, from first to last.
type loosePort struct {
	owner       *workload
	publish     api.Publish
	first, last int
}

// Where no number is given, ports come from below those that Linux hands to outgoing connections.
const firstLoosePort, lastLoosePort = 30000, 32767

func (c *converter) ports(w *workload) {
	ports, p := take(&w.rest.Ports), w.place.at("ports")
	switch {
	case len(ports) == 0:
		return
	case w.job != nil:
		c.warn(p, "ignored: it runs as a job, which publishes nothing")
		return
	case w.HostNetwork:
		c.warn(p, "ignored, as with Compose: it listens on its node's own ports")
		return
	case !slices.Contains(c.reachOut, w.name):
		c.warn(p, "ignored, as with Compose: it is on no network that is not internal")
		return
	}
	seen := map[string]bool{}
	for _, port := range ports {
		publish := api.Publish{To: int(take(&port.Target)), Protocol: api.Protocol(strings.ToLower(cmp.Or(take(&port.Protocol), "tcp"))), Host: port.Mode == "host"}
		takeIf(&port.Mode, "host", "ingress")
		host, published := strings.Trim(take(&port.HostIP), "[]"), cmp.Or(take(&port.Published), "0")
		reportRest(c.reader, p, port)
		switch address, err := netip.ParseAddr(host); {
		case err != nil || address.Is4() && !address.IsUnspecified():
			publish.Address = host
		case address.Is6() && (address.IsUnspecified() || address.IsLoopback()):
			publish.Address = map[bool]string{true: "127.0.0.1"}[address.IsLoopback()]
			c.warn(p, "ports are published on IPv4 only, so %s stands for %s", cmp.Or(publish.Address, "0.0.0.0"), host)
		case address.Is6():
			c.fail(p, "ports are published on IPv4 only, and %s is IPv6; name an IPv4 address, or none", host)
		}
		key := publish.NodePort() + published + ":" + strconv.Itoa(publish.To)
		if seen[key] {
			continue
		}
		seen[key] = true
		switch span, err := api.ParsePortRange(published); {
		case published == "0":
			c.loosePorts = append(c.loosePorts, loosePort{w, publish, firstLoosePort, lastLoosePort})
		case err != nil:
			c.fail(p, "%v", err)
		case span.First < span.Last:
			c.loosePorts = append(c.loosePorts, loosePort{w, publish, span.First, span.Last})
		default:
			publish.Port = span.First
			w.Publish = append(w.Publish, publish)
		}
	}
}

// choosePorts picks by the names, so that a port stays from one apply to the next and two projects seldom want the same.
func (c *converter) choosePorts() {
	taken := map[int]bool{}
	for _, w := range c.workloads {
		for _, publish := range w.Publish {
			taken[publish.Port] = true
		}
	}
	for _, loose := range c.loosePorts {
		w, publish, count, start := loose.owner, loose.publish, loose.last-loose.first+1, 0
		if loose.first == firstLoosePort && loose.last == lastLoosePort {
			hash := fnv.New32a()
			hash.Write([]byte(c.blueprint.Name + "/" + api.InstanceName(w.name, publish.To)))
			start = int(hash.Sum32() % uint32(count))
		}
		for i := 0; i < count && publish.Port == 0; i++ {
			if port := loose.first + (start+i)%count; !taken[port] {
				publish.Port, taken[port] = port, true
			}
		}
		if publish.Port == 0 {
			c.fail(w.place.at("ports"), "every port from %d to %d is already published; widen the range", loose.first, loose.last)
			return
		}
		w.Publish = append(w.Publish, publish)
		c.warn(w.place.at("ports"), "%d is published as %s; give one number to choose another", publish.To, publish.NodePort())
	}
}
