package control

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// reconcileService makes a service's instances match its record. An index has
// one holder at a time, which is gone or leaving before its replacement is made.
func (c *Controller) reconcileService(tx *store.Tx, key string) error {
	service := state.Services.Get(tx.View, key)
	if service == nil {
		return nil
	}
	blueprint := state.Blueprints.Get(tx.View, service.BlueprintKey())
	if blueprint == nil || !expanded(tx.View, blueprint) {
		return nil // its rules and the services that it waits for may not be stored yet
	}
	// The record of a lost instance outlasts its service, for it holds an address that may still be in use.
	if service.Deleting && !slices.ContainsFunc(state.InstancesByWorkload.Find(tx.View, key), func(i *state.Instance) bool { return !i.Lost }) {
		delete(c.pools, key)
		state.Services.Delete(tx, key)
		releaseTemplate(tx, service.Template)
		return nil
	}
	if service.Deleting && hasLeavingDependents(tx.View, service) {
		return nil // they may need it while they stop
	}
	if service.Stock != nil {
		c.tendPool(tx, service)
		return nil
	}
	if c.growOn(tx, service, blueprint) {
		return nil
	}
	instances := state.InstancesOf(tx.View, key)
	p := pass{c: c, tx: tx, service: *service, blueprint: blueprint, waiting: waitingFor(tx.View, service), holders: make(map[int]*state.Instance, len(instances))}
	if service.Batch != nil {
		job := jobPass{pass: p, former: map[int]*state.Instance{}}
		job.reconcile(instances)
		state.Services.Put(tx, job.service)
		return nil
	}
	service = &p.service
	c.pin(tx.View, service)
	p.autoscale(instances)
	p.tally = tallyOf(instances)
	for _, instance := range instances {
		if !tx.Full() {
			p.visit(instance)
		}
	}
	index := 0
	for ; index < max(service.Count, len(service.Pins)) && !tx.Full(); index++ {
		if _, wanted := service.Wants(index); wanted && p.holders[index] == nil {
			state.Instances.Put(tx, pending(successor(tx.View, service, index, firstAt(instances, index)), service, blueprint, p.waiting))
		}
	}
	p.roll()
	if !p.at.IsZero() {
		c.services.set(key, p.alarm)
	}
	p.service.Blocked = p.blocked
	state.Services.Put(tx, p.service)
	if tx.Full() && (len(instances) == 0 || instances[len(instances)-1].Index < index) {
		c.growing[key] = growth{state.Services.Get(tx.View, key), index}
	}
	return nil
}

// A growth is where a step has filled its transaction. No index from next on has an instance, for as long as the service's row is this one.
type growth struct {
	service *state.Service
	next    int
}

// growOn goes on from there, so that making many instances does not take a look at all of them for each transaction. It reports whether it has filled this one.
func (c *Controller) growOn(tx *store.Tx, service *state.Service, blueprint *state.Blueprint) bool {
	g := c.growing[service.Key()]
	// A node may bring an instance of any index along while a restore is open.
	if delete(c.growing, service.Key()); g.service != service || state.RestoreOf(tx.View).Open() {
		return false
	}
	for waiting := waitingFor(tx.View, service); g.next < service.Count && !tx.Full(); g.next++ {
		if _, wanted := service.Wants(g.next); wanted {
			state.Instances.Put(tx, pending(successor(tx.View, service, g.next, nil), service, blueprint, waiting))
		}
	}
	if tx.Full() {
		c.growing[service.Key()] = g
	}
	return tx.Full()
}

// firstAt returns the first of a workload's ordered instances that has an index, or nil.
func firstAt(instances []*state.Instance, index int) *state.Instance {
	if at, found := slices.BinarySearchFunc(instances, index, func(i *state.Instance, index int) int { return i.Index - index }); found {
		return instances[at]
	}
	return nil
}

// A pass is one look at a service's instances.
type pass struct {
	c         *Controller
	tx        *store.Tx
	service   state.Service
	blueprint *state.Blueprint
	// waiting says which services it must start after.
	waiting string
	// holders is by index.
	holders map[int]*state.Instance
	tally
	alarm
	// blocked is what becomes the service's Blocked.
	blocked string
}

// visit is called in the order of names, and so for the holder of an index before those that are leaving it.
func (p *pass) visit(instance *state.Instance) {
	tx, service := p.tx, &p.service
	if instance.Leaving {
		if holder := p.holders[instance.Index]; !instance.Stop {
			if holder != nil {
				holder = state.Instances.Get(tx.View, holder.ID)
			}
			handOver(tx, instance, holder, service)
			if after := state.Instances.Get(tx.View, instance.ID); !after.Leaving {
				p.holders[instance.Index] = after
			}
		}
		return
	}
	if p.leavesAhead(instance) {
		return
	}
	instance = p.vouchedFor(instance)
	if precious := isPrecious(tx.View, instance); precious != instance.Precious && !instance.Stop {
		instance = new(*instance)
		instance.Precious = precious
		state.Instances.Put(tx, *instance)
	}
	p.holders[instance.Index] = instance
	moving := mustMove(tx.View, instance)
	outdated := moving || !current(instance, service)
	if !outdated {
		instance = p.prove(instance)
		p.holders[instance.Index] = instance
	}
	switch {
	case instance.Stop:
	case !service.Keeps(instance):
		retire(tx, instance)
	case instance.Node == "" && instance.Template == service.Template:
		if instance.Held || p.waiting != "" || instance.Status.State != api.StatePending || instance.Epoch != service.Epoch || instance.Attempt != p.blueprint.Attempt {
			state.Instances.Put(tx, pending(*instance, service, p.blueprint, p.waiting))
		}
	case instance.Migration.ID != "":
	case moving && p.c.evacuates(tx.View, instance):
		p.evacuate(instance)
	case moving && !stopsFirst(tx.View, instance):
		leaving := *instance
		leaving.Leaving = true
		state.Instances.Put(tx, leaving)
		handOver(tx, &leaving, nil, service) // one that has never served goes in this step, or a VM could boot meanwhile, and be replaced with disks to keep
		delete(p.holders, instance.Index)
	case instance.Template != service.Template && p.understudies[instance.Index] != nil,
		outdated && !instance.Ready() && (!instance.Served || instance.Template == service.Template && !moving):
		p.renew(instance) // nothing is lost by it, so it need not wait its turn
	case onSilentNode(tx.View, instance):
	case outdated:
		instance = askForImage(tx, instance, service, p.blueprint)
		if p.steady++; p.next == nil || p.next.Ready() && !instance.Ready() {
			p.next = instance
		}
	case p.c.canHandBack(tx.View, instance, service):
		p.handBack(instance)
	case instance.Failing() && instance.Attempt < p.blueprint.Attempt && instance.Status.State != api.StateRunning:
		p.renew(instance) // a new apply tries again at once
	case proven(askForImage(tx, instance, service, p.blueprint), service):
		p.steady++
	}
}

func (p *pass) handBack(instance *state.Instance) {
	if !slices.Contains(p.service.Avoid, instance.Node) {
		p.service.Avoid = append(slices.Clone(p.service.Avoid), instance.Node)
	}
	retire(p.tx, instance)
}

// renew replaces an instance if its template has changed or it must move, and else restarts it in place. A VM that keeps its disks is never replaced.
func (p *pass) renew(instance *state.Instance) {
	if instance.Template != p.service.Template && changesInPlace(p.tx.View, instance, &p.service) {
		p.changeInPlace(instance)
		return
	}
	if instance.Template != p.service.Template || mustMove(p.tx.View, instance) {
		renewing := *instance
		renewing.Renewing = true
		retire(p.tx, &renewing)
	} else {
		restart(p.tx, instance, p.service.Epoch, p.blueprint.Attempt)
	}
}

func hasLeavingDependents(v *store.View, service *state.Service) bool {
	return slices.ContainsFunc(service.Dependents, func(name string) bool {
		dependent := state.Services.Get(v, service.Sibling(name).WorkloadKey())
		return dependent != nil && dependent.Deleting
	})
}

// wantedImage returns what an instance's node must have before the instance is stopped for its successor.
func wantedImage(v *store.View, instance *state.Instance, service *state.Service, blueprint *state.Blueprint) link.Prefetch {
	if instance.Template == service.Template {
		return link.Prefetch{}
	}
	if image := state.Templates.Get(v, service.Template).Image; image.Digest != "" && image != state.Templates.Get(v, instance.Template).Image {
		return link.Prefetch{Image: image, Attempt: blueprint.Attempt}
	}
	return link.Prefetch{}
}

func askForImage(tx *store.Tx, instance *state.Instance, service *state.Service, blueprint *state.Blueprint) *state.Instance {
	wanted := wantedImage(tx.View, instance, service, blueprint)
	if wanted == instance.Next {
		return instance
	}
	asked := *instance
	asked.Next = wanted
	state.Instances.Put(tx, asked)
	return &asked
}

func current(instance *state.Instance, service *state.Service) bool {
	return instance.Template == service.Template && instance.Epoch == service.Epoch
}

// successor returns a new instance for an index, whose last holder may be given.
func successor(v *store.View, service *state.Service, index int, last *state.Instance) state.Instance {
	instance := state.Instance{Created: now(), Job: service.Batch != nil, Run: service.Progress.Run, Assignment: link.Assignment{
		Workload: service.Workload, ID: newInstanceID(v), Index: index, Template: service.Template, Generation: 1,
	}}
	if blueprint := state.Blueprints.Get(v, service.BlueprintKey()); blueprint != nil {
		_, instance.Yields = blueprint.Spec.BuiltBy(service.Workload.Workload)
	}
	if instance.Pinned, _ = service.Wants(index); last == nil {
		return instance
	}
	// It has held its place in the cluster, and does not queue for it again unless it was evicted.
	instance.Former, instance.WasEvicted, instance.Heir = cmp.Or(last.Node, last.Former), last.Evicted, last.Node != "" && last.Evicted == "" && !instance.Job
	if instance.Predecessor = last.ID; last.Node == "" {
		instance.Predecessor = last.Predecessor
	}
	ranToItsEnd := last.Status.LastExit != nil && last.Status.LastExit.Code == 0
	instance.Relieves = !instance.Job && (last.Served && !ranToItsEnd && last.Template != service.Template || !last.Served && last.Relieves)
	if last.Run == instance.Run {
		instance.Try = last.Try
	}
	return instance
}

// succeed fills the index of an instance that has just gone. That is done in one step with it, so that nobody else gets its room first.
func succeed(tx *store.Tx, gone *state.Instance) {
	service := state.Services.Get(tx.View, gone.WorkloadKey())
	if gone.Leaving || service == nil || !service.Keeps(gone) || gone.Job && (service.Batch.Gang || gone.Run != service.Progress.Run) {
		return
	}
	if blueprint := state.Blueprints.Get(tx.View, service.BlueprintKey()); blueprint != nil && expanded(tx.View, blueprint) {
		state.Instances.Put(tx, pending(successor(tx.View, service, gone.Index, gone), service, blueprint, waitingFor(tx.View, service)))
	}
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

// waitingFor says which of a workload's after services are not ready, and which of its jobs have not succeeded, or "" if none.
func waitingFor(v *store.View, service *state.Service) string {
	if template := state.Templates.Get(v, service.Template); template.Spec.Image != "" && template.Image.Digest == "" {
		return "waiting for the image " + template.Spec.Image + " to be built"
	}
	if why := barred(state.GrantsOf(v, service.Tenant), state.Templates.Get(v, service.Template)); why != "" {
		return "waiting for a grant or a new version: " + why
	}
	var services, jobs, parts []string
	for _, name := range service.After {
		switch earlier := state.Services.Get(v, service.Sibling(name).WorkloadKey()); {
		case earlier == nil || earlier.Batch == nil && countSettled(v, earlier) < earlier.Count:
			services = append(services, name)
		case earlier.Batch != nil && earlier.Progress.Succeeded.Below(earlier.Count) < earlier.Count:
			jobs = append(jobs, name)
		}
	}
	if len(services) > 0 {
		parts = append(parts, "waiting for "+strings.Join(services, ", ")+" to be ready")
	}
	if len(jobs) > 0 {
		parts = append(parts, "waiting for "+strings.Join(jobs, ", ")+" to succeed")
	}
	return strings.Join(parts, ", and ")
}

func countSettled(v *store.View, service *state.Service) (count int) {
	for instance := range state.InstancesByWorkload.Each(v, service.Key()) {
		if service.Keeps(instance) && !instance.Leaving && current(instance, service) && proven(instance, service) && !isExcused(v, instance) {
			count++
		}
	}
	return count
}

func newInstanceID(v *store.View) string {
	for {
		if id := randomHex(6); state.Instances.Get(v, id) == nil {
			return id
		}
	}
}
