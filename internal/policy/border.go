package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// Between two tenants, a connection is allowed only if each names the other's workload. That is also all
// that either learns of the other: this file makes an answer the same whatever else the other has.

// agreed returns the ports that the tenants of a pair both declare.
func (s *Set) agreed(p pair) []api.PortRange {
	return intersect(union(s.offers[p]), union(s.consents[p]))
}

// known reports whether a workload is of a tenant that is seen, or has agreed on a connection with one.
func (s *Set) known(workload link.Workload, sees api.Sight) bool {
	if sees(workload.Tenant) {
		return true
	}
	key := workload.WorkloadKey()
	return slices.ContainsFunc(s.To[key], func(r *Rule) bool { return len(r.From.Workloads) > 0 && sees(r.From.Tenant()) }) ||
		slices.ContainsFunc(s.From[key], func(r *Rule) bool { return len(r.To.Workloads) > 0 && sees(r.To.Tenant()) })
}

// seenBy returns the world with only the workloads that are known, and those of other tenants with no door of their own.
func (w World) seenBy(rules *Set, sees api.Sight) World {
	services := map[string]link.Service{}
	for key, service := range w.Services {
		switch {
		case sees(service.Tenant):
			services[key] = service
		case rules.known(service.Workload, sees) && !service.HostNetwork:
			services[key] = link.Service{Workload: service.Workload, Pool: service.Pool, Interfaces: service.Interfaces, Floating: service.Floating}
		}
	}
	w.Services, w.Endpoints = services, slices.DeleteFunc(slices.Clone(w.Endpoints), func(e link.Endpoint) bool {
		_, known := services[e.WorkloadKey()]
		return !known && !sees(e.Tenant)
	})
	return w
}

// trafficOf returns the traffic by which a tenant's assertions are judged: that of its own blueprints, in which another
// tenant's workload is only what their rules say of it. No other tenant can therefore add a path, or be found out by one.
func (c Cluster) trafficOf(tenant string) *Traffic {
	t := TrafficIn(slices.DeleteFunc(slices.Clone(c.Blueprints), func(b api.Blueprint) bool { return b.Tenant != tenant }), c.Nodes)
	declared := maps.Clone(t.rules.offers)
	maps.Copy(declared, t.rules.consents)
	if len(declared) == 0 {
		return t
	}
	whole := TrafficIn(c.Blueprints, c.Nodes)
	t.agreed = map[*Rule][]api.PortRange{}
	for _, p := range slices.SortedFunc(maps.Keys(declared), func(a, b pair) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) }) {
		r := &Rule{From: Side{Workloads: []string{p.from}}, To: Side{Workloads: []string{p.to}}, Ports: union(declared[p]), Blueprint: declared[p][0].Blueprint}
		t.rules.From[p.from], t.agreed[r] = append(t.rules.From[p.from], r), nil
		if from, to := whole.places[p.from], whole.places[p.to]; from != nil && joined(from, to) && !from.onHost && !to.onHost {
			t.agreed[r] = whole.rules.agreed(p)
		}
		for _, key := range []string{p.from, p.to} {
			end, _ := api.ParseEnd(key, "")
			if end.Tenant != tenant && t.places[key] == nil {
				t.places[key] = &place{Workload: WorkloadOf(end, ""), networks: []string{api.DefaultNetwork}}
			}
		}
	}
	return t
}
