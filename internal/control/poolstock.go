package control

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A pool that fails waits for firstPoolRetry, and twice as long each further time.
const firstPoolRetry, longestPoolRetry = 250 * time.Millisecond, 30 * time.Second

// A stock is one look at the instances of a pool that no lease has had.
type stock struct {
	v    *store.View
	pool *state.Service
	// free holds those that a lease can have now or later, the soonest first. Spoilt holds those that it never can.
	free, spoilt []*state.Instance
	// starting counts the free that have not been ready yet, and queued those of them that have no node.
	starting, queued int
}

func stockOf(v *store.View, pool *state.Service) *stock {
	s := &stock{v: v, pool: pool}
	type entry struct {
		stage, index int
		created      time.Time
		instance     *state.Instance
	}
	free := make([]entry, 0, state.InstancesUnleased.Count(v, pool.Key()))
	for instance := range state.InstancesUnleased.Each(v, pool.Key()) {
		node := state.Nodes.Get(v, instance.Node)
		switch {
		case instance.Stop || instance.Trial:
		case !current(instance, pool) || instance.Failing() || !instance.Ended.IsZero() || node != nil && (node.Draining || node.Frozen || node.Removed):
			s.spoilt = append(s.spoilt, instance)
		case node == nil || node.State == api.NodeUp:
			if !instance.Served {
				s.starting++
			}
			if instance.Node == "" {
				s.queued++
			}
			free = append(free, entry{slices.Index([]bool{instance.Ready() && node.Linked, node != nil, true}, true), instance.Index, instance.Created, instance})
		}
	}
	slices.SortFunc(s.spoilt, func(a, b *state.Instance) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(free, func(a, b entry) int {
		if order := cmp.Or(a.stage-b.stage, a.created.Compare(b.created), a.index-b.index); order != 0 {
			return order
		}
		return cmp.Compare(a.instance.ID, b.instance.ID)
	})
	s.free = make([]*state.Instance, len(free))
	for at, e := range free {
		s.free[at] = e.instance
	}
	return s
}

// isReady needs the node's link, for without it the instance may have died unheard.
func (s *stock) isReady(instance *state.Instance) bool {
	return instance.Ready() && state.Nodes.Get(s.v, instance.Node).Linked
}

func (s *stock) countReady(instances []*state.Instance) (count int) {
	for _, instance := range instances {
		if s.isReady(instance) {
			count++
		}
	}
	return count
}

// target returns how many idle instances the pool is to keep.
func (s *stock) target() int {
	return max(s.pool.Stock.ReadyAt(time.Now()), min(s.pool.Demand, s.pool.Stock.MaxReady))
}

// room returns how many more instances the pool's max allows.
func (s *stock) room() int { return s.pool.Stock.Max - state.InstancesStocked.Count(s.v, s.pool.Key()) }

// isEmptying reports whether room under the max is on its way.
func (s *stock) isEmptying() bool {
	return slices.ContainsFunc(state.InstancesStopping.Find(s.v, state.Yes), func(i *state.Instance) bool { return i.Workload == s.pool.Workload })
}

// hindrance says why the pool cannot start any instance, or "".
func (s *stock) hindrance() string {
	if template := state.Templates.Get(s.v, s.pool.Template); s.pool.Awaited != "" && template.Image.Digest == "" {
		return "waiting for the image " + s.pool.Awaited + ", which its registry or `hostler image import` can give"
	}
	return waitingFor(s.v, s.pool)
}

// obstacle says why the pool cannot be relied on for new instances, or "".
func (s *stock) obstacle() string {
	if t := s.pool.Trouble; t.Reason != "" {
		return fmt.Sprintf("backing off after %d failed %s: %s", t.Rounds, map[bool]string{true: "try", false: "tries"}[t.Rounds == 1], t.Reason)
	}
	return s.hindrance()
}

// retryAt returns when a pool that has failed may start an instance again.
func (s *stock) retryAt() time.Time {
	t := s.pool.Trouble
	if t.Reason == "" {
		return time.Time{}
	}
	return t.Last.Add(min(firstPoolRetry<<min(t.Rounds-1, 10), longestPoolRetry))
}

// startInstances queues up to count new instances, and returns them. A pool that has failed tries with one.
func (c *Controller) startInstances(tx *store.Tx, s *stock, count int) (started []*state.Instance) {
	most := s.pool.Stock.MaxStarting
	if s.pool.Trouble.Reason != "" {
		most = 1
	}
	if count <= 0 || time.Now().Before(s.retryAt()) || s.hindrance() != "" {
		return nil
	}
	blueprint := state.Blueprints.Get(tx.View, s.pool.BlueprintKey())
	for ; len(started) < count && s.starting < most && s.room() > 0 && !tx.Full(); s.starting++ {
		instance := successor(tx.View, s.pool, c.nextIndex(tx.View, s.pool), nil)
		if instance.Pooled = true; state.Templates.Get(tx.View, s.pool.Template).Spec.Kind == api.KindVM {
			instance.Mould = mouldOf(s.pool)
		}
		state.Instances.Put(tx, pending(instance, s.pool, blueprint, ""))
		started = append(started, state.Instances.Get(tx.View, instance.ID))
	}
	return started
}

// nextIndex counts upwards, so that a name in a log or a script does not come to mean another holder's instance.
func (c *Controller) nextIndex(v *store.View, pool *state.Service) int {
	m := c.memoryOf(pool)
	for {
		if m.taken == nil || m.next == api.MaxCount {
			fresh := m.taken == nil
			m.next, m.taken = 0, map[int]bool{}
			for _, instance := range state.InstancesByWorkload.Find(v, pool.Key()) {
				if m.taken[instance.Index] = true; fresh {
					m.next = max(m.next, (instance.Index+1)%api.MaxCount)
				}
			}
		}
		if m.next++; !m.taken[m.next-1] {
			return m.next - 1
		}
	}
}

// PoolStatus says how a pool stands. Pending is an instance that waits for the scheduler, if it has one.
func PoolStatus(v *store.View, pool *state.Service) (status api.PoolStatus, pending string) {
	s := stockOf(v, pool)
	status = api.PoolStatus{
		Name: pool.Name(), Tenant: pool.Tenant, Ready: s.countReady(s.free), Target: s.target(), Starting: s.starting - s.queued, Max: pool.Stock.Max, MaxTTL: pool.Stock.MaxTTL, Reason: s.obstacle(),
		Leased: state.InstancesLeased.Count(v, pool.Key()), Waiting: state.LeasesWaiting.Count(v, pool.Key()), Digest: state.Templates.Get(v, pool.Template).Image.Digest,
	}
	switch last := len(s.free) - 1; {
	case status.Reason != "":
	case pool.Awaited != "":
		status.Reason = "it keeps its old version while it waits for the image " + pool.Awaited
	case last >= 0 && s.free[last].Node == "":
		pending, status.Reason = s.free[last].ID, s.free[last].Status.Reason
	case status.Leased >= status.Max:
		status.Reason = "all that its max allows are leased"
	case status.Ready > 0 && s.free[0].Status.Reason != "": // as that of a VM which is no clone
		status.Reason = s.free[0].Name() + ": " + s.free[0].Status.Reason
	}
	return status, pending
}
