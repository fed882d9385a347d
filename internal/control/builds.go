package control

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// changeBlueprint stores a change to the maps of a blueprint's record that is no new version of what its user has asked for.
func changeBlueprint(tx *store.Tx, key string, change func(*state.Blueprint)) {
	next := *state.Blueprints.Get(tx.View, key)
	next.Images, next.Templates, next.Epochs, next.Trials = cloned(next.Images), cloned(next.Templates), cloned(next.Epochs), cloned(next.Trials)
	change(&next)
	for name := range next.Images {
		next.Templates[name] = next.Template(name).Hash
	}
	putBlueprint(tx, next)
}

// latestBuild returns what a name stands for if the blueprint builds it and has done so, or else nil.
func latestBuild(v *store.View, spec api.Blueprint, name string) *state.Image {
	if !spec.Builds(name) {
		return nil
	}
	if image := state.Images.Get(v, state.ImageKey(spec.Tenant, name)); image != nil && image.Repository == "" {
		return image
	}
	return nil
}

// keepYield makes what a build has left the next version of its image. Workloads that have had none get it at once, and pools once it has passed a trial.
func (p *jobPass) keepYield(instance *state.Instance) {
	name, builds := p.blueprint.Spec.BuiltBy(instance.Workload.Workload)
	made := instance.Status.Yield
	if !builds || p.blueprint.Deleting {
		return
	}
	if made.Digest == "" {
		p.c.instanceEvent(p.tx, instance, api.EventImageFailed, "has left no image")
		return
	}
	made.Source = api.SourceBuild
	if _, err := p.c.PutVersion(p.tx, ImageVersion{Tenant: instance.Tenant, Name: name, Image: made, Keep: p.blueprint.Spec.Images[name].Keep}); err != nil {
		p.c.instanceEvent(p.tx, instance, api.EventImageFailed, err.Error())
		return
	}
	changeBlueprint(p.tx, p.blueprint.Key(), func(b *state.Blueprint) {
		for user, spec := range b.Spec.Workloads() {
			switch {
			case strings.TrimSuffix(spec.Image, ":latest") != name:
			case b.Images[user].Digest == "":
				b.Images[user] = made.Image
			case spec.Stock != nil && b.Images[user] != made.Image:
				b.Trials[user] = made.Image
			}
		}
	})
}

// rebuild runs a build again when its timetable says so. One that is missed, or comes while the last still runs, is made up for once.
func (p *jobPass) rebuild() {
	job := p.service.Workload.Workload
	name, builds := p.blueprint.Spec.BuiltBy(job)
	if !builds || p.blueprint.Deleting || p.tx.Full() {
		return
	}
	if due := p.blueprint.Spec.Images[name].Next(p.service.Arrival); !due.IsZero() && p.due(due) && JobStatus(p.tx.View, &p.service).State.Finished() {
		changeBlueprint(p.tx, p.blueprint.Key(), func(b *state.Blueprint) {
			b.Epochs[job]++
			if base := latestBuild(p.tx.View, b.Spec, b.Spec.Images[name].From); base != nil {
				b.Images[job] = base.Image
			}
		})
	}
}

// holdBack keeps an apply from moving pools to a build that they have not tried.
func holdBack(old *state.Blueprint, next *state.Blueprint) {
	for name, pool := range next.Spec.Pools {
		if was, is := old.Images[name], next.Images[name]; next.Spec.Builds(pool.Image) && old.Spec.Pools[name].Image == pool.Image && was.Digest != "" && was != is {
			if next.Trials = cloned(next.Trials); is.Digest != "" {
				next.Trials[name] = is
			}
			next.Images[name] = was
			next.Templates[name] = next.Template(name).Hash
		}
	}
}

// tryImage starts one instance from a new build, which no lease gets. The pool moves to that build only if it becomes ready.
func (p *poolPass) tryImage() {
	tx, name := p.tx, p.pool.Workload.Workload
	blueprint := state.Blueprints.Get(tx.View, p.pool.BlueprintKey())
	image, wanted := blueprint.Trials[name]
	var template state.Template
	if spec, _ := blueprint.Spec.Workload(name); wanted {
		template = state.NewTemplate(spec.Service, image).Confining(blueprint.Confined[name]).WithSecrets(blueprint.Secrets)
	}
	for _, instance := range state.InstancesUnleased.Find(tx.View, p.pool.Key()) {
		switch {
		case !instance.Trial || instance.Stop || tx.Full():
		case instance.Template != template.Hash:
			retire(tx, instance)
		case instance.Served || instance.Failing() || !instance.Ended.IsZero():
			p.endTrial(instance, image)
			return
		default:
			return
		}
	}
	if wanted && !tx.Full() && waitingFor(tx.View, &p.pool) == "" {
		trial := successor(tx.View, &p.pool, p.c.nextIndex(tx.View, &p.pool), nil)
		trial.Template, trial.Pooled, trial.Trial, trial.Mould = template.Hash, true, true, mouldOf(&p.pool)
		state.Templates.Put(tx, template)
		state.Instances.Put(tx, pending(trial, &p.pool, blueprint, ""))
	}
}

// besideTrial returns how many idle instances to keep. A trial that has no room goes before them, or a pool that fills its nodes would never move on.
func (p *poolPass) besideTrial(s *stock, fresh []*state.Instance) int {
	v := p.tx.View
	for _, trial := range state.InstancesUnleased.Find(v, p.pool.Key()) {
		if !trial.Trial || trial.Node != "" || p.c.reasonOf(v, trial).Never {
			continue
		}
		placed := slices.DeleteFunc(slices.Clone(fresh), func(i *state.Instance) bool { return i.Node == "" })
		kept := len(placed)
		if kept > 0 && !s.isEmptying() && ask(p.c, v, func(m *mirror) bool { return m.Stuck(trial.ID) }) {
			if node, _ := p.c.elsewhere(v, placed[kept-1], ask(p.c, v, func(m *mirror) *schedule.Request { return m.requestOf(v, trial) })); node != "" {
				kept--
			}
		}
		return min(kept, s.target())
	}
	return s.target()
}

func (p *poolPass) endTrial(trial *state.Instance, image link.Image) {
	name := p.pool.Workload.Workload
	changeBlueprint(p.tx, p.pool.BlueprintKey(), func(b *state.Blueprint) {
		if delete(b.Trials, name); trial.Served {
			b.Images[name] = image
		}
	})
	kind, message := api.EventPoolImage, "moves to the new build "+image.Digest+", which has booted healthy"
	if !trial.Served {
		kind, message = api.EventPoolImageRefused, "stays on its build, because "+trial.Name()+" has failed on the new one: "+trial.Status.Reason
	}
	p.c.event(p.tx, kind, p.pool.Tenant, p.pool.Name(), message)
	retire(p.tx, trial)
}

// mouldOf returns what changes when a pool's VMs are to be prepared afresh: at a restart, and once in each max_age.
func mouldOf(pool *state.Service) string {
	age := int64(0)
	if pool.Stock.MaxAge > 0 {
		age = int64(now().Sub(pool.Arrival) / pool.Stock.MaxAge.Std())
	}
	return fmt.Sprint(pool.Epoch, ".", age)
}
