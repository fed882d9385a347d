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

// lopsided runs a test in which a blueprint is all on n1, and n2 has just joined.
func lopsided(t *testing.T, workloads string, test func(*world)) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.submit("default", "shop", workloads)
		w.connect("n2")
		w.settle()
		test(w)
	})
}

func (w *world) rebalance(request api.RebalanceRequest) api.Operation {
	w.t.Helper()
	operation, err := w.Rebalance(context.Background(), anyRequest, request)
	w.must(err)
	return operation
}

// wantPlan checks the proposed moves, or else the error, for a text. The empty text wants no moves.
func (w *world) wantPlan(request api.RebalanceRequest, want string) {
	w.t.Helper()
	synctest.Wait()
	plan, err := PlanRebalance(w.store, api.DefaultTenant, request)
	var moves []string
	for _, move := range plan.Moves {
		moves = append(moves, move.Instance+">"+move.To)
	}
	if got := strings.Join(moves, " "); err == nil && got != want || err != nil && (want == "" || !strings.Contains(err.Error(), want)) {
		w.t.Fatalf("the plan is %q, with the error %v; want %q", got, err, want)
	}
}

func (w *world) ids() (ids string) {
	for _, instance := range w.instances() {
		ids += fmt.Sprint(instance.ID, instance.Node, instance.Leaving, instance.MoveTo, " ")
	}
	return ids
}

func TestARebalanceKeepsItsBudgetAndOutlivesLeaders(t *testing.T) {
	for _, budget := range []int{1, 2, 5} {
		lopsided(t, "services: {a: &s {<<: *p, cpu: 0.1, count: 4}, b: *s, c: *s}", func(w *world) {
			operation, most := w.rebalance(api.RebalanceRequest{Budget: budget}), 0
			if _, err := w.Rebalance(context.Background(), anyRequest, api.RebalanceRequest{}); err == nil || !strings.Contains(err.Error(), operation.ID) {
				t.Fatalf("a second rebalance at once: %v", err)
			}
			for acted := true; acted; acted = w.act() {
				w.elect()
				most = max(most, len(w.instances())-12)
				for _, service := range []string{"a", "b", "c"} {
					all := w.count(func(i *state.Instance) bool { return i.Workload.Workload == service })
					if ready := w.count(func(i *state.Instance) bool { return i.Workload.Workload == service && i.Ready() }); ready < 4 || all > 5 {
						t.Fatalf("%s has %d instances, of which %d are ready", service, all, ready)
					}
				}
			}
			w.settle()
			w.expect(operation, api.OperationSucceeded, "")
			w.want("the most on their way", most, min(budget, 3))
			w.want("on n2", w.on("n2"), 6)
			w.wantPlan(api.RebalanceRequest{}, "")
		})
	}
}

func TestWhatARebalanceLeavesAlone(t *testing.T) {
	lopsided(t, "services: {a: &s {<<: *p, cpu: 0.1, count: 2}, b: *s, each: {<<: *s, count: per-node}, done: {<<: *s, restart: never}}, jobs: {job: *s}", func(w *world) {
		w.exit(0, w.at("shop/done")...)
		w.wantPlan(api.RebalanceRequest{}, "shop/b-1>n2 shop/a-1>n2")
		w.wantPlan(api.RebalanceRequest{Ref: "shop/a"}, "shop/a-1>n2")
		w.wantPlan(api.RebalanceRequest{MaxMoves: 1}, "shop/b-1>n2")
		w.wantPlan(api.RebalanceRequest{Ref: "shop/job"}, "never move")
		w.wantPlan(api.RebalanceRequest{Ref: "shop/a-0"}, "is one instance")
		w.wantPlan(api.RebalanceRequest{Free: "n9"}, "there is no node")
		w.wantPlan(api.RebalanceRequest{Free: "n1"}, "n1 cannot be freed: shop/job-0 is a job")
		w.wantPlan(api.RebalanceRequest{Free: "n2"}, "")
		w.disconnect("n1")
		w.wantPlan(api.RebalanceRequest{}, "")
	})
}

func TestARebalanceMendsAChangedRule(t *testing.T) {
	lopsided(t, "services: {web: *p, db: *p}", func(w *world) {
		w.wantPlan(api.RebalanceRequest{}, "")
		for _, c := range []struct {
			rule string
			want int
		}{{"apart: db", 1}, {"near: db", 0}} {
			w.submit("default", "shop", "services: {web: {<<: *p, "+c.rule+"}, db: *p}")
			operation := w.rebalance(api.RebalanceRequest{})
			w.settle()
			w.expect(operation, api.OperationSucceeded, "")
			w.want("on n2 with "+c.rule, w.on("n2"), c.want)
		}
	})
}

func TestAMoveGoesToTheProposedNode(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		lopsided(t, fmt.Sprintf("services: {web: {<<: *p, count: 4, exclusive: %t}}", exclusive), func(w *world) {
			operation := w.rebalance(api.RebalanceRequest{})
			w.connect("n3") // which the scheduler would prefer
			w.settle()
			w.expect(operation, api.OperationSucceeded, "")
			w.want("on n2", w.on("n2"), 2)
		})
	}
}

func TestAMoveThatFailsLeavesTheOldInstance(t *testing.T) {
	report := func(w *world, status link.Status) {
		for _, instance := range w.instances() {
			if status.Generation = 1; instance.Node == "n2" {
				w.must(w.NodeReported(context.Background(), "n2", link.Report{Instances: map[string]link.Status{instance.ID: status}}))
			}
		}
	}
	for cause, bring := range map[string]func(*world){
		"its replacement failed: it crashes": func(w *world) { report(w, link.Status{Failing: true, Reason: "it crashes"}) },
		"its replacement failed: no runtime": func(w *world) { report(w, link.Status{Failing: true, Refused: true, Reason: "no runtime"}) },
		"timed out after 10m": func(w *world) {
			report(w, link.Status{State: api.StateRunning})
			time.Sleep(11 * time.Minute)
		},
		"n2 has gone silent": func(w *world) {
			w.instances()
			w.disconnect("n2")
			w.pass(time.Minute)
			w.connect("n2")
		},
	} {
		t.Run(cause, func(t *testing.T) {
			lopsided(t, "services: {web: {<<: *p, count: 2, cpu: 0.5}}", func(w *world) {
				before, operation := w.ids(), w.rebalance(api.RebalanceRequest{Free: "n1"})
				w.connect("n3")
				bring(w)
				w.settle()
				w.expect(operation, api.OperationFailed, cause)
				if after := w.ids(); after != before || w.node("n1").Frozen {
					t.Fatalf("the instances were %s and are %s, and n1 is %s", before, after, w.node("n1").Condition())
				}
			})
		})
	}
}

func TestAMoveEvictsNobodyForRoomThatHasGone(t *testing.T) {
	lopsided(t, "services: {web: {<<: *p, count: 4, priority: 9}}", func(w *world) {
		operation := w.rebalance(api.RebalanceRequest{})
		w.want("on their way", len(w.instances()), 5)
		w.submit("default", "batch", "jobs: {filler: {<<: *p, cpu: 3}}")
		w.expect(operation, api.OperationFailed, "shop/web-2 stays on n1, because its replacement has no room any more: n2 lacks CPU")
		w.want("on n1", w.on("n1"), 3)
		w.want("fillers", len(w.at("batch/filler")), 1)
		w.wantPlan(api.RebalanceRequest{}, "")
	})
}

func TestAnExclusiveInstanceWhoseRoomHasGoneComesBack(t *testing.T) {
	lopsided(t, "services: {db: {<<: *p, count: 2, priority: 9, exclusive: true}}", func(w *world) {
		operation := w.rebalance(api.RebalanceRequest{})
		w.want("stopping", w.count(func(i *state.Instance) bool { return i.Stop }), 1)
		w.submit("default", "batch", "jobs: {filler: {<<: *p, cpu: 4}}")
		w.expect(operation, api.OperationFailed, "has stopped, and its replacement has lost its room on n2")
		w.want("on n1", w.on("n1"), 2)
		w.want("fillers", len(w.at("batch/filler")), 1)
	})
}

func TestMovesOfWhatHasGoneAreSkipped(t *testing.T) {
	lopsided(t, "services: {web: {<<: *p, count: 4}}", func(w *world) {
		operation := w.rebalance(api.RebalanceRequest{})
		w.want("on their way", len(w.instances()), 5)
		w.submit("default", "shop", "services: {web: {<<: *p, count: 2}}")
		w.expect(operation, api.OperationSucceeded, "")
		w.want("instances", len(w.instances()), 2)
		w.store.Read(func(v *store.View) { operation = state.Operations.Get(v, operation.ID).Operation })
		if len(operation.Moves) != 2 || operation.Moves[0].State != api.MoveSkipped || operation.Moves[1].State != api.MoveSkipped {
			t.Fatalf("%+v", operation.Moves)
		}
	})
}

func TestANodeIsFreedWhollyOrNotAtAll(t *testing.T) {
	lopsided(t, "services: {web: {<<: *p, count: 3}}", func(w *world) {
		w.submit("default", "more", "services: {big: {<<: *p, cpu: 2}}")
		w.wantPlan(api.RebalanceRequest{Free: "n1"}, "no other node suits shop/web-2 and has room")
		w.wantPlan(api.RebalanceRequest{FreeAny: true}, "none of the 2 cheapest nodes")
		w.submit("default", "more", "services: {big: *p}")
		w.wantPlan(api.RebalanceRequest{Free: "n1", MaxMoves: 2}, "that takes 3 moves")
		operation := w.rebalance(api.RebalanceRequest{FreeAny: true})
		w.settle()
		w.expect(operation, api.OperationSucceeded, "")
		if w.want("on n1", w.on("n1"), 4); !w.node("n2").Frozen {
			t.Fatal("n2 is not frozen")
		}
		w.wantPlan(api.RebalanceRequest{FreeAny: true}, "")
		w.wantPlan(api.RebalanceRequest{}, "")
	})
}
