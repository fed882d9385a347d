package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
)

// maxEdges is far past what can be drawn. One rule between all of a blueprint's workloads may come to millions.
const maxEdges = 20_000

type edgeKey struct{ from, to, by string }

// A drawing collects the edges that touch a tenant's workloads, or those of one of its blueprints.
type drawing struct {
	tenant, blueprint string
	nodes             map[string]api.GraphNode
	edges             map[edgeKey][]*Rule
}

func (d drawing) shows(p *place) bool {
	return p.Tenant == d.tenant && (d.blueprint == "" || p.Blueprint == d.blueprint)
}

func (d drawing) workload(p *place) string {
	name := p.nameFor(d.tenant, "")
	d.nodes[name] = api.GraphNode{Name: name, Blueprint: name[:len(name)-len("/"+p.Workload.Workload)]}
	return name
}

func (d drawing) ends(side Side) (names []string) {
	if names = slices.Clone(side.Hosts); side.Outside {
		names = append(names, api.Outside)
	}
	for _, cidr := range side.CIDRs {
		if cidr.Bits() == 0 {
			names = append(names, api.Outside)
		} else {
			names = append(names, cidr.String())
		}
	}
	for _, name := range names {
		d.nodes[name] = api.GraphNode{Name: name}
	}
	return names
}

func (d drawing) connect(sources, targets []string, by string, r *Rule) {
	for _, p := range pairs(sources, targets) {
		key := edgeKey{p.from, p.to, by}
		d.edges[key] = append(d.edges[key], r)
	}
}

// Graph returns the connections to and from a tenant's workloads, or if one is named those of a blueprint.
func (t *Traffic) Graph(tenant, blueprint string) (api.Graph, error) {
	d := drawing{tenant, blueprint, map[string]api.GraphNode{}, map[edgeKey][]*Rule{}}
	for _, door := range t.doors {
		if d.shows(door.to) {
			d.connect(d.ends(door.sources), []string{d.workload(door.to)}, door.by, &Rule{Ports: door.ports})
		}
	}
	for key, from := range t.places {
		if d.shows(from) {
			if name := d.workload(from); from.onHost {
				d.connect([]string{name}, d.ends(everyone), "host network", &Rule{Ports: allPorts})
			}
		}
		for _, r := range t.rules.From[key] {
			if d.shows(from) {
				d.connect([]string{d.workload(from)}, d.ends(r.To), "", r)
			}
			for _, target := range r.To.Workloads {
				if to := t.places[target]; joined(from, to) && (d.shows(from) || d.shows(to)) {
					d.connect([]string{d.workload(from)}, []string{d.workload(to)}, "", r)
				}
			}
			if len(d.edges) > maxEdges {
				return api.Graph{}, fmt.Errorf("the graph has more than %d edges, which is too many to draw; name one blueprint, or ask `hostler reach`", maxEdges)
			}
		}
	}
	return d.graph(), nil
}

func (d drawing) graph() api.Graph {
	g := api.Graph{Nodes: slices.AppendSeq([]api.GraphNode{}, maps.Values(d.nodes)), Edges: []api.GraphEdge{}}
	for key, rules := range d.edges {
		g.Edges = append(g.Edges, api.GraphEdge{From: key.from, To: key.to, Ports: spell(union(rules)), By: key.by})
	}
	slices.SortFunc(g.Nodes, func(a, b api.GraphNode) int {
		return cmp.Or(cmp.Compare(a.Blueprint, b.Blueprint), cmp.Compare(a.Name, b.Name))
	})
	slices.SortFunc(g.Edges, func(a, b api.GraphEdge) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To), cmp.Compare(a.By, b.By))
	})
	return g
}
