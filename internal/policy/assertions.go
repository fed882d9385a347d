package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hostler/hostler/api"
)

// A target is an end of an assertion. The place of a workload that does not exist is nil.
type target struct {
	api.End
	text  string
	place *place
	// awaited says that nothing can be told of it until its blueprint is there.
	awaited bool
}

// A breach is why an assertion does not hold: a path that it forbids, or else one that is missing.
type breach struct {
	last    *step
	missing string
}

func (t *Traffic) targets(b api.Blueprint, texts []string) (all []target) {
	for _, text := range texts {
		end, _ := api.ParseEnd(text, b.Name)
		one, workload := target{End: end, text: text}, WorkloadOf(end, b.Tenant)
		if end.IsWorkload() {
			// Whether another tenant has a blueprint is not this one's to learn.
			one.place, one.awaited = t.places[workload.WorkloadKey()], !t.blueprints[workload.BlueprintKey()] && (t.partial || workload.Tenant == b.Tenant)
		}
		all = append(all, one)
	}
	return all
}

// judge returns nil if an assertion of b holds.
func (t *Traffic) judge(b api.Blueprint, assertion api.Assertion) *breach {
	_, claim := assertion.Claim()
	s := search{Traffic: t, direct: claim.Direct, sure: assertion.Always != nil, closed: map[*place]bool{}}
	for _, through := range t.targets(b, claim.Through) {
		if through.place != nil {
			s.closed[through.place] = true
		}
	}
	var ports []api.PortRange
	for _, text := range claim.Ports {
		parsed, _ := api.ParsePortRange(text)
		ports = append(ports, parsed)
	}
	sources, targets := t.targets(b, claim.From), t.targets(b, claim.To)
	if assertion.Always == nil {
		return s.forbid(sources, targets, ports)
	}
	for _, source := range sources {
		// The path may lead through a blueprint that is not at hand.
		if source.awaited || t.strangers && !claim.Direct {
			continue
		}
		if found := s.require(source, targets, ports); found != nil {
			return found
		}
	}
	return nil
}

// arrivals is walk for the paths that end at one of the targets, which visit gets by its position.
func (s search) arrivals(sources, targets []target, visit func(last *step, at int) bool) {
	byPlace := map[*place][]int{} // nil stands for beyond the cluster
	for i, to := range targets {
		if to.place != nil || !to.IsWorkload() {
			byPlace[to.place] = append(byPlace[to.place], i)
		}
	}
	s.walk(sources, func(last *step) bool {
		for _, i := range byPlace[last.to] {
			if (last.to != nil || s.names(last.beyond, targets[i].End)) && !visit(last, i) {
				return false
			}
		}
		return true
	})
}

func (s search) forbid(sources, targets []target, ports []api.PortRange) (found *breach) {
	s.arrivals(sources, targets, func(last *step, at int) bool {
		if ports == nil || overlap(ports, last.opens()) {
			last.text, found = targets[at].text, &breach{last: last}
		}
		return found == nil
	})
	return found
}

func (s search) require(source target, targets []target, ports []api.PortRange) *breach {
	lacking := map[int][]api.PortRange{}
	for i, to := range targets {
		if !to.awaited {
			lacking[i] = ports
		}
	}
	s.arrivals([]target{source}, targets, func(last *step, at int) bool {
		if lacking[at] = without(lacking[at], last.opens()); len(lacking[at]) == 0 {
			delete(lacking, at)
		}
		return len(lacking) > 0
	})
	for i, to := range targets {
		if rest, lacks := lacking[i]; lacks {
			return &breach{missing: strings.TrimSuffix(fmt.Sprintf("no path leads from %s to %s on %s", source.text, to.text, strings.Join(spell(rest), ", ")), " on ")}
		}
	}
	return nil
}

// explain spells a breach for the one who applies a blueprint.
func (b *breach) explain(reader api.Blueprint) string {
	if b.last == nil {
		return b.missing
	}
	return b.last.path(reader.Tenant, reader.Name)
}

// Check returns a fault for each of a blueprint's assertions that does not hold.
func (t *Traffic) Check(b api.Blueprint) (faults []api.FieldError) {
	for i, assertion := range b.Assert {
		if found := t.judge(b, assertion); found != nil {
			faults = append(faults, api.FieldError{
				Path: []string{"assert", strconv.Itoa(i)}, Message: fmt.Sprintf("%.200q does not hold: %s", assertion, found.explain(b)),
			})
		}
	}
	return faults
}

// idle warns of the workloads that a blueprint's assertions name in its tenant, and that do not exist.
func (t *Traffic) idle(b api.Blueprint) (warnings []string) {
	for i, assertion := range b.Assert {
		_, claim := assertion.Claim()
		for _, end := range t.targets(b, slices.Concat(claim.From, claim.To, claim.Through)) {
			if end.IsWorkload() && end.place == nil && WorkloadOf(end.End, b.Tenant).Tenant == b.Tenant {
				warnings = append(warnings, fmt.Sprintf("assert.%d: %s does not exist; the assertion covers it when it does", i, end.text))
			}
		}
	}
	return warnings
}

// A Cluster is the blueprints that are in force, and the addresses of the nodes.
type Cluster struct {
	Blueprints []api.Blueprint
	Nodes      []netip.Addr
}

// Review judges the assertions of a tenant as they would stand with next applied. That of another blueprint
// is a fault only if it holds now. Those of other tenants have no say.
func (c Cluster) Review(next api.Blueprint) (faults []api.FieldError, warnings []string) {
	others := slices.DeleteFunc(slices.Clone(c.Blueprints), func(b api.Blueprint) bool { return b.Tenant == next.Tenant && b.Name == next.Name })
	asserting := slices.DeleteFunc(slices.Clone(others), func(b api.Blueprint) bool { return b.Tenant != next.Tenant || len(b.Assert) == 0 })
	if len(next.Assert)+len(asserting) == 0 {
		return nil, nil
	}
	after := Cluster{append(others, next), c.Nodes}.trafficOf(next.Tenant)
	before := sync.OnceValue(func() *Traffic { return c.trafficOf(next.Tenant) })
	faults, warnings = after.Check(next), after.idle(next)
	for _, other := range asserting {
		for _, assertion := range other.Assert {
			found := after.judge(other, assertion)
			if found == nil {
				continue
			}
			what, cause := fmt.Sprintf("the assertion %.200q of %s", assertion, other.Name), found.explain(next)
			if before().judge(other, assertion) == nil {
				faults = append(faults, api.FieldError{Message: fmt.Sprintf("this breaks %s: %s", what, cause)})
			} else {
				warnings = append(warnings, fmt.Sprintf("%s is broken already: %s", what, cause))
			}
		}
	}
	return faults, warnings
}

// ReviewRemoval warns of the assertions in its tenant that count on a blueprint which is to be destroyed. None can prevent that.
func (c Cluster) ReviewRemoval(gone api.Blueprint) (warnings []string) {
	faults, _ := c.Review(api.Blueprint{Tenant: gone.Tenant, Name: gone.Name})
	for _, fault := range faults {
		warnings = append(warnings, fault.Message)
	}
	return warnings
}
