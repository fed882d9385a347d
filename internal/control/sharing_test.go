package control

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/state"
)

// share applies a file of tenants, and grants them what the tests use.
func (w *world) share(text string) {
	w.t.Helper()
	file, err := blueprint.ReadFile(strings.NewReader(text), "tenants", ".")
	w.must(err)
	_, err = w.ApplyTenancy(context.Background(), *file.Tenancy, false)
	w.must(err)
	for name := range file.Tenancy.Tenants {
		_, err = w.ChangeGrants(context.Background(), name, api.GrantChange{Grant: []string{"process", "ingress=*", "floating=0.0.0.0/0"}})
		w.must(err)
	}
}

func (w *world) setDisk(node, value string) {
	w.must(w.ChangeNode(context.Background(), node, api.NodeChange{Labels: map[string]string{"disk": value}}))
	w.settle()
}

func TestThePlanNamesThoseWhoAreThenEvicted(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.share("tenants: {a: {reserve: {cpu: 2}}, b: {reserve: {cpu: 4}}}")
		w.submit("a", "a", "jobs: {j: {<<: *p, count: 12, priority: 100}}")
		proposal := w.proposal("b", "b", "jobs: {j: {<<: *p, count: 12}}")
		proposal.Sees = api.SeesAll
		plan, err := w.Plan(proposal)
		w.must(err)
		if len(plan.Evictions) != 7 || plan.Fits || !strings.Contains(plan.Misfits[0], "no room for 5 of 12") {
			t.Fatalf("the plan is %+v", plan)
		}
		w.submit("b", "b", "jobs: {j: {<<: *p, count: 12}}")
		for _, eviction := range plan.Evictions {
			w.want("waiting after "+eviction.Instance+" was evicted", w.count(func(i *state.Instance) bool {
				return i.Name() == eviction.Instance && i.Node == "" && i.Try == 0 && strings.Contains(i.WasEvicted, "for work of another tenant")
			}), 1)
		}
		before := w.at("")
		w.elect()
		w.pass(2 * time.Minute)
		for i, instance := range w.at("") {
			if instance.ID != before[i].ID {
				t.Fatalf("a new leader has replaced %s", instance.Name())
			}
		}
		w.share("tenants: {b: {reserve: {cpu: 4}, weight: 2}}")
		w.settle()
		w.want("b's after its weight has grown", len(w.at("b/")), 8)
	})
}

func TestARolloutKeepsItsRoomFromTheQueue(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.submit("default", "shop", "services: {web: {<<: *p, count: 3}}")
		w.submit("default", "batch", "jobs: {j: {<<: *p, count: 50}}")
		before := w.at("shop/")
		operation := w.submit("default", "shop", "services: {web: {<<: *p, count: 3, env: {V: 2}}}")
		w.expect(operation, api.OperationSucceeded, "")
		for i, instance := range w.at("shop/") {
			if instance.Node != before[i].Node || instance.ID == before[i].ID {
				t.Fatalf("%s was on %s, and is %+v", instance.Name(), before[i].Node, instance)
			}
		}

		operation = w.submit("default", "shop", "services: {web: {<<: *p, count: 4, env: {V: 2}}}")
		w.expect(operation, api.OperationRunning, "") // jobs will end, so it is worth waiting
		operation = w.submit("default", "shop", "services: {web: {<<: *p, count: 4, env: {V: 2}, priority: 2}}")
		w.expect(operation, api.OperationSucceeded, "")
	})
}

func TestAPerNodeServiceFollowsTheNodes(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.setDisk("n1", "ssd")
		w.setDisk("n3", "ssd")
		w.submit("default", "b", "services: {each: {<<: *p, count: per-node, on: {disk: ssd}}}")
		w.setDisk("n1", "")
		if left := w.at("b/"); len(left) != 1 || left[0].Index != 1 || left[0].Node != "n3" {
			t.Fatalf("%+v is left", left)
		}
		w.setDisk("n2", "ssd")
		w.want("on the new node", w.on("n2"), 1)

		w.disconnect("n2")
		w.pass(time.Minute)
		operation := w.submit("default", "b", "services: {each: {<<: *p, count: per-node, on: {disk: ssd}, env: {V: 2}}}")
		w.expect(operation, api.OperationSucceeded, "")
		w.connect("n2")
		w.settle()
		if all := w.at("b/"); len(w.instances()) != 2 || all[0].Template != all[1].Template || all[0].Node != "n2" {
			t.Fatalf("the instances are %+v", all)
		}
	})
}

func TestWhatCanNeverFitFailsAtOnce(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.submit("default", "busy", "jobs: {j: {<<: *p}}")
		for text, cause := range map[string]string{
			"jobs: {j: {<<: *p, cpu: 5}}":               "lacks CPU (needs 5",
			"services: {s: {<<: *p, gpu: 1}}":           "has no GPU",
			"jobs: {j: {<<: *p, count: 5, gang: true}}": "only 4",
			"services: {s: {<<: *p, on: {disk: nvme}}}": "disk=nvme",
		} {
			operation := w.submit("default", "b", text)
			if len(operation.Warnings) != 1 || !strings.Contains(operation.Warnings[0], cause) {
				t.Fatalf("%s: the warnings are %q", text, operation.Warnings)
			}
			w.expect(operation, api.OperationFailed, cause)
		}
	})
}

func (w *world) wantForecast(text string, fits bool, evictions int) {
	w.t.Helper()
	plan, err := w.Plan(w.proposal("default", "shop", text))
	if w.must(err); plan.Fits != fits || len(plan.Evictions) != evictions {
		w.t.Fatalf("the plan of %s is %+v", text, plan)
	}
}

func TestThePlanKnowsNewPrioritiesAndTheOrderOfStarts(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.wantForecast("jobs: {a: {<<: *p, cpu: 3}, b: {<<: *p, cpu: 3, after: a}}, services: {s: {<<: *p, cpu: 3, after: b}}", true, 0)
		w.submit("default", "shop", "services: {lo: {<<: *p, count: 4}}")
		const raised = "services: {lo: {<<: *p, count: 4, priority: 10}, hi: {<<: *p, count: 2, priority: 5}}"
		w.wantForecast(raised, false, 0)
		w.submit("default", "shop", raised)
		w.wantForecast("services: {lo: {<<: *p, count: 4}, hi: {<<: *p, count: 2, priority: 5}}", true, 2)
	})
}

func TestThePlanOfTenantsNamesItsEvictions(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.share("tenants: [a, b]")
		w.submit("a", "a", "services: {s: {<<: *p, count: 4}}")
		w.submit("b", "b", "services: {s: {<<: *p, count: 2}}")
		changes, err := w.ApplyTenancy(context.Background(), api.Tenancy{Tenants: map[string]api.TenantSpec{"b": {Share: api.Share{Reserve: api.Quota{CPU: new(2.0)}}}}}, true)
		w.must(err)
		w.want("evictions", len(changes.Evictions), 2)
		w.want("a's that still run", len(w.at("a/")), 4)
	})
}

func TestAGangIsNotStoppedForASizeThatCannotRun(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.submit("default", "g", "jobs: {g: {<<: *p, count: 3, gang: true}}")
		if _, err := w.Scale(context.Background(), anyRequest, api.ScaleRequest{Ref: "g/g", Count: 5}); err == nil || !strings.Contains(err.Error(), "stays as it is") {
			t.Fatalf("scaling gave %v", err)
		}
		w.want("members", len(w.at("g/")), 3)
	})
}

func TestAShareChangesResourceByResource(t *testing.T) {
	share := api.ShareChange{Limit: &api.Quota{GPU: new(0.0)}}.Applied(api.Share{Limit: api.Quota{CPU: new(1.0)}})
	if none := (api.ShareChange{Limit: &api.Quota{}}).Applied(share); share.Limit.String() != "cpu=1,gpu=0" || none != (api.Share{}) {
		t.Fatalf("the limit is %s, and then %s", share.Limit, none.Limit)
	}
}
