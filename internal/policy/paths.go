package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

// A step is the last connection of a path, or else its start.
type step struct {
	previous *step
	// to is nil for a start or an end beyond the cluster. An end then has the side that it may reach.
	to     *place
	text   string
	beyond Side
	ports  []api.PortRange
	// At most one of rule and door is set.
	rule *Rule
	door *door
}

// A search goes through the paths from some ends, the shortest first.
type search struct {
	*Traffic
	direct bool
	// sure leaves out what depends on where instances run, or holds for only a part of a source.
	sure bool
	// closed holds the workloads that no path may enter.
	closed map[*place]bool
}

// A crossing is a rule, or without one a node's network, as it is taken from some networks. Taking it twice finds nothing new,
// and so a rule between many workloads costs their sum and not their product.
type crossing struct {
	rule     *Rule
	networks string
}

// walk calls visit with the last step of each path, until that returns false.
func (s search) walk(sources []target, visit func(*step) bool) {
	var queue []*step
	reached, crossed, going := map[*place]bool{}, map[crossing]bool{}, true
	take := func(next step) {
		if !going || s.closed[next.to] {
			return
		}
		going = visit(&next)
		if next.to != nil && !reached[next.to] && !s.direct {
			reached[next.to], queue = true, append(queue, &next)
		}
	}
	for _, source := range sources {
		if source.place != nil && !s.closed[source.place] {
			reached[source.place], queue = true, append(queue, &step{to: source.place})
		}
	}
	for _, source := range sources {
		if !source.IsWorkload() {
			s.enter(source, take)
		}
	}
	for ; len(queue) > 0 && going; queue = queue[1:] {
		from := queue[0].to
		if c := (crossing{}); from.onHost && !crossed[c] {
			crossed[c] = true
			take(step{previous: queue[0], beyond: everyone, ports: allPorts})
			s.byNode(queue[0], nil, take)
		}
		for _, r := range s.rules.From[from.WorkloadKey()] {
			if c := (crossing{r, strings.Join(from.networks, " ")}); !crossed[c] {
				// A pool reaches no pool, so another source may still find a way to one.
				crossed[c] = !from.pool && !from.onHost
				s.byRule(queue[0], r, take)
			}
		}
	}
}

// enter takes the doors that are open to a source beyond the cluster.
func (s search) enter(source target, take func(step)) {
	start := &step{text: source.text}
	for _, d := range s.doors {
		if s.names(d.sources, source.End) {
			take(step{previous: start, to: d.to, ports: d.ports, door: d})
		}
	}
}

// names reports whether a side counts for an end beyond the cluster.
func (s search) names(side Side, end api.End) bool {
	if s.sure {
		return party{End: end}.covered(side, s.nodes)
	}
	return side.touches(end, s.nodes)
}

func (s search) byRule(last *step, r *Rule, take func(step)) {
	ports := r.Ports
	if agreed, oneSided := s.agreed[r]; oneSided && s.sure {
		ports = agreed
	}
	for _, key := range r.To.Workloads {
		if to := s.places[key]; len(ports) > 0 && joined(last.to, to) && (!s.sure || !last.to.onHost && !to.onHost) {
			take(step{previous: last, to: to, ports: ports, rule: r})
		}
	}
	if r.To.beyond() {
		take(step{previous: last, beyond: r.To, ports: r.Ports, rule: r})
	}
	if len(r.To.CIDRs) > 0 && !s.sure {
		s.byNode(last, r, take)
	}
}

// byNode takes the doors that a workload reaches with a node's address for its own: by a rule that names a node, or without one from the host's network.
func (s search) byNode(last *step, r *Rule, take func(step)) {
	for _, d := range s.doors {
		open := s.namesNode(d.sources, netip.Addr{})
		switch {
		case s.sure:
			open = slices.Equal(d.sources.CIDRs, everyone.CIDRs) && (d.everywhere || d.to.onHost)
		case r == nil:
			open = open || slices.ContainsFunc(d.sources.CIDRs, Loopback.Overlaps)
		default:
			open = open && !d.address.IsLoopback() && s.namesNode(r.To, d.address) && overlap(r.Ports, d.nodePorts)
		}
		next := step{previous: last, to: d.to, ports: d.ports, door: d}
		if open && r != nil && d.to.onHost {
			next.ports, next.door = r.Ports, &door{by: d.by}
		}
		if open {
			take(next)
		}
	}
}

// opens returns the ports by which the step may be named. As for reach, the node's port of a published one will do.
func (s *step) opens() []api.PortRange {
	if s.door != nil {
		return slices.Concat(s.ports, s.door.nodePorts)
	}
	return s.ports
}

// path spells the way to a step for the owner of a blueprint.
func (s *step) path(tenant, blueprint string) string {
	var parts []string
	for ; s != nil; s = s.previous {
		name := s.text
		if s.to != nil {
			name = s.to.nameFor(tenant, blueprint)
		}
		if s.previous != nil {
			name += " (" + s.how(blueprint) + ")"
		}
		parts = append(parts, name)
	}
	slices.Reverse(parts)
	return strings.Join(parts, " -> ")
}

func (s *step) how(blueprint string) string {
	ports := strings.Join(spell(s.ports[:min(len(s.ports), 8)]), ", ")
	switch {
	case s.door != nil:
		return ports + ", " + s.door.by
	case s.rule == nil:
		return ports + ", host network"
	case s.rule.Blueprint != blueprint:
		return fmt.Sprintf("%s, by a rule of %s", ports, s.rule.Blueprint)
	}
	return ports
}

func overlap(as, bs []api.PortRange) bool {
	return len(intersect(union([]*Rule{{Ports: as}}), union([]*Rule{{Ports: bs}}))) > 0
}

// without returns the ports that are wanted and not open.
func without(wanted, open []api.PortRange) []api.PortRange {
	for _, o := range open {
		if o.Protocol == api.AllProtocols {
			return nil
		}
		var rest []api.PortRange
		for _, w := range wanted {
			if w.Protocol != o.Protocol {
				rest = append(rest, w)
				continue
			}
			if w.First < o.First {
				rest = append(rest, api.PortRange{Protocol: w.Protocol, First: w.First, Last: min(w.Last, o.First-1)})
			}
			if w.Last > o.Last {
				rest = append(rest, api.PortRange{Protocol: w.Protocol, First: max(w.First, o.Last+1), Last: w.Last})
			}
		}
		wanted = rest
	}
	return wanted
}
