package policy

import "github.com/hostler/hostler/internal/link"

// Withheld reports whether an instance is out of reach of a tenant's workloads, whatever the rules say, because it is
// leased to another. The rules are its pool's owner's, and do not speak for the holder.
func Withheld(target link.Endpoint, from string) bool {
	return target.Holder != "" && target.Holder != from
}

// Strangers reports whether no rule holds from one instance to another. Any two of pools may have different holders, now or later.
func Strangers(from, to link.Endpoint) bool {
	return from.Pooled && to.Pooled || Withheld(to, from.Tenant)
}

// Tenant returns the tenant of a side's workloads, of which Compile leaves no side with two, or "".
func (s Side) Tenant() (tenant string) {
	if len(s.Workloads) > 0 {
		tenant, _ = link.SplitKey(s.Workloads[0])
	}
	return tenant
}
