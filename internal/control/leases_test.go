package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// An asker is a client that has asked for a lease.
type asker struct {
	w       *world
	request Request
	wanted  api.LeaseRequest
	leave   context.CancelCauseFunc
	done    chan struct{}
	lease   state.Lease
	err     error
}

// ask takes wants like "a=2 b,fallback", of the blueprint ci.
func (w *world) ask(tenant, wants string, changes ...func(*asker)) *asker {
	a := &asker{w: w, request: Request{Tenant: tenant, IdempotencyKey: randomHex(8), Timeout: api.Duration(24 * time.Hour)}}
	for _, text := range strings.Fields(wants) {
		names, number, _ := strings.Cut("ci/"+strings.ReplaceAll(text, ",", ",ci/"), "=")
		pools := strings.Split(names, ",")
		count, _ := strconv.Atoi(number)
		a.wanted.Pools = append(a.wanted.Pools, api.Want{Pool: pools[0], Count: count, Fallback: pools[1:]})
	}
	for _, change := range changes {
		change(a)
	}
	return a.again()
}

// again sends the same request, as after a change of leader.
func (a *asker) again() *asker {
	next := &asker{w: a.w, request: a.request, wanted: a.wanted, done: make(chan struct{})}
	ctx, leave := context.WithCancelCause(a.w.term)
	controller := a.w.Controller
	next.leave = leave
	go func() {
		defer close(next.done)
		next.lease, next.err = controller.Lease(ctx, next.request, next.wanted.WithDefaults())
	}()
	a.w.settle()
	return next
}

func (a *asker) answered() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *asker) granted() api.Lease {
	a.w.t.Helper()
	if a.w.settle(); !a.answered() {
		a.w.t.Fatalf("%v still waits: %+v", a.wanted.Pools, a.waiting())
	}
	a.w.must(a.err)
	return a.lease.Lease
}

func (a *asker) waiting() api.Lease {
	leases := []api.Lease{{}}
	a.w.store.Read(func(v *store.View) {
		for _, lease := range state.LeasesByKey.Find(v, state.LeaseKey(a.request.Tenant, a.request.IdempotencyKey)) {
			leases[0] = lease.Lease
		}
	})
	a.w.DescribeWaits(leases)
	return leases[0]
}

func (a *asker) waits(place int, reason string) *asker {
	a.w.t.Helper()
	a.w.settle()
	if lease := a.waiting(); a.answered() || lease.Place != place || !strings.Contains(lease.Reason, reason) {
		a.w.t.Fatalf("the lease is %+v; want it to be number %d, with %q", lease, place, reason)
	}
	return a
}

func (a *asker) refused(cause string) {
	a.w.t.Helper()
	if a.w.settle(); !a.answered() || a.err == nil || !strings.Contains(a.err.Error(), cause) {
		a.w.t.Fatalf("%v is %+v with %v; want %q", a.wanted.Pools, a.waiting(), a.err, cause)
	}
}

func (w *world) release(lease api.Lease) {
	w.t.Helper()
	_, err := w.Release(context.Background(), lease.ID, false)
	w.must(err)
	w.settle()
}

func (w *world) wantLease(lease api.Lease, want api.LeaseState, reason string) {
	w.t.Helper()
	w.settle()
	w.store.Read(func(v *store.View) { lease = state.Leases.Get(v, lease.ID).Lease })
	if lease.State != want || !strings.Contains(lease.Reason, reason) {
		w.t.Fatalf("the lease is %+v; want %s with %q", lease, want, reason)
	}
}

func (w *world) wantError(err error, text string) {
	w.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("got %v, want %q", err, text)
	}
}

func withPriority(priority int) func(*asker) { return func(a *asker) { a.wanted.Priority = &priority } }

func withTTL(ttl time.Duration) func(*asker) {
	return func(a *asker) { a.wanted.TTL = api.Duration(ttl) }
}

func TestWaitersAreServedByShareThenPriorityThenArrival(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.share("tenants: [a, b]")
		w.stockUp("p: {<<: *p, max: 2}")
		first, second := w.ask("a", "p").granted(), w.ask("a", "p").granted()
		a1, a2, urgent, b1, b2 := w.ask("a", "p"), w.ask("a", "p"), w.ask("a", "p", withPriority(9)), w.ask("b", "p"), w.ask("b", "p")
		for at, waiter := range []*asker{b1, b2, urgent, a1, a2} {
			waiter.waits(at+1, "at its max")
		}
		w.release(first)
		b1.granted()
		w.release(second)
		w.release(urgent.granted())
		w.release(b1.granted())
		a1.granted()
		b2.granted()
		a2.waits(1, "at its max")
	})
}

func TestSmallLeasesDoNotStarveALargeOne(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, max: 3, ready: 3}")
		held := w.ask("default", "p").granted()
		large, small := w.ask("default", "p=3").waits(1, "at its max"), w.ask("default", "p").waits(2, "at its max")
		w.release(held)
		w.release(large.granted())
		small.granted()
	})
}

func TestLeasesOfSeveralPoolsDoNotWaitForEachOther(t *testing.T) {
	for name, pools := range map[string]string{
		"at their max":      "x: {<<: *p, max: 2, ready: 0}, y: {<<: *p, max: 2, ready: 0}",
		"on a full cluster": "x: {<<: *p, ready: 0}, y: {<<: *p, ready: 0}",
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, []string{"n1"}, func(w *world) {
				w.share("tenants: [a, b, c]")
				w.stockUp(pools)
				x, y := w.ask("c", "x=2").granted(), w.ask("c", "y=2").granted()
				one, other := w.ask("a", "x=2 y=2"), w.ask("b", "y=2 x=2")
				w.release(x)
				w.want("leased, while neither can have all", w.count(func(i *state.Instance) bool { return i.Lease != "" }), 2)
				w.release(y)
				w.release(one.granted())
				if got := other.granted().Instances; got[0].Pool != "default:ci/y" || got[3].Pool != "default:ci/x" {
					t.Fatalf("it has %+v", got)
				}
			})
		})
	}
}

func TestALeaseIsChargedToItsHolder(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.share("tenants: {a: {reserve: {cpu: 2}, limit: {cpu: 2}}, b: {}}")
		w.submit("b", "b", "services: {s: {<<: *p, count: 4}}")
		w.stockUp("p: {<<: *p}")
		lease := w.ask("a", "p=2").granted()
		w.want("b's, after a has taken its reservation", len(w.at("b/")), 2)
		more := w.ask("a", "p").waits(0, "the tenant a is at its limit of 2 CPU")
		w.ask("a", "p=3").refused("the limit of the tenant a is 2")
		w.wantError(w.RemoveTenant(context.Background(), "a"), "still has leases")
		w.release(lease)
		lease = more.granted()
		w.share("tenants: {a: {}, b: {reserve: {cpu: 4}}}")
		w.wantLease(lease, api.LeaseFailed, "was evicted from n1 for work of another tenant")
	})
}

func TestIdleInstancesDoNotTakeAHolderPastItsLimit(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.share("tenants: {a: {limit: {cpu: 2}}}")
		w.submit("a", "own", "pools: {p: {<<: *p, ready: 2}}")
		w.stockUp("p: {<<: *p}")
		w.ask("a", "p").granted()
		w.want("a's idle instances", len(w.at("own/")), 1)
	})
}

func TestALeaseFallsBackFromAPoolThatIsFullOrHasNoRoom(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.stockUp("big: {<<: *p, cpu: 2, ready: 0, max: 2}, small: {<<: *p, cpu: 0.5, ready: 1}")
		for _, want := range []string{"ci/big", "ci/small"} {
			w.ask("default", "small").granted()
			if got := w.ask("default", "big,small").granted().Instances[0].Pool; got != want {
				t.Fatalf("it has %s, and not %s", got, want)
			}
		}
	})
}

func TestALeaseFallsBackFromAPoolThatItsTenantCouldNeverAfford(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.share("tenants: {a: {limit: {cpu: 1}}}")
		w.stockUp("big: {<<: *p, cpu: 2}, small: {<<: *p, cpu: 0.5}")
		if got := w.ask("a", "big,small").granted().Instances[0].Pool; got != "default:ci/small" {
			t.Fatalf("it has %s", got)
		}
	})
}

func TestWhatIsRefusedAtOnce(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.stockUp("p: {<<: *p, max: 3, max_ttl: 2h}, q: {<<: *p}")
		w.ask("default", "pp").refused(`there is no pool "ci/pp"; did you mean "ci/p"?`)
		w.ask("default", "p,nothing").refused("there is no pool")
		w.ask("default", "p=4").refused("a count of 4 is above the max of ci/p, which is 3")
		w.ask("default", "p=2 q,p").refused("names ci/p twice")
		w.ask("default", "q=5").refused("even on an empty cluster")
		w.ask("default", "p=3 q=2").refused("more than all the nodes have")
		w.ask("default", "p", withTTL(3*time.Hour)).refused("above the max_ttl of ci/p, which is 2h")
		w.release(w.ask("default", "p,q=4").granted())
	})
}

func TestAWaiterIsToldThatItsInstanceIsNotReadyYet(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 0}")
		w.nodes = nil // so that it reports only this
		waiter, instance := w.ask("default", "p"), w.instances()[0]
		w.must(w.NodeReported(context.Background(), "n1", link.Report{Instances: map[string]link.Status{
			instance.ID: {Generation: instance.Generation, State: api.StateRunning, Reason: "its prepare command is running"},
		}}))
		waiter.waits(1, "ci/p-0 is starting: its prepare command is running")
	})
}

func TestAWaiterThatGoesAwayTakesNothing(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, max: 1}")
		held := w.ask("default", "p").granted()
		gone, impatient := w.ask("default", "p"), w.ask("default", "p", func(a *asker) { a.request.Timeout = api.Duration(time.Minute) })
		gone.leave(nil)
		w.pass(time.Minute + time.Second)
		impatient.refused("no lease after waiting 1m: ci/p is at its max of 1")
		w.release(held)
		w.want("ready", w.pool("p").Ready, 1)
		impatient.again().granted()
	})
}

func TestAWaiterWhoseConnectionBreaksKeepsItsPlaceForAWhile(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, max: 1}")
		w.ask("default", "p").granted()
		first, second := w.ask("default", "p"), w.ask("default", "p")
		first.leave(nil)
		second.waits(1, "")
		first = first.again().waits(1, "")
		for range 2 {
			first.leave(nil)
			w.pass(placeKeptFor * 2 / 3)
			first = first.again().waits(1, "")
		}
		first.leave(nil)
		w.pass(2 * placeKeptFor)
		first.again().waits(2, "")
	})
}

func TestLeasesAndTheirQueueOutliveALeader(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, max: 1}")
		holder := w.ask("default", "p", withTTL(3*time.Second))
		gone, early, late := w.ask("default", "p"), w.ask("default", "p"), w.ask("default", "p")
		w.elect()
		w.pass(5 * time.Second)
		if holder.again().granted().ID != holder.granted().ID {
			t.Fatal("a retry has got another lease")
		}
		late, early = late.again(), early.again()
		w.pass(returnGrace)
		w.wantLease(holder.granted(), api.LeaseExpired, "")
		early.granted()
		if late.waits(1, ""); gone.waiting().ID != "" {
			t.Fatal("a lease waits without its client")
		}
		holder.again().refused("expired at 2000-01-01 00:00:03 UTC")
		holder.wanted.Labels = map[string]string{"a": "b"}
		holder.again().refused("was used for another request")
	})
}

func TestRenewHoldAndRelease(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		ctx := context.Background()
		w.stockUp("p: {<<: *p, max_ttl: 2h}")
		lease := w.ask("default", "p", withTTL(time.Minute)).granted()
		for range 3 {
			w.pass(50 * time.Second)
			_, err := w.Renew(ctx, lease.ID, 0)
			w.must(err)
		}
		_, err := w.Renew(ctx, lease.ID, api.Duration(3*time.Hour))
		w.wantError(err, "max_ttl, which is 2h")
		_, err = w.Hold(ctx, lease.ID, api.HoldRequest{For: api.Duration(5 * time.Minute), Reason: "flaky"})
		w.must(err)
		_, _ = w.Renew(ctx, lease.ID, 0)
		_, _ = w.Release(ctx, lease.ID, true)
		w.pass(4 * time.Minute)
		w.wantLease(lease, api.LeaseHeld, "flaky")
		w.pass(61 * time.Second)
		_, err = w.Renew(ctx, lease.ID, 0)
		w.wantError(err, "expired at 2000-01-01 00:07:30 UTC")
		w.release(lease)
		w.wantLease(lease, api.LeaseExpired, "")
		w.want("instances", len(w.instances()), 1)
	})
}

func TestALeaseOnALostNodeFails(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 2, max: 3}")
		lease := w.ask("default", "p").granted()
		lost := lease.Instances[0].Node
		w.disconnect(lost)
		next := w.ask("default", "p")
		w.pass(6 * time.Second)
		if next.granted().Instances[0].Node == lost {
			t.Fatal("it has an instance on a silent node")
		}
		w.wantLease(lease, api.LeaseActive, "")
		w.pass(30 * time.Second)
		w.wantLease(lease, api.LeaseFailed, "its node "+lost+" has gone silent")
		w.connect(lost)
		w.settle()
		w.want("instances when it is back", len(w.instances()), 3)
	})
}

func TestALeaseLandsWhereItCanLast(t *testing.T) {
	withFleet(t, "n1 n2", func(f fleet) {
		f.share(`partitions: {default: {reboot: {windows: ["0 10 * * *", "0 3 * * *"], command: [harmless]}}}`)
		f.stockUp("p: {<<: *p, ready: 3, max: 3}")
		for range 3 {
			lease := f.ask("default", "p", withTTL(6*time.Hour)).granted()
			f.want("the hour of its node's reboot", f.node(lease.Instances[0].Node).Reboot.At.Hour(), 10)
			_, err := f.Renew(context.Background(), lease.ID, api.Duration(11*time.Hour))
			f.wantError(err, "reboots at 2000-01-01 10:00 UTC")
		}
	})
}

// TestEveryLeaseIsServedInTheEnd has holders give their leases back, so that only a deadlock could leave one waiting.
func TestEveryLeaseIsServedInTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld(t, threeNodes[:rapid.IntRange(1, 2).Draw(t, "nodes")]...)
			defer func() { w.depose() }()
			w.share(rapid.SampledFrom([]string{"tenants: [a, b]", "tenants: {a: {limit: {cpu: 4}}, b: {reserve: {cpu: 2}, weight: 2}}"}).Draw(t, "tenants"))
			pool := func(name string) string {
				return fmt.Sprintf("%s: {<<: *p, max: %d, ready: %d, max_starting: %d}", name, rapid.IntRange(2, 6).Draw(t, "max"), rapid.IntRange(0, 2).Draw(t, "ready"), rapid.IntRange(1, 3).Draw(t, "starting"))
			}
			w.stockUp(pool("x") + ", " + pool("y"))
			var askers []*asker
			releaseOne := func() bool {
				at := slices.IndexFunc(askers, (*asker).answered)
				if at >= 0 {
					if a := askers[at]; a.err == nil {
						w.release(a.lease.Lease)
					} else if !strings.Contains(a.err.Error(), "above the max") && !strings.Contains(a.err.Error(), "evicted") && !errors.Is(a.err, context.Canceled) {
						t.Fatalf("%v", a.err)
					}
					askers = slices.Delete(askers, at, at+1)
				}
				return at >= 0
			}
			for range rapid.IntRange(5, 25).Draw(t, "steps") {
				switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
				case step < 6:
					wants := rapid.SampledFrom([]string{"x", "y", "x=2", "x=3", "x y", "y=2 x=2", "x=2 y", "x,y", "y,x=3"}).Draw(t, "wants")
					askers = append(askers, w.ask(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "tenant"), wants, withPriority(rapid.IntRange(1, 2).Draw(t, "priority"))))
				case step < 8:
					releaseOne()
				case step == 8 && len(askers) > 0:
					askers[rapid.IntRange(0, len(askers)-1).Draw(t, "who")].leave(nil)
					w.settle()
				default:
					w.elect()
					w.settle()
					for at, a := range askers {
						if errors.Is(a.err, store.ErrStopped) {
							askers[at] = a.again()
						}
					}
				}
			}
			for len(askers) > 0 {
				if !releaseOne() {
					if w.pass(2 * time.Minute); !releaseOne() {
						t.Fatalf("nothing is leased, and %+v waits", askers[0].waiting())
					}
				}
			}
			for _, name := range []string{"x", "y"} {
				if pool := w.pool(name); pool.Leased+pool.Waiting+pool.Starting > 0 || pool.Ready != pool.Target {
					t.Fatalf("in the end, the pool is %+v", pool)
				}
			}
		})
	})
}
