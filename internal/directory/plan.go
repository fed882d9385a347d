package directory

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
)

// A Cluster is what a plan starts from. Members holds only those that are mirrored.
type Cluster struct {
	Tenancy  api.Tenancy
	Mirrored state.Mirrored
	Members  []api.Member
}

// A Plan makes a cluster match the directory.
type Plan struct {
	// Tenancy and Mirrored have the additions and the changes. They keep what is to go, for that may turn out to be in use.
	Tenancy  api.Tenancy
	Mirrored state.Mirrored
	// GoneTenants has each before the one above it.
	GoneTenants, GonePartitions []string
	NewMembers, GoneMembers     []api.Member
	// Held says which removals are not believed, and Faults which entries are not followed.
	Held, Faults []string
}

// Plan compares the contents with a cluster. With force, it believes every removal.
func (c Contents) Plan(old Cluster, force bool) (Plan, error) {
	p := Plan{Faults: slices.Clone(c.Faults)}
	doubts := func(kind string, gone []string, had, left int) bool {
		const few, named = 10, 5
		if force || len(gone) == 0 || left > 0 && (len(gone) <= few || 2*len(gone) <= had) {
			return false
		}
		p.Held = append(p.Held, fmt.Sprintf("the answer lacks %d of the %d %s that are mirrored, such as %s, so none is removed; if that is meant, run `hostler directory sync --force`",
			len(gone), had, kind, strings.Join(gone[:min(named, len(gone))], ", ")))
		return true
	}
	p.GoneTenants = keep(old.Mirrored.Tenants, func(name string) bool { _, found := c.Tenants[name]; return !found })
	p.GonePartitions = keep(old.Mirrored.Partitions, func(name string) bool { return !c.Partitions[name] })
	p.GoneMembers = keep(old.Members, func(m api.Member) bool { return !c.Members[m] && !c.Unread[m.Binding] })
	says := func(name string) bool { return c.Tenants[name].Shares != nil || c.Tenants[name].Bad }
	cleared := keep(old.Mirrored.Shares, func(name string) bool { _, found := c.Tenants[name]; return found && !says(name) })
	var goneNames []string
	for _, member := range p.GoneMembers {
		goneNames = append(goneNames, member.Name+" on "+member.Tenant)
	}
	names := slices.Sorted(maps.Keys(c.Tenants))
	// Missing tenants put the whole answer in doubt. The other kinds are judged apart, so that no revocation waits for a partition.
	all := doubts("tenants", p.GoneTenants, len(old.Mirrored.Tenants), len(c.Tenants))
	if all || doubts("memberships", goneNames, len(old.Members), len(c.Members)) {
		p.GoneTenants, p.GoneMembers = nil, nil
	}
	if all || doubts("partitions", p.GonePartitions, len(old.Mirrored.Partitions), len(c.Partitions)) {
		p.GonePartitions = nil
	}
	if all || doubts("tenants' shares", cleared, len(old.Mirrored.Shares), len(keep(names, says))) {
		cleared = nil
	}
	slices.Reverse(p.GoneTenants)

	wanted := map[string]api.TenantSpec{}
	for name, tenant := range c.Tenants {
		if tenant.Shares != nil {
			wanted[name] = *tenant.Shares
		} else if !tenant.Bad && (!old.Tenancy.HasTenant(name) || holds(cleared, name)) {
			wanted[name] = api.TenantSpec{}
		}
	}
	if err := p.settle(old.Tenancy, wanted, c.Partitions); err != nil {
		return Plan{}, err
	}
	p.Mirrored = state.Mirrored{
		Tenants:    keep(p.Tenancy.TenantNames(), func(name string) bool { return holds(old.Mirrored.Tenants, name) || !old.Tenancy.HasTenant(name) }),
		Partitions: keep(p.Tenancy.PartitionNames(), func(name string) bool { return holds(old.Mirrored.Partitions, name) || !old.Tenancy.HasPartition(name) }),
		Shares: keep(p.Tenancy.TenantNames(), func(name string) bool {
			if _, followed := wanted[name]; followed {
				return says(name)
			}
			_, found := c.Tenants[name]
			return holds(old.Mirrored.Shares, name) && (found || len(p.Held) > 0)
		}),
	}
	fresh := maps.Clone(c.Members)
	for _, member := range old.Members {
		delete(fresh, member)
	}
	p.NewMembers = keep(slices.Collect(maps.Keys(fresh)), func(m api.Member) bool { return p.Tenancy.HasTenant(m.Tenant) })
	slices.SortFunc(p.NewMembers, func(a, b api.Member) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Role, b.Role), cmp.Compare(a.Name, b.Name))
	})
	return p, nil
}

// settle makes a valid tenancy, and takes out of wanted what stands in the way of that.
func (p *Plan) settle(old api.Tenancy, wanted map[string]api.TenantSpec, partitions map[string]bool) error {
	for {
		p.Tenancy = old.Merged(api.Tenancy{})
		for name := range partitions {
			if !old.HasPartition(name) {
				p.Tenancy.Partitions[name] = api.PartitionSpec{}
			}
		}
		names := slices.Sorted(maps.Keys(wanted))
		for _, name := range names {
			// One below a tenant that was refused would make that, with no limit.
			if above := path.Dir(name); above == "." || p.Tenancy.HasTenant(above) {
				spec := p.Tenancy.Tenants[name]
				spec.Share, spec.Partitions = wanted[name].Share, wanted[name].Partitions
				p.Tenancy.Tenants[name] = spec
			}
		}
		faults, judged, before := p.Tenancy.ValidateWhole(), map[string]bool{}, len(wanted)
		if len(faults) == 0 {
			return nil
		}
		for _, fault := range faults {
			if len(fault.Path) < 2 || fault.Path[0] != "tenants" {
				return fault
			}
			name, above := fault.Path[1], path.Dir(fault.Path[1])
			if judged[name] || judged[above] { // taking one back may have mended it
				continue
			}
			if slices.Contains(fault.Path[2:], "reserve") && above != "." {
				name, judged[above] = blame(name, names, old, p.Tenancy), true
			}
			if _, found := wanted[name]; found {
				delete(wanted, name)
				judged[name], p.Faults = true, append(p.Faults, fmt.Sprintf("the entry of the tenant %s is not followed: %v", name, fault))
			}
		}
		if len(wanted) == before {
			return faults[0]
		}
	}
}

// blame returns the tenant whose change has made the reservations of one and its siblings too much for their parent.
func blame(name string, wanted []string, old, next api.Tenancy) string {
	siblings := keep(wanted, func(other string) bool { return path.Dir(other) == path.Dir(name) })
	for _, suspect := range slices.Concat([]string{name}, siblings) {
		if reservesMore(next.Tenants[suspect], old.Tenants[suspect]) {
			return suspect
		}
	}
	return path.Dir(name)
}

func reservesMore(spec, than api.TenantSpec) bool {
	for _, partition := range slices.AppendSeq([]string{api.DefaultPartition}, maps.Keys(spec.Partitions)) {
		now, _ := spec.In(partition).Reserve.Amounts()
		before, _ := than.In(partition).Reserve.Amounts()
		for r := range now {
			if now[r] > before[r] {
				return true
			}
		}
	}
	return false
}

// keep returns the items that pass, or nil, which is how none reads after being stored.
func keep[T any](items []T, passes func(T) bool) (kept []T) {
	for _, item := range items {
		if passes(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func holds(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}
