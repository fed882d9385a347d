package control

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// stockUp applies the blueprint ci, whose pools are given as the inside of a YAML mapping.
func (w *world) stockUp(pools string) api.Operation {
	w.t.Helper()
	return w.submit("default", "ci", "pools: {"+pools+"}")
}

func (w *world) pool(name string) (status api.PoolStatus) {
	w.settle()
	w.store.Read(func(v *store.View) { status, _ = PoolStatus(v, state.Services.Get(v, "default:ci/"+name)) })
	return status
}

func (w *world) idle() (instances []*state.Instance) {
	for _, instance := range w.instances() {
		if instance.IsIdle() && instance.Ready() {
			instances = append(instances, instance)
		}
	}
	return instances
}

func TestAPoolRefillsUpToItsMax(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.expect(w.stockUp("p: {<<: *p, ready: 2, max: 3}"), api.OperationSucceeded, "")
		first := w.ask("default", "p").granted()
		w.want("ready after a lease", w.pool("p").Ready, 2)
		w.ask("default", "p=2").granted()
		w.want("instances at the max", len(w.instances()), 3)
		late := w.ask("default", "p").waits(1, "at its max of 3")
		w.release(first)
		if late.granted().Instances[0].Name == first.Instances[0].Name {
			t.Fatal("a name is used again")
		}
	})
}

func TestAPoolsStatusTellsWhatIsQueuedAndWhatItsNodeRemarks(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 12}")
		if pool := w.pool("p"); pool.Ready == 0 || pool.Ready == 12 || pool.Starting != 0 {
			t.Errorf("a pool for which the node is too small stands at %+v", pool)
		}
		w.stockUp("p: {<<: *p, ready: 1}")
		idle := w.idle()[0]
		w.tell("n1", idle, link.Status{Generation: idle.Generation, State: api.StateRunning, Ready: true, Reason: "it cannot be cloned"})
		if reason := w.pool("p").Reason; reason != idle.Name()+": it cannot be cloned" {
			t.Errorf("the reason is %q", reason)
		}
	})
}

func TestAPoolStartsOnlySoManyAtOnce(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		_, err := w.Apply(context.Background(), anyRequest, w.proposal("default", "ci", "pools: {p: {<<: *p, ready: 5, max_starting: 2}}"))
		w.must(err)
		for _, want := range []int{2, 4, 5} {
			w.want("instances", len(w.instances()), want)
			w.act()
		}
	})
}

func TestAgedInstancesAreReplacedBeforeTheyAreRemoved(t *testing.T) {
	for pool, fewest := range map[string]int{"max: 9": 3, "max: 3": 2} {
		simulate(t, threeNodes, func(w *world) {
			w.stockUp("p: {<<: *p, ready: 3, max_age: 1h, " + pool + "}")
			old := w.idle()
			time.Sleep(time.Hour + time.Second)
			for w.act() {
				if len(w.idle()) < fewest {
					t.Fatalf("with %s, only %d are ready", pool, len(w.idle()))
				}
			}
			w.want("new instances", w.count(func(i *state.Instance) bool { return i.Index > old[2].Index }), 3)
			w.want("instances", len(w.instances()), 3)
		})
	}
}

func TestAChangedPoolLeavesLeasedInstancesAlone(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 2}")
		lease := w.ask("default", "p").granted()
		change := w.stockUp("p: {<<: *p, ready: 2, env: {V: 2}}")
		w.expect(change, api.OperationSucceeded, "")
		w.want("warnings for a pool that stays", len(change.Warnings), 0)
		leased := w.instances()[0]
		w.want("idle instances of the new version", w.count(func(i *state.Instance) bool { return i.Template != leased.Template && i.Ready() }), 2)
		w.wantLease(lease, api.LeaseActive, "")
		waiter := w.ask("default", "p=12").waits(1, "is pending")
		destroy, err := w.Destroy(context.Background(), anyRequest, "ci")
		w.must(err)
		if !slices.Equal(destroy.Warnings, []string{"the leases of the pool ci/p end with it"}) {
			w.t.Fatalf("destroy warns of %q", destroy.Warnings)
		}
		w.wantLease(lease, api.LeaseFailed, "the pool ci/p was removed")
		waiter.refused("the pool ci/p was removed")
		w.want("instances", len(w.instances()), 0)
	})
}

func TestReadyFollowsATimetable(t *testing.T) {
	simulate(t, threeNodes, func(w *world) { // at 09:00 on a Saturday in Tokyo
		w.stockUp(`p: {<<: *p, ready: 1, timezone: Asia/Tokyo, timetable: [{days: fri-sat, from: "23:00", to: "10:00", ready: 4}, {days: sat, ready: 2}]}`)
		for _, want := range []int{4, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 4} {
			w.want("ready at "+time.Now().String(), w.pool("p").Ready, want)
			time.Sleep(time.Hour + time.Second)
		}
		time.Sleep(10 * time.Hour)
		w.want("ready on Sunday morning", w.pool("p").Ready, 1)
	})
}

func TestReadyFollowsDemand(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 1, max_ready: 5}")
		for _, burst := range []struct{ leases, ready int }{{3, 3}, {2, 3}, {7, 5}} {
			for range burst.leases {
				w.release(w.ask("default", "p").granted())
			}
			w.want("ready after a burst", w.pool("p").Ready, burst.ready)
			time.Sleep(time.Minute)
		}
		w.elect()
		w.want("ready under a new leader", w.pool("p").Ready, 5)
		time.Sleep(demandMemory + time.Second)
		w.want("ready when the demand has gone", w.pool("p").Ready, 1)
	})
}

func TestAFailingPoolBacksOffAndBlocksNoOther(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		operation := w.stockUp("bad: {<<: *p, command: [false], ready: 2}, good: {<<: *p, ready: 1, max: 1}")
		both := w.ask("default", "bad good").waits(1, "it fails")
		w.pass(time.Minute)
		w.expect(operation, api.OperationFailed, "ci/bad cannot start its instances")
		w.release(w.ask("default", "good").granted())
		if pool := w.ask("default", "bad,good").granted().Instances[0].Pool; pool != "ci/good" {
			t.Fatalf("it has not fallen back, and has %s", pool)
		}
		w.store.Read(func(v *store.View) {
			w.want("tries in a minute", state.Services.Get(v, "default:ci/bad").Trouble.Rounds, 8)
		})
		if reason := w.pool("bad").Reason; !strings.Contains(reason, "backing off") {
			t.Fatalf("the reason is %q", reason)
		}
		w.stockUp("bad: {<<: *p, ready: 2}, good: {<<: *p, ready: 1, max: 2}")
		both.granted()
	})
}

func TestFailuresBetweenWhichAPoolHasServedDoNotAddUp(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 0}")
		for range 10 {
			w.broken = "n1"
			waiter := w.ask("default", "p").waits(1, "it fails")
			w.broken = ""
			w.pass(firstPoolRetry + time.Millisecond)
			w.release(waiter.granted())
			w.pass(time.Minute)
		}
	})
}

func TestANodesRestartIsNoFailureOfItsPool(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.stockUp("p: {<<: *p, ready: 1}")
		old := w.idle()[0]
		w.tell("n1", old, link.Status{Generation: old.Generation, State: api.StateFailed, Failing: true, Reason: "its node has stopped it, or has restarted"})
		if status, all := w.pool("p"), w.instances(); status.Ready != 1 || len(all) != 1 || all[0].ID == old.ID || w.events("pool.failing") > 0 {
			t.Fatalf("the pool is %+v, with %d instances", status, len(all))
		}
	})
}

func TestOneBadNodeDoesNotSwallowTheRetries(t *testing.T) {
	for _, broken := range threeNodes {
		simulate(t, threeNodes, func(w *world) {
			w.broken = broken
			operation := w.stockUp("p: {<<: *p, ready: 6}")
			w.pass(3 * time.Second)
			w.expect(operation, api.OperationSucceeded, "")
			if pool := w.pool("p"); pool.Ready != 6 || pool.Reason != "" || len(w.instances()) != 6 {
				t.Fatalf("with %s broken, the pool is %+v", broken, pool)
			}
		})
	}
}

func TestAPoolWaitsForItsImage(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.expect(w.stockUp("p: {image: later}"), api.OperationSucceeded, "")
		waiter := w.ask("default", "p").waits(1, "waiting for the image later")
		w.must(w.BindImage(context.Background(), "default:ci", "later", link.Image{Digest: "sha256:1"}))
		waiter.granted()
		w.stockUp("p: {image: misspelt}")
		if pool := w.pool("p"); pool.Ready != 1 || !strings.Contains(pool.Reason, "keeps its old version") {
			t.Fatalf("the pool is %+v", pool)
		}
	})
}

func TestIdleInstancesGiveWayAndLeasedOnesHoldUpADrain(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.expect(w.stockUp("p: {<<: *p, ready: 9}"), api.OperationSucceeded, "")
		lease := w.ask("default", "p").granted()
		w.expect(w.submit("default", "shop", "services: {web: {<<: *p, count: 2}}"), api.OperationSucceeded, "")
		w.want("ready", w.pool("p").Ready, 1)
		w.connect("n2")
		drain, err := w.Drain(context.Background(), anyRequest, "n1")
		w.must(err)
		w.pass(time.Minute)
		w.expect(drain, api.OperationRunning, "")
		w.want("instances on n1", w.on("n1"), 1)
		w.release(lease)
		w.expect(drain, api.OperationSucceeded, "")
	})
}
