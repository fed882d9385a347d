package state

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// A Target is what a reference names: a blueprint, one of its workloads, or one instance.
type Target struct {
	// Workload.Workload is empty for a whole blueprint.
	link.Workload
	Instance *Instance
	// Lease is set if the reference is its ID. The rest is then that of its first instance, if it has one.
	Lease *Lease
}

// Resolve finds what ref names: shop, shop/web, shop/web-0 or the ID of an instance or a lease,
// each in the given tenant unless ref starts with another and a colon.
func Resolve(v *store.View, tenant, ref string) (Target, error) {
	if other, rest, ok := strings.Cut(ref, ":"); ok {
		tenant, ref = other, rest
	}
	if err := CheckTenant(v, tenant); err != nil {
		return Target{}, err
	}
	if api.IsLeaseID(ref) {
		return resolveLease(v, ref)
	}
	name, member, _ := strings.Cut(ref, "/")
	target := Target{Workload: link.Workload{Tenant: tenant, Blueprint: name}}
	blueprint := Blueprints.Get(v, target.BlueprintKey())
	if blueprint == nil && Policies.Get(v, target.BlueprintKey()) == nil && len(Ahead(v, target.Instances(v))) == 0 {
		if instance := Instances.Get(v, ref); instance != nil {
			return Target{Workload: instance.Workload, Instance: instance}, nil
		}
		return Target{}, NoBlueprint(v, tenant, name)
	}
	if member == "" {
		return target, nil
	}
	var known []string
	if blueprint != nil {
		known = slices.Collect(maps.Keys(blueprint.Spec.Workloads()))
	}
	target.Workload = target.Sibling(member)
	if slices.Contains(known, member) || InstancesByWorkload.Count(v, target.WorkloadKey()) > 0 {
		return target, nil
	}
	if workload, index, ok := api.SplitInstanceName(member); ok {
		for _, instance := range ByName(InstancesByWorkload.Find(v, target.Sibling(workload).WorkloadKey())) {
			if instance.Index == index {
				return Target{Workload: instance.Workload, Instance: instance}, nil
			}
		}
		if slices.Contains(known, workload) {
			return Target{}, api.Problemf(http.StatusNotFound, "there is no instance %s; `hostler ps %s` lists those that exist", ref, name)
		}
	}
	slices.Sort(known)
	return Target{}, api.Problemf(http.StatusNotFound, "blueprint %s has no workload or instance %q; %s", name, member, api.Suggest(member, known))
}

func resolveLease(v *store.View, id string) (Target, error) {
	lease, err := FindLeaseInForce(v, id)
	target := Target{Lease: lease}
	if err == nil {
		target.Workload = cmp.Or(Instances.Get(v, lease.Instances[0].ID), &Instance{}).Workload
	}
	return target, err
}

// FindBlueprint returns a blueprint, or NoBlueprint's error.
func FindBlueprint(v *store.View, tenant, name string) (*Blueprint, error) {
	if blueprint := Blueprints.Get(v, link.BlueprintKey(tenant, name)); blueprint != nil {
		return blueprint, nil
	}
	return nil, NoBlueprint(v, tenant, name)
}

// NoBlueprint returns the error for a blueprint that does not exist, with what may have been meant.
func NoBlueprint(v *store.View, tenant, name string) error {
	var known []string
	for _, blueprint := range Blueprints.All(v) {
		if blueprint.Spec.Tenant != tenant {
			continue
		}
		workload, _, _ := api.SplitInstanceName(name)
		for _, service := range []string{name, workload} {
			if _, ok := blueprint.Spec.Workload(service); ok {
				return api.Problemf(http.StatusNotFound, "there is no blueprint %q; did you mean %q?", name, blueprint.Spec.Name+"/"+name)
			}
		}
		known = append(known, blueprint.Spec.Name)
	}
	advice := api.Suggest(name, known)
	if len(known) == 0 {
		advice = "it has none, so apply one, or pick another tenant with --tenant"
	}
	return api.Problemf(http.StatusNotFound, "there is no blueprint %q in the tenant %s; %s", name, tenant, advice)
}

// Name spells the target as users do.
func (t Target) Name() string {
	switch {
	case t.Lease != nil:
		return t.Lease.ID
	case t.Instance != nil:
		return t.Instance.Name()
	case t.Workload.Workload != "":
		return t.Blueprint + "/" + t.Workload.Workload
	}
	return t.Blueprint
}

// Instances returns the target's instances, by workload and index, or in the order of their lease.
func (t Target) Instances(v *store.View) (instances []*Instance) {
	switch {
	case t.Lease != nil:
		for _, leased := range t.Lease.Instances {
			if instance := Instances.Get(v, leased.ID); instance != nil {
				instances = append(instances, instance)
			}
		}
		return instances
	case t.Instance != nil:
		return []*Instance{t.Instance}
	case t.Workload.Workload != "":
		return ByName(InstancesByWorkload.Find(v, t.WorkloadKey()))
	}
	return ByName(InstancesByBlueprint.Find(v, t.BlueprintKey()))
}
