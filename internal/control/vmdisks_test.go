package control

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

var withLeave = Request{Tenant: api.DefaultTenant, DeleteDisks: true}

func TestDisksOutlastWhatReplacesAContainer(t *testing.T) {
	ctx := context.Background()
	for name, event := range map[string]func(*world){
		"restart": func(w *world) { w.succeeds(w.Restart(ctx, anyRequest, "lab")) },
		"rollback": func(w *world) {
			w.expect(w.lab(db("count: 4, command: ['false']")), api.OperationFailed, "it fails")
			w.succeeds(w.applyLab(anyRequest, db("count: 4")))
		},
		"scale": func(w *world) { w.succeeds(w.Scale(ctx, anyRequest, api.ScaleRequest{Ref: "lab/db", Count: 5})) },
		"eviction": func(w *world) {
			w.expect(w.submit("default", "urgent", "services: {web: {<<: *p, priority: 100, on: {node: n1}}}"), api.OperationFailed, "is pending")
		},
		"rebalance": func(w *world) {
			w.wantPlan(api.RebalanceRequest{}, "")
			w.exit(0, w.instances()...)
			w.wantPlan(api.RebalanceRequest{Free: "n1"}, "is a VM with disks to keep")
		},
		"lost node": func(w *world) {
			w.disconnect("n1")
			w.pass(2 * massLossAfter)
			w.expect(w.lab(db("count: 4, cpu: 0.5")), api.OperationFailed, "has gone silent")
			w.connect("n1")
		},
		"drain without room": func(w *world) {
			w.must(w.Restrict(ctx, "n2", true))
			w.expect(w.settled(w.Drain(ctx, anyRequest, "n1")), api.OperationFailed, "cannot move: n2 is frozen")
		},
		"reboot window without room": func(w *world) {
			w.disconnect("n2")
			f := fleet{world: w}
			f.nightly("")
			f.until(3, 0)
			f.wantEvents("n1", "reboot.skipped", 1, "cannot move")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withVMs(t, "n1 n2", db("count: 4"), func(w *world) {
				before := w.instances()
				event(w)
				w.settle()
				for _, vm := range before {
					w.wantKept(vm, "n1")
				}
			})
		})
	}
}

func TestDeletingDisksNeedsLeave(t *testing.T) {
	ctx := context.Background()
	applying := func(text string) func(*world, Request) (api.Operation, error) {
		return func(w *world, r Request) (api.Operation, error) {
			plan, err := w.Plan(w.labProposal(text))
			if w.must(err); !strings.Contains(fmt.Sprint(plan.Warnings), "lab/db-1, which needs --delete-disks") {
				w.t.Fatalf("the plan is %+v", plan)
			}
			return w.applyLab(r, text)
		}
	}
	for name, change := range map[string]func(*world, Request) (api.Operation, error){
		"fewer": applying(db("count: 1")), "renamed": applying("services: {other: *vm}"),
		"container": applying("services: {db: {image: nginx, count: 2}}"), "pool": applying("pools: {db: *vm}"),
		"destroy": func(w *world, r Request) (api.Operation, error) { return w.Destroy(ctx, r, "lab") },
		"scale": func(w *world, r Request) (api.Operation, error) {
			return w.Scale(ctx, r, api.ScaleRequest{Ref: "lab/db", Count: 1})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withVMs(t, "n1", db("count: 2"), func(w *world) {
				vm := w.vm("db-1")
				_, err := change(w, anyRequest)
				w.wantError(err, "lab/db-1, so nothing was changed")
				w.settle()
				w.wantKept(vm, "n1")
				w.settled(change(w, withLeave))
				w.want("left", w.count(func(i *state.Instance) bool { return i.ID == vm.ID }), 0)
			})
		})
	}
}

func TestDisksAreKeptFromTheFirstMoment(t *testing.T) {
	withVMs(t, "n1", db("count: 2, disposable: true"), func(w *world) {
		ctx, second := context.Background(), w.vm("db-1")
		w.expect(w.lab(db("count: 2, command: ['false']")), api.OperationFailed, "db-0 failed")
		_, err := w.Scale(ctx, anyRequest, api.ScaleRequest{Ref: "lab/db", Count: 1})
		w.wantError(err, "the disks of lab/db-1")
		w.wantKept(second, "n1")

		_, err = w.applyLab(anyRequest, db("count: 3, restart: never"))
		w.must(err)
		w.tell("n1", w.vm("db-2"), link.Status{Generation: 1, State: api.StateSucceeded, LastExit: &api.Exit{Time: time.Now()}})
		_, err = w.Scale(ctx, anyRequest, api.ScaleRequest{Ref: "lab/db", Count: 2})
		w.wantError(err, "the disks of lab/db-2")
	})
}

// Between two steps its node could report that it has booted, and it would then be replaced with disks that are to be kept.
func TestADrainStopsAnUnbootedVMInOneStep(t *testing.T) {
	withVMs(t, "n1", db("count: 1"), func(w *world) {
		_, err := w.applyLab(anyRequest, db("count: 2"))
		w.must(err)
		synctest.Wait()
		unbooted := w.vm("db-1")
		w.connect("n2")
		defer w.store.Watch(func(v *store.View, _ store.Changes) {
			if is := state.Instances.Get(v, unbooted.ID); is != nil && is.Leaving && !is.Stop {
				w.fault("%s is leaving, and may yet boot", is.Name())
			}
		})()
		w.settled(w.Drain(context.Background(), anyRequest, "n1"))
		if is := w.vm("db-1"); is.ID == unbooted.ID || is.Node != "n2" {
			w.t.Fatalf("db-1 was %s, and is %s on %s", unbooted.ID, is.ID, is.Node)
		}
	})
}

func TestAnExplicitOrderMakesAVMAnew(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		first := w.vm("db-0")
		w.succeeds(w.RemoveVM(context.Background(), anyRequest, first.ID))
		second := w.vm("db-0")
		w.disconnect(second.Node)
		w.must(w.RemoveNode(context.Background(), second.Node, true))
		w.settle()
		if third := w.vm("db-0"); first.ID == second.ID || second.ID == third.ID || !third.Ready() {
			w.t.Fatalf("it was %s, then %s, and is %+v", first.ID, second.ID, third)
		}
		w.want("warnings", w.events("vm.deleted"), 2)
	})
}

func TestThePlanSaysWhatHappensToAVM(t *testing.T) {
	for _, c := range []struct {
		from, to string
		want     api.Action
	}{
		{"", "cpu: 4", api.ActionReboot},
		{"disk: 1Gi", "disk: 2Gi, disks: {data: 1Gi}", api.ActionReboot},
		{"", "image: newer", api.ActionUpdate},
		{"", "priority: 5", api.ActionUpdate},
		{"image: nginx", "image: nginx, env: {A: b}", api.ActionReboot},
		{"disposable: true", "", api.ActionUpdate},
		{"disposable: true", "cpu: 2", api.ActionReboot},
		{"", "disposable: true", api.ActionReplace},
	} {
		t.Run(c.from+">"+c.to, func(t *testing.T) {
			withVMs(t, "n1 n2", db(c.from), func(w *world) {
				was := w.vm("db-0")
				plan, err := w.Plan(w.labProposal(db(c.to)))
				w.must(err)
				w.succeeds(w.applyLab(anyRequest, db(c.to)))
				done := api.ActionUpdate
				if is := w.vm("db-0"); is.ID != was.ID {
					done = api.ActionReplace
				} else if w.wantKept(was, "n1"); is.Generation > was.Generation {
					done = api.ActionReboot
				}
				if !plan.Fits || plan.Changes[0].Action != c.want || done != c.want {
					w.t.Fatalf("the plan is %+v, and the apply has done a %s", plan, done)
				}
			})
		})
	}
}

func TestWhatADiskCannotBecomeIsRefused(t *testing.T) {
	withVMs(t, "n1", db("count: 2, disk: 2Gi, disks: {data: 2Gi}"), func(w *world) {
		// Only db-1, which is the first to be unready, gets the larger disk.
		w.settled(w.Power(context.Background(), anyRequest, w.vm("db-1").ID, api.PowerRequest{Action: api.PowerPause}))
		w.expect(w.lab(db("count: 2, disk: 3Gi, disks: {data: 2Gi}, command: ['false']")), api.OperationFailed, "db-1 failed")
		for keys, cause := range map[string]string{
			"disk: 2Gi": "the disk of lab/db-1 has 3Gi", "disks: {data: 1Gi}": "the disk data of lab/db-0 has 2Gi", "image: nginx": "another kind of image",
		} {
			_, err := w.applyLab(anyRequest, db("count: 2, "+keys))
			w.wantError(err, cause)
		}
	})
}

func TestAVMGrowsOnlyIntoFreeRoom(t *testing.T) {
	const web = "web: {<<: *p, cpu: 2, priority: -5, on: {node: n1}}"
	withVMs(t, "n1 n2", "services: {db: *vm, "+web+"}", func(w *world) {
		vm, grown := w.vm("db-0"), "services: {db: {<<: *vm, cpu: 3}, "+web+"}"
		plan, err := w.Plan(w.labProposal(grown))
		if w.must(err); plan.Fits || len(plan.Evictions) > 0 {
			w.t.Fatalf("the plan is %+v", plan)
		}
		w.expect(w.lab(grown), api.OperationFailed, plan.Misfits[0])
		w.succeeds(w.applyLab(anyRequest, db("cpu: 3")))
		w.wantKept(vm, "n1")
	})
	// Those that have never served change at once, and must not count on the same room.
	withVMs(t, "n1", db("count: 2, command: ['false']"), func(w *world) {
		w.expect(w.lab(db("count: 2, cpu: 3")), api.OperationFailed, "db-1 stays as it is")
	})
}
