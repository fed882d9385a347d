package policy

import (
	"cmp"
	"slices"

	"github.com/hostler/hostler/api"
)

// union returns what the rules open, in order and without overlaps.
func union(rules []*Rule) (merged []api.PortRange) {
	var all []api.PortRange
	for _, r := range rules {
		all = append(all, r.Ports...)
	}
	slices.SortFunc(all, func(a, b api.PortRange) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.First, b.First))
	})
	for _, ports := range all {
		switch last := len(merged) - 1; {
		case ports.Protocol == api.AllProtocols:
			return []api.PortRange{ports}
		case last >= 0 && merged[last].Contains(ports.Protocol, ports.First):
			merged[last].Last = max(merged[last].Last, ports.Last)
		default:
			merged = append(merged, ports)
		}
	}
	return merged
}

// intersect returns what two unions have in common.
func intersect(as, bs []api.PortRange) (common []api.PortRange) {
	for len(as) > 0 && len(bs) > 0 {
		a, b := as[0], bs[0]
		switch both := (api.PortRange{Protocol: a.Protocol, First: max(a.First, b.First), Last: min(a.Last, b.Last)}); {
		case a.Protocol == api.AllProtocols:
			return bs
		case b.Protocol == api.AllProtocols:
			return as
		case a.Protocol == b.Protocol && both.First <= both.Last:
			common = append(common, both)
		}
		if cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Last, b.Last)) < 0 {
			as = as[1:]
		} else {
			bs = bs[1:]
		}
	}
	return common
}
