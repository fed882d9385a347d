package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const (
	// troubleMemory is how long a pool avoids the nodes on which it has failed, and counts its failures as one series.
	troubleMemory = 10 * time.Minute
	mostAvoided   = 32
	// hopelessAfter is how many failed tries fail an apply, if the pool has not run out of nodes before.
	hopelessAfter = 5
)

// A poolPass keeps a pool's spare instances at their number. Those that leases wait for are the business of the waiters' loop.
type poolPass struct {
	c    *Controller
	tx   *store.Tx
	pool state.Service
	alarm
}

func (c *Controller) tendPool(tx *store.Tx, pool *state.Service) {
	p := poolPass{c: c, tx: tx, pool: *pool}
	if pool.Deleting || state.InstancesByWorkload.Count(tx.View, pool.Key()) > state.InstancesStocked.Count(tx.View, pool.Key()) {
		p.clearOut()
	}
	if !pool.Deleting {
		p.tryImage()
		s := stockOf(tx.View, &p.pool)
		if p.discard(s.spoilt); len(s.spoilt) > 0 {
			s = stockOf(tx.View, &p.pool)
		}
		p.forget()
		p.resize(s)
		state.Services.Put(tx, p.pool)
	}
	c.services.set(pool.Key(), p.alarm)
	c.wakeWaiters(tx.View)
}

// leaseWarnings names the pools that a change would remove while they are in use.
func leaseWarnings(v *store.View, old *state.Blueprint, next api.Blueprint) (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(old.Spec.Pools)) {
		pool := old.Workload(name)
		if _, stays := next.Pools[name]; !stays && state.InstancesLeased.Count(v, pool.WorkloadKey()) > 0 {
			warnings = append(warnings, "the leases of the pool "+pool.Name()+" end with it")
		}
	}
	return warnings
}

// clearOut removes what a service or a job of the same name has left, and all of a pool that is being removed.
func (p *poolPass) clearOut() {
	for _, instance := range state.InstancesByWorkload.Find(p.tx.View, p.pool.Key()) {
		if !instance.Stop && !p.tx.Full() && (p.pool.Deleting || !instance.Pooled) {
			retire(p.tx, instance)
		}
	}
}

func (p *poolPass) discard(spoilt []*state.Instance) {
	for _, instance := range spoilt {
		// One that was ready, and has ended with no exit, has gone with a restart of its node. That is no fault of the pool's.
		wentWithNode := instance.Served && !instance.Ended.IsZero() && instance.Status.LastExit == nil
		if !instance.Leaving && !wentWithNode && current(instance, &p.pool) && (instance.Failing() || !instance.Ended.IsZero()) {
			p.noteFailure(instance)
		}
	}
	for _, instance := range spoilt {
		switch {
		case p.tx.Full():
		case instance.ID == p.pool.Trouble.Culprit && !instance.Ended.IsZero():
			kept := *instance
			kept.Leaving = true
			state.Instances.Put(p.tx, kept)
		default:
			retire(p.tx, instance)
		}
	}
}

// noteFailure counts the instances that were started together as one try.
func (p *poolPass) noteFailure(instance *state.Instance) {
	t, avoided := &p.pool.Trouble, slices.Contains(p.pool.Avoid, instance.Node)
	if !instance.Created.After(t.Last) {
		if !avoided {
			p.avoid(instance.Node)
		}
		return
	}
	// With every node avoided, it would keep to the one that it likes best.
	if t.Everywhere = t.Everywhere || avoided; avoided {
		p.pool.Avoid = nil
	}
	p.avoid(instance.Node)
	// To have been ready is not enough, for an instance may exit a moment later.
	if p.c.memoryOf(&p.pool).proven.After(t.Last) {
		t.Rounds = 0
	}
	t.Rounds, t.Last, t.Culprit = t.Rounds+1, now(), instance.ID
	if t.Reason = fmt.Sprintf("%s on %s: %s", instance.Name(), instance.Node, instance.Status.Reason); instance.Status.State == api.StateSucceeded {
		t.Reason += "; give the pool a command that keeps running, like [sleep, infinity]"
	}
	p.c.event(p.tx, api.EventPoolFailing, p.pool.Tenant, p.pool.Name(), t.Reason)
}

func (p *poolPass) avoid(node string) {
	p.pool.Avoid = append(slices.Clone(p.pool.Avoid[max(len(p.pool.Avoid)+1-mostAvoided, 0):]), node)
}

// forget lets old failures and old demand go.
func (p *poolPass) forget() {
	if t := p.pool.Trouble; t.Rounds > 0 && p.due(t.Last.Add(troubleMemory)) {
		p.pool.Trouble, p.pool.Avoid = state.Trouble{}, nil
		p.due(time.Now().Add(time.Millisecond)) // for its culprit
	}
	demand, until := p.c.memoryOf(&p.pool).demand()
	p.pool.Demand = min(demand, p.pool.Stock.MaxReady)
	if p.due(until); len(p.pool.Stock.Timetable) > 0 {
		p.due(time.Now().Truncate(time.Minute).Add(time.Minute))
	}
}

func (p *poolPass) resize(s *stock) {
	var fresh, aged []*state.Instance
	var stuck, exceeds bool
	p.c.scheduling(p.tx.View, func(m *mirror) {
		exceeds = m.Exceeds(p.pool.Tenant, partitionFor(p.tx.View, &p.pool))
		for _, instance := range s.free {
			switch _, claimed := m.claims[instance.ID]; {
			case claimed:
			case instance.Served && p.pool.Stock.MaxAge > 0 && p.due(instance.Readied.Add(p.pool.Stock.MaxAge.Std())):
				aged = append(aged, instance)
			default:
				fresh, stuck = append(fresh, instance), stuck || m.Stuck(instance.ID)
			}
		}
	})
	target, ready := p.besideTrial(s, fresh), s.countReady(fresh)
	p.due(s.retryAt())
	p.c.startInstances(p.tx, s, target-len(fresh))
	// Those that are furthest from being ready go first.
	kept := min(len(fresh), target, max(p.pool.Stock.Max-state.InstancesLeased.Count(p.tx.View, p.pool.Key()), 0))
	surplus := slices.Concat(aged[:max(len(aged)-max(target-ready, 0), 0)], fresh[kept:])
	switch {
	case len(surplus) > 0:
	case len(aged) > 0 && (stuck || s.starting == 0 && s.room() <= 0) && !s.isEmptying():
		surplus = aged[:1] // nothing else can make room for its replacement
	case exceeds && ready+len(aged) > 0:
		surplus = slices.Concat(aged, fresh)[:1]
	}
	for _, instance := range surplus {
		if !p.tx.Full() {
			retire(p.tx, instance)
		}
	}
}

func partitionFor(v *store.View, service *state.Service) string {
	return cmp.Or(state.Templates.Get(v, service.Template).Spec.Partition, api.DefaultPartition)
}

// noteReady takes in that a pool's instance is ready for the first time, which ends the pool's trouble.
func (c *Controller) noteReady(tx *store.Tx, instance *state.Instance) {
	instance.Readied = now()
	pool := state.Services.Get(tx.View, instance.WorkloadKey())
	if pool == nil || pool.Stock == nil || instance.Trial {
		return
	}
	if c.memoryOf(pool).startTime = instance.Readied.Sub(instance.Placed); pool.Trouble.Reason != "" && instance.Created.After(pool.Trouble.Last) {
		mended := *pool
		mended.Trouble = state.Trouble{Rounds: pool.Trouble.Rounds, Last: pool.Trouble.Last}
		state.Services.Put(tx, mended)
		c.event(tx, api.EventPoolRecovered, pool.Tenant, pool.Name(), instance.Name()+" is ready on "+instance.Node)
	}
}

func (c *Controller) wakePools(v *store.View) {
	for _, pool := range state.Pools.Find(v, state.Yes) {
		c.services.queue.Add(pool.Key())
	}
}

// assessPool waits until a pool has made as many instances as it is to keep, or all for which the cluster has room.
func (c *Controller) assessPool(v *store.View, pool *state.Service, blueprint *state.Blueprint) (p serviceProgress) {
	s := stockOf(v, pool)
	p.step = api.Step{Workload: pool.Workload.Workload}
	if pool.Deleting {
		p.busy.cause = pool.Name() + " is being removed"
		return p
	}
	leasedBefore, noRoom := 0, false
	for _, instance := range state.ByName(state.InstancesByWorkload.Find(v, pool.Key())) {
		switch {
		case instance.Lost || instance.Leaving || instance.Trial || onSilentNode(v, instance):
		case instance.Lease != "" && current(instance, pool) && !instance.Readied.Before(blueprint.Updated), instance.IsIdle() && current(instance, pool) && instance.Ready():
			p.step.Ready++
		case instance.Lease != "":
			leasedBefore++
		case instance.Stop || !current(instance, pool):
			p.busy = cmp.Or(p.busy, obstacleAt(instance, "is stopping"))
		case instance.Node != "":
			p.held = cmp.Or(p.held, obstacleAt(instance, "is starting%s", because(true, instance.Status.Reason)))
		case !noRoom:
			why := c.reasonOf(v, instance)
			if noRoom = why.Blocked; why.Never && !nodesAreReturning(v) {
				p.failure.cause = instance.Name() + " is pending: " + why.Text
			} else if why.Hopeful {
				p.held = cmp.Or(p.held, obstacleAt(instance, "is pending: %s", why.Text))
			}
		}
	}
	p.step.Count = max(min(s.target(), pool.Stock.Max-leasedBefore), 0)
	p.step.Ready = min(p.step.Ready, p.step.Count)
	starting := p.held
	switch t, after := pool.Trouble, waitingFor(v, pool); {
	case len(s.free) > s.target() && state.LeasesWaiting.Count(v, pool.Key()) == 0 && s.starting == 0:
		p.held, p.busy = obstacle{}, cmp.Or(p.busy, obstacle{cause: pool.Name() + " is being updated"})
	case p.step.Ready == p.step.Count || pool.Awaited != "" || noRoom && starting.cause == "":
		p.held = obstacle{}
	case t.Reason != "" && (t.Everywhere || t.Rounds >= hopelessAfter):
		p.failure = obstacle{cause: pool.Name() + " cannot start its instances: " + t.Reason, instance: t.Culprit}
	case after != "":
		p.held = obstacle{cause: pool.Name() + " is " + after}
	default:
		p.busy = cmp.Or(p.busy, starting, obstacle{cause: pool.Name() + " is " + cmp.Or(s.obstacle(), "being filled")})
	}
	return p
}

// BindImage gives the pools that wait for an image of a name what that has come to stand for.
func (c *Controller) BindImage(ctx context.Context, blueprintKey, name string, image link.Image) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		old := state.Blueprints.Get(tx.View, blueprintKey)
		if old == nil || old.Deleting {
			return nil
		}
		next := *old
		next.Images, next.Templates = maps.Clone(old.Images), maps.Clone(old.Templates)
		for pool, spec := range old.Spec.Pools {
			if spec.Image == name && old.Images[pool].Digest == "" {
				next.Images[pool] = image
				next.Templates[pool] = next.Template(pool).Hash
			}
		}
		if !maps.Equal(next.Templates, old.Templates) {
			putBlueprint(tx, next)
			c.event(tx, api.EventPoolImage, old.Spec.Tenant, old.Spec.Name, "the image "+name+" has come, as "+image.Digest)
		}
		return nil
	})
}
