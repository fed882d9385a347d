package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// returnGrace is how long after an election the clients have to renew their leases, or to come back to their wait.
const returnGrace = 10 * time.Second

// watchLease ends a lease whose time is over, or that has lost an instance or a pool.
func (c *Controller) watchLease(tx *store.Tx, id string) error {
	var next alarm
	defer func() { c.leases.set(id, next) }()
	found := state.Leases.Get(tx.View, id)
	if found == nil || found.State.Ended() {
		return nil
	}
	lease, grace := *found, c.elected.Add(returnGrace)
	switch cause := damageOf(tx.View, &lease); {
	case cause != "":
		c.endLease(tx, lease, api.LeaseFailed, cause)
	case lease.State == api.LeaseWaiting:
		if !c.callers.has(id) && next.due(grace) {
			c.withdraw(tx, lease, "its client has not come back after a change of leader")
		}
	// What was granted before the election could not be renewed during it.
	case next.due(lease.Expires) && (lease.Granted.After(c.elected) || next.due(grace)):
		c.endLease(tx, lease, api.LeaseExpired, "")
	default:
		c.trimIdle(tx.View, &lease)
	}
	return nil
}

// damageOf says what keeps a lease from going on, or "".
func damageOf(v *store.View, lease *state.Lease) string {
	for at, choices := range lease.Choices {
		if lease.State == api.LeaseWaiting && !slices.ContainsFunc(choices, func(key string) bool { return livePool(v, key) != nil }) {
			return "the pool " + lease.Pools[at].Pool + " was removed"
		}
	}
	for _, leased := range lease.Instances {
		switch instance := state.Instances.Get(v, leased.ID); {
		case instance == nil && livePool(v, lease.PoolOf(leased)) != nil:
			return fmt.Sprintf("%s is lost, because its node %s was removed", leased.Name, leased.Node)
		case instance != nil && instance.Lost:
			return fmt.Sprintf("%s is lost, because its node %s has gone silent", leased.Name, leased.Node)
		case instance != nil && instance.Evicted != "":
			return leased.Name + " was " + instance.Evicted
		case instance == nil || instance.Stop:
			return "the pool " + leased.Pool + " was removed"
		case !instance.Ended.IsZero():
			return leased.Name + " has ended: " + instance.Status.Reason
		}
	}
	return ""
}

// trimIdle has the pools look at their idle instances if those, with a lease, take its holder past a limit.
func (c *Controller) trimIdle(v *store.View, lease *state.Lease) {
	c.scheduling(v, func(m *mirror) {
		if slices.ContainsFunc(lease.Instances, func(leased api.Leased) bool {
			return m.Exceeds(lease.Tenant, partitionOf(state.Nodes.Get(v, leased.Node)))
		}) {
			c.wakePools(v)
		}
	})
}

// endLease has a lease's instances destroyed, in the same step.
func (c *Controller) endLease(tx *store.Tx, lease state.Lease, end api.LeaseState, cause string) state.Lease {
	for _, leased := range lease.Instances {
		if instance := state.Instances.Get(tx.View, leased.ID); instance != nil && !instance.Stop {
			retire(tx, instance)
		}
	}
	lease.State, lease.Reason, lease.Ended = end, cause, now()
	kind := api.EventLeaseFailed
	switch end {
	case api.LeaseExpired:
		kind, lease.Ended = api.EventLeaseExpired, lease.Expires
	case api.LeaseReleased:
		kind = api.EventLeaseReleased
	}
	state.Leases.Put(tx, lease)
	c.leaseEvent(tx, &lease, kind, string(end)+because(true, cause))
	return lease
}

// withdraw takes a lease out of the queue. It leaves no record, so that its key can be used again.
func (c *Controller) withdraw(tx *store.Tx, lease state.Lease, cause string) {
	state.Leases.Delete(tx, lease.ID)
	c.leaseEvent(tx, &lease, api.EventLeaseWithdrawn, "waits for "+lease.Pools[0].Pool+" no more: "+cause)
}

// leaseEvent takes the leases of one pool as alike, and one that fails on a lost node as an echo of that.
func (c *Controller) leaseEvent(tx *store.Tx, lease *state.Lease, kind api.EventKind, message string) {
	event := api.Event{Tenant: lease.Tenant, Object: lease.ID, Message: message}
	for _, leased := range lease.Instances {
		if kind == api.EventLeaseFailed && event.Cause == 0 {
			event.Cause = outageFor(tx.View, leased.Node, lease.Tenant)
		}
	}
	event.Echo = event.Cause != 0
	c.record(tx, kind, lease.Pools[0].Pool, event)
}

// Release ends a lease, unless it has ended already or, with unlessHeld, is held.
func (c *Controller) Release(ctx context.Context, id string, unlessHeld bool) (lease api.Lease, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		found, err := state.FindLease(tx.View, id)
		if err != nil {
			return err
		}
		if lease = found.Lease; !lease.State.Ended() && (lease.State != api.LeaseHeld || !unlessHeld) {
			lease = c.endLease(tx, *found, api.LeaseReleased, "").Lease
		}
		return nil
	})
	return lease, err
}

// Renew has a lease last for a time from now on. It never shortens a hold.
func (c *Controller) Renew(ctx context.Context, id string, ttl api.Duration) (api.Lease, error) {
	return c.prolong(ctx, id, func(tx *store.Tx, lease *state.Lease) error {
		until, err := untilAfter(tx.View, lease, cmp.Or(ttl, lease.TTL), lease.Attended && ttl == 0)
		// Nor does the client that keeps it alive undo a longer renewal.
		if lease.State == api.LeaseActive && ttl != 0 || until.After(lease.Expires) {
			lease.Expires = until
		}
		return err
	})
}

// Hold keeps a lease for debugging.
func (c *Controller) Hold(ctx context.Context, id string, hold api.HoldRequest) (api.Lease, error) {
	return c.prolong(ctx, id, func(tx *store.Tx, lease *state.Lease) (err error) {
		length := cmp.Or(hold.For, min(api.DefaultHold, lease.MaxTTL))
		lease.State, lease.Reason = api.LeaseHeld, cmp.Or(strings.TrimSpace(hold.Reason), "held for debugging")
		lease.Expires, err = untilAfter(tx.View, lease, length, false)
		c.leaseEvent(tx, lease, api.EventLeaseHeld, "held for "+length.String()+": "+lease.Reason)
		return err
	})
}

func (c *Controller) prolong(ctx context.Context, id string, change func(*store.Tx, *state.Lease) error) (api.Lease, error) {
	var lease state.Lease
	var over error
	err := c.store.Update(ctx, func(tx *store.Tx) error {
		if err := c.watchLease(tx, id); err != nil { // its alarm may be late
			return err
		}
		found, err := state.FindLeaseInForce(tx.View, id)
		if over = err; over != nil {
			return nil //nolint:nilerr // its expiry is still to be stored
		}
		lease = *found
		err = change(tx, &lease)
		state.Leases.Put(tx, lease)
		return err
	})
	return lease.Lease, cmp.Or(err, over)
}

// untilAfter returns when a lease would end that is to last for a time, if it may. One that is merely kept alive holds up a reboot instead.
func untilAfter(v *store.View, lease *state.Lease, length api.Duration, keptAlive bool) (time.Time, error) {
	until := now().Add(length.Std())
	if length < api.MinTTL || length > lease.MaxTTL {
		return until, api.Problemf(http.StatusUnprocessableEntity, "%s is out of range; use %s to the pool's max_ttl, which is %s", length, api.MinTTL, lease.MaxTTL)
	}
	for _, leased := range lease.Instances {
		if node := state.Nodes.Get(v, leased.Node); !keptAlive && rebootsBefore(node, until) {
			return until, api.Problemf(http.StatusConflict, "%s cannot last %s more, because %s reboots %s; ask for less", lease.ID, length, node.Name, schedule.SpellTime(node.Reboot.At))
		}
	}
	return until, nil
}

// DescribeWaits adds to the leases that wait their place and the reason, which change too often to be stored.
func (c *Controller) DescribeWaits(leases []api.Lease) {
	if slices.ContainsFunc(leases, func(lease api.Lease) bool { return lease.State == api.LeaseWaiting }) {
		_, _ = c.store.Begin(func(tx *store.Tx) error { // if the term is over, they stay as they are
			for at, lease := range leases {
				leases[at] = c.describeWait(tx.View, lease)
			}
			return nil
		})
	}
}

func (c *Controller) describeWait(v *store.View, lease api.Lease) api.Lease {
	w, known := c.waits[lease.ID]
	switch instance := state.Instances.Get(v, w.instance); {
	case lease.State != api.LeaseWaiting:
	case !known && c.callers.has(lease.ID):
		lease.Reason = "it has just arrived"
	case !known:
		lease.Reason = "its client is not connected"
	case instance != nil && instance.Node == "":
		why := c.reasonFor(v, instance, api.SightOf(lease.Tenant))
		lease.Place, lease.Reason = w.place, instance.Name()+" is pending"+because(why.Blocked, why.Text)
	default:
		lease.Place, lease.Reason = w.place, w.reason
	}
	return lease
}
