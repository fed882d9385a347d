package control

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// maxNetworks is how many numbers fit in the name of a link.
const maxNetworks = 0xffff

// CreateNetwork makes a valid network, which stays until it is removed. It can be repeated.
func (c *Controller) CreateNetwork(ctx context.Context, spec api.Network, sees api.Sight) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if err := state.CheckTenant(tx.View, spec.Tenant); err != nil {
			return err
		}
		if err := state.GrantsOf(tx.View, spec.Tenant).Refusal("the network "+spec.Name, spec.Needs()); err != nil {
			return err
		}
		if conflict := networkConflict(tx.View, spec, sees); conflict != "" {
			return api.Problemf(http.StatusConflict, "%s", conflict)
		}
		return putNetwork(tx, spec, true)
	})
}

// networkConflict says why a network cannot be as declared, or "".
func networkConflict(v *store.View, spec api.Network, sees api.Sight) string {
	cidr, _ := spec.Prefix()
	if known := state.Networks.Get(v, link.NetworkKey(spec.Tenant, spec.Name)); known != nil {
		if known.Range != cidr || known.Floating != spec.Floating {
			return fmt.Sprintf("the network %s exists as %s, and cannot change; give the new one another name", spec.Name, known.Range)
		}
		return ""
	}
	if !spec.Floating {
		return ""
	}
	for _, other := range state.Networks.All(v) {
		if (other.Floating || other.Name == api.DefaultNetwork) && other.Range.Overlaps(cidr) {
			if other.Floating && !sees(other.Tenant) {
				return fmt.Sprintf("%s overlaps a range of %s; floating addresses need a range of their own", cidr, api.AnotherTenant)
			}
			return fmt.Sprintf("%s overlaps %s, which is in use; floating addresses need a range of their own", cidr, other.Range)
		}
	}
	for _, node := range state.Nodes.All(v) {
		if at := slices.IndexFunc(node.Machine.Addresses, cidr.Contains); at >= 0 {
			return fmt.Sprintf("%s holds %s, an address of %s; floating addresses need a range of their own", cidr, node.Machine.Addresses[at], node.Name)
		}
	}
	return ""
}

func putNetwork(tx *store.Tx, spec api.Network, keep bool) error {
	network := state.Network{Tenant: spec.Tenant, Name: spec.Name}
	if known := state.Networks.Get(tx.View, network.Key()); known != nil {
		network = *known
	} else {
		cluster := state.ClusterOf(tx.View)
		var found bool
		if network.Number, found = nextNumber(&cluster.LastNetwork, maxNetworks, func(number string) bool {
			return number == "1" || state.NetworksByNumber.Count(tx.View, number) > 0
		}); !found {
			return api.Problemf(http.StatusConflict, "the cluster has %d networks, which is its limit; `hostler network rm` makes room", maxNetworks)
		}
		state.Clusters.Put(tx, cluster)
		network.Range, _ = spec.Prefix()
		network.Floating = spec.Floating
	}
	network.Kept = network.Kept || keep
	state.Networks.Put(tx, network)
	return nil
}

// NetworkUsers returns the blueprints that declare a network or have an address in it, as far as they are seen, and as a tenant would name them.
func NetworkUsers(v *store.View, key, tenant string, sees api.Sight) (names []string) {
	add := func(blueprint string) {
		if owner, _ := link.SplitKey(blueprint); sees(owner) {
			names = append(names, strings.TrimPrefix(blueprint, tenant+":"))
		}
	}
	for _, blueprint := range state.BlueprintsByNetwork.Find(v, key) {
		add(blueprint.Key())
	}
	for _, service := range state.ServicesByNetwork.Find(v, key) {
		add(service.BlueprintKey())
	}
	for _, instance := range state.InstancesByNetwork.Find(v, key) {
		add(instance.BlueprintKey())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// RemoveNetwork removes a network that nothing uses.
func (c *Controller) RemoveNetwork(ctx context.Context, tenant, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		key := link.NetworkKey(tenant, name)
		switch users := NetworkUsers(tx.View, key, tenant, api.SightOf(tenant)); {
		case name == api.DefaultNetwork:
			return api.Problemf(http.StatusUnprocessableEntity, "the default network cannot be removed; name one of the others in `hostler network ls`")
		case state.Networks.Get(tx.View, key) == nil:
			return api.Problemf(http.StatusNotFound, "there is no network %q; `hostler network ls` lists those that exist", name)
		case len(users) > 0:
			return api.Problemf(http.StatusConflict, "the network %s is in use by %s; destroy or change that first", name, strings.Join(users, ", "))
		}
		state.Networks.Delete(tx, key)
		return nil
	})
}

func isInUse(v *store.View, network string) bool {
	return state.BlueprintsByNetwork.Count(v, network)+state.ServicesByNetwork.Count(v, network)+state.InstancesByNetwork.Count(v, network) > 0
}

// collectNetwork removes a network that blueprints declared, once its last interface has gone.
func collectNetwork(tx *store.Tx, key string) error {
	if network := state.Networks.Get(tx.View, key); network != nil && !network.Kept && !isInUse(tx.View, key) {
		state.Networks.Delete(tx, key)
	}
	return nil
}

// networkFaults checks a blueprint's networks against those that exist.
func networkFaults(v *store.View, spec api.Blueprint, sees api.Sight) (faults []api.FieldError) {
	fail := func(message string, path ...string) {
		faults = append(faults, api.FieldError{Path: path, Message: message})
	}
	declared := map[string]link.Network{}
	for _, name := range slices.Sorted(maps.Keys(spec.Networks)) {
		if conflict := networkConflict(v, api.Network{Name: name, Tenant: spec.Tenant, NetworkSpec: spec.Networks[name]}, sees); conflict != "" {
			fail(conflict, "networks", name)
		}
		cidr, _ := spec.Networks[name].Prefix()
		for other, network := range declared {
			if network.Floating && spec.Networks[name].Floating && network.Range.Overlaps(cidr) {
				fail("it overlaps "+other+"; floating addresses need a range of their own", "networks", name)
			}
		}
		declared[name] = link.Network{Range: cidr, Floating: spec.Networks[name].Floating}
	}
	find := finder(v, spec.Tenant, declared)
	// What the blueprint needs of each range, beside what others have taken.
	needs, own := map[string]int{}, state.ServicesByBlueprint.Find(v, link.BlueprintKey(spec.Tenant, spec.Name))
	workloads := spec.Workloads()
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		service := workloads[name]
		if message := interfaceFault(service.Template, find); message != "" {
			fail(message, pathOf(spec, name, "networks")...)
		}
		for _, network := range service.NetworkNames() {
			needs[network]++
		}
		if pool, found := find(service.Floating); service.Floating != "" && (!found || !pool.Floating) {
			fail(fmt.Sprintf("%q is no range of floating addresses; declare it under networks, like {range: 192.0.2.64/28, floating: true}", service.Floating), "services", name, "floating")
		} else if found {
			needs[service.Floating] += service.Replicas()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		key := link.NetworkKey(spec.Tenant, name)
		for _, other := range state.ServicesByNetwork.Find(v, key) {
			if !slices.Contains(own, other) {
				needs[name] += len(slices.DeleteFunc(other.Addresses(), func(i link.Interface) bool { return i.Network != key }))
			}
		}
		if network, found := find(name); found && needs[name] > servicePool(network).size() {
			fail(fmt.Sprintf("the network %s (%s) has %d addresses for services, and this needs %d; use a larger range", name, network.Range, servicePool(network).size(), needs[name]), "services")
		}
	}
	return faults
}

// finder returns a function that finds a tenant's network by name, among those about to be made too.
func finder(v *store.View, tenant string, declared map[string]link.Network) func(string) (link.Network, bool) {
	return func(name string) (link.Network, bool) {
		if known := state.Networks.Get(v, link.NetworkKey(tenant, name)); known != nil {
			return known.Network, true
		}
		network, found := declared[name]
		return network, found
	}
}

// interfaceFault says why an instance cannot be on its networks, or "".
func interfaceFault(spec api.Template, find func(string) (link.Network, bool)) string {
	names := spec.NetworkNames()
	for i, name := range names {
		network, found := find(name)
		if !found {
			return fmt.Sprintf("there is no network %q; declare it under networks, or run `hostler network create`", name)
		}
		if network.Floating {
			return fmt.Sprintf("%s is a range of floating addresses; name it in \"floating\" instead", name)
		}
		for _, earlier := range names[:i] {
			if other, _ := find(earlier); other.Range.Overlaps(network.Range) {
				return fmt.Sprintf("the ranges of %s and %s overlap, so one instance cannot be on both", earlier, name)
			}
		}
	}
	return ""
}
