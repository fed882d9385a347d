package control

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A Proposal is a valid blueprint with its defaults and its tenant filled in.
type Proposal struct {
	Spec api.Blueprint
	// Images holds what each image name in Spec resolved to.
	Images   map[string]link.Image
	Warnings []string
	// For a rollback, Restores is the version, and Pinned holds the image of each workload.
	Restores int
	Pinned   map[string]link.Image
	// Done says that its jobs have succeeded before.
	Done bool
	// Secrets holds new values for the blueprint's own. Those that it lacks stay as they are.
	Secrets map[string]state.Secret
	// Sees is the sight of whoever is told of its faults. Nil is that of its tenant.
	Sees api.Sight
}

// Plan says what Apply would do with the proposal.
func (c *Controller) Plan(proposal Proposal) (plan api.Plan, err error) {
	var f forecast
	c.store.Read(func(v *store.View) {
		next := proposal.recordOver(v)
		if plan, err = review(v, proposal, next); err == nil {
			if names := doomed(v, next); len(names) > 0 {
				plan.Warnings = append(plan.Warnings, "it would delete the disks of "+listed(names)+", which needs --delete-disks")
			}
			f = newForecast(v, next)
		}
	})
	if err == nil {
		f.play(&plan, proposal.sight())
	}
	return plan, err
}

// review is the part of a plan that Apply shares, so that the two cannot disagree.
func review(v *store.View, proposal Proposal, next state.Blueprint) (api.Plan, error) {
	old := state.Blueprints.Get(v, next.Key())
	if old == nil && state.Policies.Get(v, next.Key()) != nil {
		return api.Plan{}, api.Problemf(http.StatusConflict, "a `hostler run` has the name %s; choose another", next.Spec.Name)
	}
	if old == nil || old.Deleting {
		old = &state.Blueprint{}
	}
	if err := cmp.Or(state.CheckTenant(v, next.Spec.Tenant), CheckGrants(v, next.Spec)); err != nil {
		return api.Plan{}, err
	}
	unsuited, kept := diskFaults(v, next)
	broken, unchecked := Declared(v).Review(next.Spec)
	stranded, unenforced := volumeFaults(v, next)
	kept = append(kept, unenforced...)
	if faults := slices.Concat(unsuited, broken, stranded, portConflicts(v, next, proposal.sight()), routeFaults(v, next, proposal.sight()), hiddenBinds(v, old.Spec, next), networkFaults(v, next.Spec, proposal.sight()), partitionFaults(v, next.Spec), machineFaults(v, next.Spec), secretFaults(v, next), ticketFaults(v, old, next)); len(faults) > 0 {
		return api.Plan{}, api.Invalid("blueprint "+next.Spec.Name, faults)
	}
	warnings := slices.Concat(proposal.Warnings, portWarnings(old.Spec, next.Spec), kept, unchecked, idleRules(v, next.Spec), aheadWarnings(v, &next), leaseWarnings(v, old, next.Spec))
	changes := diff(old, &next)
	for i, change := range changes {
		running := 0
		for _, instance := range state.InstancesByWorkload.Find(v, next.Workload(change.Workload).WorkloadKey()) {
			if instance.AheadUntil != 0 && hasAsItIs(&next, instance) {
				continue
			}
			if spec, _ := next.Spec.Workload(change.Workload); instance.HoldsRoom() && !instance.Stop && !instance.Leaving && (instance.Lease == "" || spec.Stock == nil) &&
				(change.Action != api.ActionUpdate || spec.Stock == nil && spec.Autoscale == nil && !spec.IsPerNode() && instance.Index >= spec.Replicas()) {
				running++
			}
		}
		changes[i].Stops = running
	}
	return api.Plan{Blueprint: next.Spec.Name, Changes: changes, Warnings: warnings}, nil
}

func diff(old, next *state.Blueprint) []api.Change {
	version := func(b *state.Blueprint) blueprint.Version {
		digests := map[string]string{}
		for name, image := range b.Images {
			digests[name] = image.Digest
		}
		return blueprint.Version{Spec: b.Spec, Digests: digests}
	}
	changes := withSecretChanges(blueprint.Diff(version(old), version(next)), old, next)
	for i, change := range changes {
		if change.Action == api.ActionReboot && !needsReboot(old.Template(change.Workload).Template, next.Template(change.Workload).Template) {
			changes[i].Action = api.ActionUpdate
		}
	}
	return changes
}

// pathOf returns where a blueprint's file has one of a workload's keys.
func pathOf(spec api.Blueprint, name, key string) []string {
	if image, builds := spec.BuiltBy(name); builds {
		return []string{"images", image, map[bool]string{true: "from", false: key}[key == "image"]}
	}
	workload, _ := spec.Workload(name)
	return []string{workload.Section(), name, key}
}

func partitionFaults(v *store.View, spec api.Blueprint) (faults []api.FieldError) {
	workloads := spec.Workloads()
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		if err := state.CheckPartition(v, workloads[name].Partition); err != nil {
			faults = append(faults, api.FieldError{Path: pathOf(spec, name, "partition"), Message: err.Error()})
		}
	}
	return faults
}

// portConflicts finds the published ports that another blueprint has claimed. Host ports conflict only on a node, which the scheduler sees to.
func portConflicts(v *store.View, next state.Blueprint, sees api.Sight) (faults []api.FieldError) {
	type claim struct {
		api.Publish
		owner string
	}
	claims := map[int][]claim{}
	for _, other := range state.Blueprints.All(v) {
		if other.Key() == next.Key() || other.Deleting {
			continue
		}
		for name, service := range other.Spec.Services {
			for _, publish := range service.Publish {
				claims[publish.Port] = append(claims[publish.Port], claim{publish, mention(other.Workload(name), next.Spec.Tenant, sees)})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(next.Spec.Services)) {
		for i, publish := range next.Spec.Services[name].Publish {
			if address, err := netip.ParseAddr(publish.Address); err == nil && !address.IsLoopback() &&
				!slices.ContainsFunc(state.Members(v), func(node *state.Node) bool { return slices.Contains(node.Machine.Addresses, address) }) {
				faults = append(faults, api.FieldError{Path: []string{"services", name, "publish", fmt.Sprint(i)}, Message: "no node has the address " + publish.Address})
			}
			for _, c := range claims[publish.Port] {
				if c.Overlaps(publish) && (!c.Host || !publish.Host) {
					faults = append(faults, api.FieldError{
						Path:    []string{"services", name, "publish", fmt.Sprint(i)},
						Message: fmt.Sprintf("port %s is already published by %s; choose another port", publish.NodePort(), c.owner),
					})
				}
			}
		}
	}
	return faults
}

// idleRules warns of rules that are valid and yet allow nothing.
func idleRules(v *store.View, spec api.Blueprint) (warnings []string) {
	for i, rule := range spec.Allow {
		fromBeyond := false
		for at, text := range slices.Concat(rule.From, rule.To) {
			end, _ := api.ParseEnd(text, spec.Name)
			other, service := policy.WorkloadOf(end, spec.Tenant), spec.Services[end.Workload]
			switch {
			case !end.IsWorkload():
				fromBeyond = fromBeyond || at < len(rule.From)
			case other.BlueprintKey() == link.BlueprintKey(spec.Tenant, spec.Name):
				if fromBeyond && len(service.Publish) == 0 && service.Floating == "" {
					warnings = append(warnings, fmt.Sprintf("allow.%d: traffic from beyond the cluster arrives only at published ports and floating addresses, and %s has none", i, text))
				}
			case other.Tenant != spec.Tenant:
				warnings = append(warnings, fmt.Sprintf("allow.%d: %s is another tenant's, so the rule holds only as far as its blueprint declares it too", i, text))
			case state.Services.Get(v, other.WorkloadKey()) == nil:
				warnings = append(warnings, fmt.Sprintf("allow.%d: %s does not exist; the rule takes effect when it does", i, text))
			}
		}
	}
	return warnings
}
