package control

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func TestAConflictNamesItsOwnerOnlyToThoseWhoSeeIt(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.share("tenants: {eng: {}}")
		w.submit("default", "marker", `networks: {lan: {range: 192.0.2.64/28, floating: true}},
			services: {web: {<<: *p, publish: 8080, routes: {host: marker.a.test, port: 80}}}`)
		for text, want := range map[string][2]string{
			"services: {s: {<<: *p, publish: 8080}}":                                          {"already published by another tenant;", "by default:marker/web"},
			`services: {s: {<<: *p, routes: {host: "*.a.test", port: 80}}}`:                   {"has the host *.a.test, or one that overlaps it", "has the host marker.a.test"},
			"networks: {lan: {range: 192.0.2.0/24, floating: true}}, services: {s: {<<: *p}}": {"overlaps a range of another tenant", "overlaps 192.0.2.64/28"},
		} {
			proposal := w.proposal("eng", "shop", text)
			_, err := w.Plan(proposal)
			if w.wantError(err, want[0]); strings.Contains(err.Error(), "marker") {
				t.Errorf("eng is told %v", err)
			}
			proposal.Sees = api.SeesAll
			_, err = w.Plan(proposal)
			w.wantError(err, want[1])
		}
	})
}

func TestTenantsDoNotShareIdempotencyKeys(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.share("tenants: {a: {}, b: {}}")
		w.submit("a", "shop", "services: {s: {<<: *p}}")
		w.submit("b", "shop", "services: {s: {<<: *p}}")
		var ids []string
		for _, tenant := range []string{"a", "b", "a"} {
			operation, err := w.Restart(context.Background(), Request{Tenant: tenant, IdempotencyKey: "same"}, "shop")
			if w.must(err); operation.Tenant != tenant {
				t.Fatalf("%s has got an operation of %s", tenant, operation.Tenant)
			}
			ids = append(ids, operation.ID)
		}
		if ids[0] != ids[2] {
			t.Fatalf("a retry has started another operation: %v", ids)
		}
	})
}

func TestRoomIsSavedForSomebodyUnnamed(t *testing.T) {
	simulate(t, []string{"n1"}, func(w *world) {
		w.share("tenants: {a: {}, b: {}}")
		w.submit("a", "small", "jobs: {j: {<<: *p, count: 3, preemptible: false}}")
		w.submit("b", "marker", "jobs: {j: {<<: *p, cpu: 4}}")
		w.pass(2 * schedule.SaveAfter)
		w.submit("a", "late", "jobs: {j: {<<: *p}}")
		for want, sees := range map[string]api.Sight{"the start of work of another tenant": api.SightOf("a"), "the start of b:marker/j": api.SeesAll} {
			var id, told string
			w.store.Read(func(v *store.View) { id = state.InstancesByBlueprint.Find(v, "a:late")[0].ID })
			w.must(w.Consult(func(c *schedule.Cluster) { told = fmt.Sprint(c.Explain(id, time.Now(), sees)) }))
			if !strings.Contains(told, want) {
				t.Errorf("got %s, want %q", told, want)
			}
		}
	})
}

func TestWhatHappensToALentVMIsItsHolders(t *testing.T) {
	withVMs(t, "n1", "pools: {db: {<<: *vm, ready: 1, max: 1}}", func(w *world) {
		w.share("tenants: {a: {}}")
		lease := w.ask("a", "", func(a *asker) { a.wanted.Pools = []api.Want{{Pool: "lab/db"}} }).granted()
		paused, err := w.Power(context.Background(), Request{Tenant: "a", By: "user:marker"}, lease.Instances[0].ID, api.PowerRequest{Action: api.PowerPause})
		w.succeeds(paused, err)
		vm := w.vm("db-0")
		status := vm.Status
		status.Console = []api.Sign{{Name: api.SignKernelPanic, Line: "marker"}}
		w.tell("n1", vm, status)
		w.settle()
		w.store.Read(func(v *store.View) {
			told := map[string]string{}
			for _, event := range state.Events.All(v) {
				told[event.Tenant] += event.Message + "\n"
			}
			for _, text := range []string{"marker", "pause succeeded"} {
				if !strings.Contains(told["a"], text) || strings.Contains(told[api.DefaultTenant], text) {
					t.Errorf("%q is not only the holder's: %q", text, told)
				}
			}
			if owner := state.Operations.Get(v, paused.ID).Owner(); owner != "a" {
				t.Errorf("the operation is %s's", owner)
			}
		})
	})
}
