package control

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// hopelessLaunches is how many failures in a row keep an operation from waiting for a provider.
const hopelessLaunches = 3

const restoreIsOpen = "no machine is made or deleted until `hostler restore finish`"

// A group is one look at some machines that a blueprint declares.
type group struct {
	link.Workload
	v           *store.View
	spec        api.MachineGroup
	least, most int
	// whole says that a pool leases its machines.
	whole bool
	shape string
	// providers is in the order in which they are asked.
	providers []*state.Provider
}

// groupsOf returns those of one blueprint. A tenant that has lost its grant is to have no machine.
func groupsOf(v *store.View, blueprint *state.Blueprint) (groups []*group) {
	if blueprint == nil || blueprint.Deleting || len(blueprint.Spec.Machines) == 0 {
		return nil
	}
	grants := state.GrantsOf(v, blueprint.Spec.Tenant)
	for _, name := range slices.Sorted(maps.Keys(blueprint.Spec.Machines)) {
		spec := blueprint.Spec.Machines[name]
		g := &group{Workload: blueprint.Workload(name), v: v, spec: spec, whole: blueprint.Spec.PoolOn(name) != "", providers: providersFor(v, spec)}
		if grants.Allows(api.PrivilegeMachines) && !grants.VMOnly {
			g.least, g.most = spec.Range()
		}
		g.shape = state.Hash([]string{state.Hash(api.MachineGroup{Size: spec.Size, Labels: spec.Labels, Partition: spec.Partition, SSHKeys: spec.SSHKeys}), fmt.Sprint(g.whole)})
		groups = append(groups, g)
	}
	return groups
}

// allGroups returns those of the cluster, as they would be with next, which may be nil.
func allGroups(v *store.View, next *state.Blueprint) (groups []*group) {
	for _, blueprint := range state.BlueprintsWithMachines.Find(v, state.Yes) {
		if next == nil || blueprint.Key() != next.Key() {
			groups = append(groups, groupsOf(v, blueprint)...)
		}
	}
	return append(groups, groupsOf(v, next)...)
}

func providersFor(v *store.View, spec api.MachineGroup) []*state.Provider {
	providers := slices.DeleteFunc(state.Providers.All(v), func(p *state.Provider) bool {
		_, hasSize := p.Spec.Sizes[spec.Size]
		return !hasSize || cmp.Or(spec.Region, p.Spec.Region) != p.Spec.Region || len(spec.Provider) > 0 && !slices.Contains(spec.Provider, p.Key())
	})
	slices.SortStableFunc(providers, func(a, b *state.Provider) int {
		return cmp.Or(slices.Index(spec.Provider, a.Key())-slices.Index(spec.Provider, b.Key()), cmp.Compare(a.Spec.Sizes[spec.Size].Price, b.Spec.Sizes[spec.Size].Price))
	})
	return providers
}

// machineFaults finds the groups that ask for what no provider has.
func machineFaults(v *store.View, spec api.Blueprint) (faults []api.FieldError) {
	for _, name := range slices.Sorted(maps.Keys(spec.Machines)) {
		g, before := spec.Machines[name], len(faults)
		fail := func(key, format string, args ...any) {
			faults = append(faults, api.FieldError{Path: []string{"machines", name, key}, Message: fmt.Sprintf(format, args...)})
		}
		for _, wanted := range g.Provider {
			if p, err := state.FindProvider(v, wanted); err != nil {
				fail("provider", "%v", err)
			} else if _, has := p.Spec.Sizes[g.Size]; !has {
				fail("size", "%s has no size %.80q; %s", wanted, g.Size, api.Suggest(g.Size, slices.Sorted(maps.Keys(p.Spec.Sizes))))
			}
		}
		switch {
		case len(faults) > before || len(providersFor(v, g)) > 0:
		case g.Region != "":
			fail("region", "no provider that it may ask has the size %.80q in %.80q; a cluster admin can add one with `hostler provider set`", g.Size, g.Region)
		default:
			fail("size", "no provider has the size %.80q; a cluster admin can add one with `hostler provider set`", g.Size)
		}
		if err := state.CheckPartition(v, g.Partition); err != nil {
			fail("partition", "%v", err)
		}
	}
	return faults
}

func (g *group) machines(condition func(*state.Machine) bool) []*state.Machine {
	return slices.DeleteFunc(state.MachinesByGroup.Find(g.v, g.WorkloadKey()), func(m *state.Machine) bool { return !condition(m) })
}

// counts reports whether a machine is one of its group's number. A replacement is so only once it has taken over.
func counts(m *state.Machine) bool { return m.OnItsWay() && m.Replaces == "" || serves(m) }

func serves(m *state.Machine) bool { return m.State == api.MachineReady && !m.Dead }

func (g *group) headroom() int { return g.most - len(g.machines(counts)) }

func (g *group) isOutdated(m *state.Machine) bool {
	return m.Shape != g.shape || !slices.ContainsFunc(g.providers, func(p *state.Provider) bool { return p.Key() == m.Provider })
}

// awaitsReplacement leaves out a machine that could not be deleted afterwards.
func (g *group) awaitsReplacement(m *state.Machine) bool {
	return serves(m) && g.isOutdated(m) && dataOn(g.v, m.Name) == ""
}

// labels returns those that a provider's machines start with.
func (g *group) labels(p *state.Provider) map[string]string {
	labels := map[string]string{}
	if p.Spec.Region != "" {
		labels[api.LabelRegion] = p.Spec.Region
	}
	if g.whole {
		labels[api.LabelDedicated] = g.Name() // for a restored state, which may have no record of it
	}
	maps.Copy(labels, g.spec.Labels)
	return labels
}

// What `hostler up` keeps back for the host.
const (
	keptMilliCPU = 100
	keptMemory   = 256 * api.MiB
)

// nodeFrom returns the node that a provider is expected to give.
func (g *group) nodeFrom(p *state.Provider, name string) schedule.Node {
	hardware, measured := p.Measured[g.spec.Size]
	if size := p.Spec.Sizes[g.spec.Size]; !measured {
		hardware = state.Hardware{
			MilliCPU: api.MilliCPU(size.CPU) - keptMilliCPU, Memory: int64(size.Memory - keptMemory), Disk: int64(size.Disk), Architecture: cmp.Or(size.Arch, runtime.GOARCH), Traits: size.Traits,
		}
		for i := range size.GPU {
			hardware.Devices = append(hardware.Devices, api.Device{Name: fmt.Sprint("gpu", i), Kind: api.KindGPU, Model: size.GPUModel})
		}
	}
	node := state.Node{Name: name, State: api.NodeUp, Linked: true, Partition: g.spec.Partition, Machine: link.Machine{
		MilliCPU: hardware.MilliCPU, Memory: hardware.Memory, Disk: hardware.Disk, Architecture: hardware.Architecture, Traits: hardware.Traits, Devices: hardware.Devices, Labels: g.labels(p),
	}}
	if g.whole {
		node.KeptFor = g.WorkloadKey()
	}
	return NodeOf(&node)
}

// freeHosts returns those of a size that have no machine, starting after the one that was tried last.
func freeHosts(v *store.View, p *state.Provider, size string) (addresses []string) {
	taken := map[string]bool{}
	for m := range state.MachinesByProvider.Each(v, p.Key()) {
		taken[m.Host] = true
	}
	hosts := p.Spec.SSH.Hosts
	next := slices.IndexFunc(hosts, func(host api.SSHHost) bool { return host.Address == p.LastHost }) + 1
	for _, host := range slices.Concat(hosts[next:], hosts[:next]) {
		if host.Size == size && !taken[host.Address] {
			addresses = append(addresses, host.Address)
		}
	}
	return addresses
}

// A supply is how a provider stands towards requests for one size.
type supply struct {
	// room is how many more it may have, and returning how many it is deleting without trouble.
	room, returning int
	// unjoined counts those that have never joined, and underWay those of them that still may.
	unjoined, underWay int
}

func supplyOf(v *store.View, p *state.Provider, size string) (s supply) {
	if s.room = p.Spec.Quota - state.MachinesByProvider.Count(v, p.Key()); p.Spec.SSH != nil {
		s.room = min(s.room, len(freeHosts(v, p, size)))
	}
	for m := range state.MachinesByProvider.Each(v, p.Key()) {
		if m.OnItsWay() {
			s.underWay++
		} else if m.State == api.MachineDeleting && m.Failures == 0 {
			s.returning++
		}
		if !m.Joined && m.Shape != "" {
			s.unjoined++
		}
	}
	return s
}

// declines reports whether a request goes to the next provider. One that has failed is tried with one machine at a time, and one that is merely busy is waited for.
func (s supply) declines(p *state.Provider) bool {
	return s.room <= 0 || s.unjoined-s.underWay >= p.Spec.MaxLaunching || p.Failures > 0 && (s.underWay > 0 || time.Now().Before(p.RetryAt()))
}

// source returns the first provider that does not decline, or nil, and how many machines all such have room for.
func (g *group) source() (first *state.Provider, room int) {
	for _, p := range g.providers {
		if s := supplyOf(g.v, p, g.spec.Size); !s.declines(p) {
			first, room = cmp.Or(first, p), room+s.room
		}
	}
	return first, room
}

// hindrance says what keeps the group from getting another machine, or "", and whether waiting is of no use.
func (g *group) hindrance() (why string, hopeless bool) {
	if state.RestoreOf(g.v).Open() {
		return restoreIsOpen, true
	}
	hopeless = true
	for _, p := range g.providers {
		switch s := supplyOf(g.v, p, g.spec.Size); {
		case p.Failures > 0:
			why, hopeless = cmp.Or(why, providerFailure(p.Key(), "provider ls")), hopeless && p.Failures >= hopelessLaunches
		case s.room+s.returning <= 0:
			why = cmp.Or(why, "the provider "+p.Key()+" is at its quota, or has no host left")
		default:
			return "", false
		}
	}
	return why, hopeless
}

// prospectsOf tells the scheduler what the groups could give. Any tenant may read the outlook, so it names nothing.
func prospectsOf(groups []*group) (prospects []schedule.Prospect) {
	for _, g := range groups {
		outlook, hopeful := "a new machine may be made for it", true
		switch why, hopeless := g.hindrance(); {
		case len(g.machines((*state.Machine).OnItsWay)) > 0:
			outlook = "a machine that could hold it is on its way"
		case g.headroom() <= 0:
			outlook, hopeful = "the group of machines that could hold it is at its max", false
		case why != "":
			outlook, hopeful = "no machine can be had for it at present, for a reason that `hostler provider ls` gives a cluster admin", !hopeless
		}
		for _, p := range g.providers {
			prospects = append(prospects, schedule.Prospect{Node: g.nodeFrom(p, "a new machine"), Most: min(g.most, p.Spec.Quota), Outlook: outlook, Hopeful: hopeful})
		}
	}
	return prospects
}
