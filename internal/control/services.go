package control

import (
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// reconcileService makes a service's instances match its record. An index has
// one instance at a time: the old one is gone before its replacement is made.
func reconcileService(tx *store.Tx, key string) error {
	service := state.Services.Get(tx.View, key)
	if service == nil {
		return nil
	}
	blueprint := state.Blueprints.Get(tx.View, service.BlueprintKey())
	if blueprint == nil || !expanded(tx.View, blueprint) {
		return nil // its rules and the services that it waits for may not be stored yet
	}
	instances := state.ByName(state.InstancesByWorkload.Find(tx.View, key))
	if service.Deleting && len(instances) == 0 {
		state.Services.Delete(tx, key)
		releaseTemplate(tx, service.Template)
		return nil
	}
	if service.Deleting && hasLeavingDependents(tx.View, service) {
		return nil // they may need it while they stop
	}
	waiting := waitingFor(tx.View, service)
	taken, steady := map[int]bool{}, 0
	var next *state.Instance // the outdated instance whose turn it is
	for _, instance := range instances {
		taken[instance.Index] = true
		switch {
		case tx.Full():
			return nil
		case instance.Stop:
		case instance.Index >= service.Count:
			retire(tx, instance)
		case instance.Node == "" && instance.Template == service.Template:
			state.Instances.Put(tx, pending(*instance, service, blueprint, waiting))
		case !current(instance, service) && !instance.Ready() && (!instance.Served || instance.Template == service.Template):
			renew(tx, instance, service, blueprint) // nothing is lost by it, so it need not wait its turn
		case !current(instance, service):
			instance = askForImage(tx, instance, service, blueprint)
			if steady++; next == nil || next.Ready() && !instance.Ready() {
				next = instance
			}
		case instance.Failing() && instance.Attempt < blueprint.Attempt && instance.Status.State != api.StateRunning:
			renew(tx, instance, service, blueprint) // a new apply tries again at once
		case askForImage(tx, instance, service, blueprint).Settled():
			steady++
		}
	}
	for index := 0; index < service.Count && !tx.Full(); index++ {
		if !taken[index] {
			instance := state.Instance{Created: now(), Assignment: link.Assignment{
				Workload: service.Workload, ID: newInstanceID(tx.View), Index: index, Template: service.Template, Generation: 1,
			}}
			state.Instances.Put(tx, pending(instance, service, blueprint, waiting))
		}
	}
	updated := *service
	updated.Blocked = ""
	// One at a time, and only while all of the new version serve, so that a bad version costs one instance.
	if next != nil && steady == service.Count && waiting == "" && next.Status.Next == (link.Prefetched{Prefetch: next.Next}) && !tx.Full() {
		if updated.Blocked = replacementMisfit(tx.View, next, service); updated.Blocked == "" {
			renew(tx, next, service, blueprint)
		}
	}
	state.Services.Put(tx, updated)
	return nil
}

func hasLeavingDependents(v *store.View, service *state.Service) bool {
	return slices.ContainsFunc(service.Dependents, func(name string) bool {
		dependent := state.Services.Get(v, service.Sibling(name).WorkloadKey())
		return dependent != nil && dependent.Deleting
	})
}

// wantedImage returns what an instance's node must have before the instance is stopped for its successor.
func wantedImage(v *store.View, instance *state.Instance, service *state.Service, blueprint *state.Blueprint) link.Prefetch {
	if image := state.Templates.Get(v, service.Template).Image; image.Digest != "" && image != state.Templates.Get(v, instance.Template).Image {
		return link.Prefetch{Image: image, Attempt: blueprint.Attempt}
	}
	return link.Prefetch{}
}

func askForImage(tx *store.Tx, instance *state.Instance, service *state.Service, blueprint *state.Blueprint) *state.Instance {
	asked := *instance
	asked.Next = wantedImage(tx.View, instance, service, blueprint)
	state.Instances.Put(tx, asked)
	return &asked
}

func current(instance *state.Instance, service *state.Service) bool {
	return instance.Template == service.Template && instance.Epoch == service.Epoch
}

// pending brings an instance that has no node yet up to date with its service.
func pending(instance state.Instance, service *state.Service, blueprint *state.Blueprint, waiting string) state.Instance {
	if instance.Held || waiting != "" {
		instance.Status.Reason = waiting
	}
	instance.Held, instance.Status.State = waiting != "", api.StatePending
	instance.Epoch, instance.Attempt = service.Epoch, blueprint.Attempt
	return instance
}

// waitingFor says which of a service's after services are not ready, or "" if all are.
func waitingFor(v *store.View, service *state.Service) string {
	var names []string
	for _, name := range service.After {
		earlier := state.Services.Get(v, service.Sibling(name).WorkloadKey())
		if earlier == nil || countSettled(v, earlier) < earlier.Count {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "waiting for " + strings.Join(names, ", ") + " to be ready"
}

func countSettled(v *store.View, service *state.Service) (count int) {
	for _, instance := range state.InstancesByWorkload.Find(v, service.Key()) {
		if instance.Index < service.Count && current(instance, service) && instance.Settled() {
			count++
		}
	}
	return count
}

// renew replaces an instance if its template has changed, and else restarts it in place.
func renew(tx *store.Tx, instance *state.Instance, service *state.Service, blueprint *state.Blueprint) {
	if instance.Template != service.Template {
		retire(tx, instance)
		return
	}
	restarted := *instance
	restarted.Generation++
	restarted.Epoch, restarted.Attempt = service.Epoch, blueprint.Attempt
	state.Instances.Put(tx, restarted)
}

// retire has an instance stopped and removed.
func retire(tx *store.Tx, instance *state.Instance) {
	if instance.Node == "" {
		forget(tx, instance)
		return
	}
	stopping := *instance
	stopping.Stop = true
	state.Instances.Put(tx, stopping)
}

// forget deletes the record of an instance that is on no node.
func forget(tx *store.Tx, instance *state.Instance) {
	state.Instances.Delete(tx, instance.ID)
	releaseTemplate(tx, instance.Template)
	if instance.Attached {
		state.Policies.Delete(tx, instance.BlueprintKey())
	}
}

func newInstanceID(v *store.View) string {
	for {
		if id := randomHex(6); state.Instances.Get(v, id) == nil {
			return id
		}
	}
}
