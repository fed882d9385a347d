package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// maxWaiting bounds the leases that wait, each of which has a connection and is looked at in every round.
const maxWaiting = 10_000

// Lease returns a lease that is in force and durable. The request is valid and has its defaults; its Timeout is how long to wait.
// If ctx ends first, the caller has gone away, unless the cause is store.ErrStopped.
func (c *Controller) Lease(ctx context.Context, request Request, wanted api.LeaseRequest) (lease state.Lease, err error) {
	bell := wake.NewBell()
	err = c.store.Update(context.WithoutCancel(ctx), func(tx *store.Tx) (err error) {
		if lease, err = c.enter(tx, request, wanted); err == nil && lease.State == api.LeaseWaiting {
			c.callers.add(lease.ID, bell)
			c.waiters.queue.Add(everything)
		}
		return err
	})
	defer c.callers.remove(lease.ID, bell)
	if err == nil && lease.State == api.LeaseWaiting {
		lease, err = c.await(ctx, lease.ID, bell, request.Timeout)
	}
	if err != nil {
		return lease, err
	}
	return lease, cmp.Or(lease.CheckInForce(), c.awaitMates(ctx, &lease))
}

// enter returns the lease of an earlier attempt, or stores a new one.
func (c *Controller) enter(tx *store.Tx, request Request, wanted api.LeaseRequest) (state.Lease, error) {
	// The values may be secrets, of which not even a hash is stored.
	names := slices.Concat(slices.Sorted(maps.Keys(wanted.Env)), slices.Sorted(maps.Keys(wanted.Files)))
	wanted.Endowment = api.Endowment{}
	hash := state.Hash([]string{state.Hash(wanted), state.Hash(names)})
	if earlier := state.LeasesByKey.Find(tx.View, state.LeaseKey(request.Tenant, request.IdempotencyKey)); len(earlier) > 0 {
		if earlier[0].By != request.By && !request.ForTenant {
			return state.Lease{}, api.Problemf(http.StatusUnprocessableEntity, "another caller has used the Idempotency-Key; use a new key for each lease")
		}
		if earlier[0].RequestHash != hash {
			return state.Lease{}, api.Problemf(http.StatusUnprocessableEntity, "the Idempotency-Key was used for another request, which got %s; use a new key for each lease", earlier[0].ID)
		}
		return *earlier[0], nil
	}
	created := now()
	lease := state.Lease{IdempotencyKey: request.IdempotencyKey, RequestHash: hash, Lease: api.Lease{
		ID: fmt.Sprintf("%s%011x%s", api.LeasePrefix, created.UnixMilli(), randomHex(4)), Tenant: request.Tenant, By: request.By, State: api.LeaseWaiting,
		Pools: wanted.Pools, Priority: *wanted.Priority, TTL: wanted.TTL, Attended: wanted.Attended, Labels: wanted.Labels,
		Created: cmp.Or(c.callers.comeBack(state.LeaseKey(request.Tenant, request.IdempotencyKey)), c.arrival()),
	}}
	if err := cmp.Or(state.CheckTenant(tx.View, lease.Tenant), resolvePools(tx.View, &lease, wanted.MayHold)); err != nil {
		return lease, err
	}
	if err := newAssessor(tx.View).checkLease(&lease); err != nil {
		return lease, err
	}
	if !c.grantAtOnce(tx, &lease) {
		if err := ask(c, tx.View, func(m *mirror) error { return c.refusal(tx, m, &lease) }); err != nil {
			return lease, err
		}
		state.Leases.Put(tx, lease)
	}
	for at, want := range lease.Pools {
		if pool := livePool(tx.View, lease.Choices[at][0]); pool.Stock.MaxReady > 0 {
			c.memoryOf(pool).asked(want.Count)
			c.services.queue.Add(pool.Key())
		}
	}
	return *state.Leases.Get(tx.View, lease.ID), nil
}

// arrival returns the time, made later than any that it has returned, since the order of the queue rests on it.
func (c *Controller) arrival() time.Time {
	if next := now(); next.After(c.lastArrival) {
		c.lastArrival = next
	} else {
		c.lastArrival = c.lastArrival.Add(time.Nanosecond)
	}
	return c.lastArrival
}

// resolvePools fills in a new lease's choices and times.
func resolvePools(v *store.View, lease *state.Lease, mayHold api.Duration) error {
	var tightest *state.Service
	for _, want := range lease.Pools {
		var keys []string
		for _, ref := range want.Choices() {
			pool, err := findPool(v, lease.Tenant, ref)
			if err == nil {
				err = checkLending(v, pool, lease.Tenant)
			}
			if err != nil {
				return err
			}
			if slices.Contains(slices.Concat(append(lease.Choices, keys)...), pool.Key()) {
				return api.Problemf(http.StatusUnprocessableEntity, "the lease names %s twice; name it once, with the whole count", pool.Name())
			}
			if keys = append(keys, pool.Key()); tightest == nil || pool.Stock.MaxTTL < tightest.Stock.MaxTTL {
				tightest = pool
			}
		}
		lease.Choices = append(lease.Choices, keys)
	}
	if lease.MaxTTL = tightest.Stock.MaxTTL; lease.TTL > lease.MaxTTL {
		return api.Problemf(http.StatusUnprocessableEntity, "a TTL of %s is above the max_ttl of %s, which is %s; ask for less, and renew", lease.TTL, tightest.Name(), lease.MaxTTL)
	}
	if mayHold > lease.MaxTTL {
		return api.Problemf(http.StatusUnprocessableEntity, "a hold of %s is above the max_ttl of %s, which is %s; ask for less", mayHold, tightest.Name(), lease.MaxTTL)
	}
	lease.TTL = cmp.Or(lease.TTL, min(map[bool]api.Duration{false: api.DefaultTTL, true: api.DefaultAttendedTTL}[lease.Attended], lease.MaxTTL))
	return nil
}

func needsOf(v *store.View, service *state.Service) schedule.Resources {
	return schedule.NeedsOf(state.Templates.Get(v, service.Template).Spec)
}

// refusal says why waiting would be no use, for a lease that cannot be granted at once.
func (c *Controller) refusal(tx *store.Tx, m *mirror, lease *state.Lease) error {
	if state.LeasesWaiting.Count(tx.View, state.Yes) >= maxWaiting {
		return api.Problemf(http.StatusTooManyRequests, "%d leases are waiting, which is the limit; try again later", maxWaiting)
	}
	r, certain := c.newRound(tx, m), *lease
	r.prepare(lease)
	certain.Pools, certain.Choices = nil, nil
	for at, want := range lease.Pools {
		var errs []error
		for _, key := range lease.Choices[at] {
			one := *lease
			one.Pools, one.Choices = []api.Want{want}, [][]string{{key}}
			errs = append(errs, r.deal(&one).impossibility(m))
		}
		if !slices.Contains(errs, nil) {
			return errs[0]
		}
		if len(errs) == 1 {
			certain.Pools, certain.Choices = append(certain.Pools, want), append(certain.Choices, lease.Choices[at])
		}
	}
	return r.deal(&certain).impossibility(m)
}

func (d *deal) impossibility(m *mirror) error {
	why := d.beyondMax()
	for _, partition := range slices.Sorted(maps.Keys(d.needs)) {
		why = cmp.Or(why, m.BeyondLimit(d.lease.Tenant, partition, d.needs[partition]))
	}
	if why != "" {
		return api.Problemf(http.StatusUnprocessableEntity, "%s; ask for less, or have that raised", why)
	}
	for _, s := range d.shelves {
		request := nextRequest(s.v, s.pool, "")
		request.Tenant, request.Gang = d.lease.Tenant, d.counts[s]
		if why = m.Never(request); why == "" && len(d.counts) > 1 && !m.CouldHold(s.partition, d.needs[s.partition]) {
			why = "its instances together need more than all the nodes have"
		}
		if why != "" {
			return api.Problemf(http.StatusConflict, "%s could not serve the lease even on an empty cluster: %s", s.pool.Name(), why)
		}
	}
	return nil
}

// await returns a lease once it waits no more. If time runs out or its last caller goes, it is withdrawn.
func (c *Controller) await(ctx context.Context, id string, bell wake.Bell, patience api.Duration) (lease state.Lease, err error) {
	timer := time.NewTimer(patience.Std())
	defer timer.Stop()
	select {
	case <-bell:
	case <-ctx.Done():
	case <-timer.C:
		_, _ = c.store.Begin(func(tx *store.Tx) error { return c.serveWaiters(tx, everything) }) // so that it has had one turn, at least
	}
	if ctx.Err() == nil {
		c.store.Read(func(v *store.View) { lease = *cmp.Or(state.Leases.Get(v, id), &state.Lease{}) })
		if lease.State.InForce() {
			return lease, nil
		}
	} else if cause := context.Cause(ctx); errors.Is(cause, store.ErrStopped) {
		return lease, cause
	}
	var refusal error
	err = c.store.Update(context.WithoutCancel(ctx), func(tx *store.Tx) error {
		c.callers.remove(id, bell)
		found := state.Leases.Get(tx.View, id)
		if found == nil {
			refusal = api.Problemf(http.StatusGone, "%s was withdrawn while it waited; `hostler events %[1]s` says why, and you may ask again", id)
			return nil
		}
		if lease, refusal = *found, context.Cause(ctx); refusal == nil && lease.State == api.LeaseWaiting {
			refusal = api.Problemf(http.StatusConflict, "no lease after waiting %s: %s", patience, c.describeWait(tx.View, lease.Lease).Reason)
		}
		// One that was granted just now stays: a retry may have been told of it, and if not it expires.
		if refusal != nil && !c.callers.has(id) && lease.State == api.LeaseWaiting {
			if c.withdraw(tx, lease, refusal.Error()); ctx.Err() != nil && lease.IdempotencyKey != "" {
				c.callers.depart(state.LeaseKey(lease.Tenant, lease.IdempotencyKey), lease.Created)
			}
		}
		return nil
	})
	return lease, cmp.Or(err, refusal)
}

// awaitMates returns once the nodes of a lease's instances let them reach each other.
func (c *Controller) awaitMates(ctx context.Context, lease *state.Lease) error {
	if lease.NetworkGeneration == 0 {
		return nil
	}
	return c.awaitGeneration(ctx, lease.NetworkGeneration, func(node string) bool {
		return slices.ContainsFunc(lease.Instances, func(leased api.Leased) bool { return leased.Node == node })
	})
}
