package control

import (
	"context"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func (w *world) migrate(request api.MigrateRequest) (api.Operation, error) {
	return w.Migrate(context.Background(), anyRequest, w.vm("db-0").ID, request)
}

// verdict has a node speak of the migration that a VM's record names. An empty cause says that it has arrived.
func (w *world) verdict(node string, vm *state.Instance, cause string) {
	w.tell(node, vm, link.Status{Transit: link.Transit{ID: vm.Migration.ID, Arrived: cause == "", Error: cause}})
}

func isMigrating(i *state.Instance) bool { return i.Migration.ID != "" }

// carry lets all migrations arrive, and those that follow them.
func (w *world) carry() {
	for w.settle(); w.count(isMigrating) > 0; w.settle() {
		for _, vm := range w.instances() {
			if isMigrating(vm) {
				w.verdict(vm.Migration.To, vm, "")
			}
		}
	}
}

func (w *world) cores(node string) (cores int) {
	w.store.Read(func(v *store.View) {
		reserved, _ := Reserved(v, node)
		cores = int(reserved.CPU)
	})
	return cores
}

func TestAMigrationLeavesOneOwner(t *testing.T) {
	for name, c := range map[string]struct {
		event func(*world, *state.Instance)
		// cause is empty if it is to arrive.
		cause string
	}{
		"arrived":       {func(*world, *state.Instance) {}, ""},
		"bystander":     {func(w *world, vm *state.Instance) { w.verdict("n3", vm, "no") }, ""},
		"changed":       {func(w *world, _ *state.Instance) { w.lab(db("cpu: 3, env: {V: 2}")) }, ""},
		"source fails":  {func(w *world, vm *state.Instance) { w.verdict("n1", vm, "no disk") }, "stays on n1: no disk"},
		"target fails":  {func(w *world, vm *state.Instance) { w.verdict("n2", vm, "no room") }, "stays on n1: no room"},
		"source claims": {func(w *world, vm *state.Instance) { w.verdict("n1", vm, "") }, "n1 has given it up"},
		"source lost":   {func(w *world, _ *state.Instance) { w.disconnect("n1"); w.settle(); w.connect("n1") }, "n1 has lost its link"},
		"target back":   {func(w *world, _ *state.Instance) { w.connect("n2") }, "n2 has lost its link"},
		"new leader":    {func(w *world, _ *state.Instance) { w.elect() }, "has lost its link"},
		"too slow":      {func(*world, *state.Instance) { time.Sleep(api.DefaultOperationTimeout.Std()) }, "timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			withVMs(t, "n1 n2 n3", db("cpu: 3"), func(w *world) {
				operation, vm := w.settled(w.migrate(api.MigrateRequest{To: "n2"})), w.vm("db-0")
				for _, node := range []string{"n1", "n2"} {
					w.expect(w.submit("default", node, "services: {web: {<<: *p, cpu: 2, priority: 100, on: {node: "+node+"}}}"), api.OperationFailed, "is pending")
					w.want("cores of "+node, w.cores(node), 3)
				}
				c.event(w, vm)
				w.settle()
				w.verdict("n2", vm, "") // in time, or too late
				w.verdict("n1", vm, "the connection broke")
				w.settle()
				owner, other, end := "n2", "n1", api.OperationSucceeded
				if c.cause != "" {
					owner, other, end = "n1", "n2", api.OperationFailed
				}
				w.expect(operation, end, c.cause)
				w.wantKept(vm, owner)
				w.want("started in the room given back", len(w.at(other+"/web")), 1)
				w.want("reboots", int(w.vm("db-0").Generation-1), map[string]int{"changed": 1}[name])
			})
		})
	}
}

func TestAVMThatIsRemovedOnItsWayDoesNotArrive(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		operation, vm := w.settled(w.migrate(api.MigrateRequest{})), w.vm("db-0")
		_, err := w.power(api.PowerStop)
		w.wantError(err, "is on its way to n2")
		destroy, err := w.Destroy(context.Background(), withLeave, "lab")
		w.want("migrating", w.count(isMigrating), 0)
		w.verdict("n2", vm, "")
		w.want("cores of n2", w.cores("n2"), 0)
		w.succeeds(destroy, err)
		w.expect(operation, api.OperationFailed, "removed meanwhile")
	})
}

func TestWhereAVMCanGo(t *testing.T) {
	withVMs(t, "kvm1 n2 n3", db("on: {node: kvm1}"), func(w *world) {
		refused := func(request api.MigrateRequest, cause string) {
			w.t.Helper()
			_, err := w.migrate(request)
			w.wantError(err, cause)
		}
		vm := w.vm("db-0")
		refused(api.MigrateRequest{To: "kvm1"}, "already")
		refused(api.MigrateRequest{To: "n2"}, "n2 is not kvm1")
		w.expect(w.lab(db("on: {node: [n2, n3]}")), api.OperationFailed, "`hostler vm migrate` moves it")
		refused(api.MigrateRequest{To: "n2"}, "--cold")
		w.describe = func(node string, machine *link.Machine) { runsVMs(node, machine); machine.Architecture = "arm64" }
		w.connect("n3")
		refused(api.MigrateRequest{To: "n3", Cold: true}, "another architecture")
		operation := w.settled(w.migrate(api.MigrateRequest{Cold: true}))
		w.carry()
		w.expect(operation, api.OperationSucceeded, "")
		w.succeeds(w.applyLab(anyRequest, db("on: {node: [n2, n3]}")))
		w.wantKept(vm, "n2")
	})
}

func TestADrainMigratesVMs(t *testing.T) {
	for _, cold := range []bool{false, true} {
		withVMs(t, "n1 n2", "services: {db: {<<: *vm, count: 3}, web: {<<: *vm, disposable: true}}", func(w *world) {
			w.succeeds(w.power(api.PowerStop))
			w.exit(0, w.vm("db-1"))
			before, web := w.at("lab/db"), w.vm("web")
			drain := w.settled(w.Drain(context.Background(), Request{Tenant: api.DefaultTenant, Cold: cold}, "n1"))
			w.want("departing", w.count(func(i *state.Instance) bool { return isMigrating(i) && i.Migration.Cold == cold }), mostDeparting)
			w.expect(drain, api.OperationRunning, "")
			w.carry()
			w.expect(drain, api.OperationSucceeded, "")
			for _, vm := range before {
				w.wantKept(vm, "n2")
			}
			if is := w.vm("web"); is.Node != "n2" || (is.ID != web.ID) != cold {
				w.t.Fatalf("with cold %v, the disposable %s is now %s on %s", cold, web.ID, is.ID, is.Node)
			}
		})
	}
}

func TestResumingANodeCallsOffItsDrainsMigrations(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		vm := w.vm("db-0")
		w.settled(w.Drain(context.Background(), anyRequest, "n1"))
		w.want("migrating", w.count(isMigrating), 1)
		if err := w.Restrict(context.Background(), "n1", false); err != nil {
			t.Fatal(err)
		}
		w.carry()
		w.wantKept(vm, "n1")
	})
}

func TestADrainTriesAgain(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		drain, vm := w.settled(w.Drain(context.Background(), anyRequest, "n1")), w.vm("db-0")
		w.elect()
		w.settle()
		w.expect(drain, api.OperationRunning, "")
		w.verdict("n2", w.vm("db-0"), "no room")
		w.expect(drain, api.OperationFailed, "its migration failed: no room")
		w.want("migrating at once", w.count(isMigrating), 0)
		w.pass(migrationRetry + time.Second)
		w.carry()
		w.wantKept(vm, "n2")
	})
}

func TestARebootWindowMigratesVMs(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		f, vm := fleet{world: w}, w.vm("db-0")
		f.nightly("")
		f.until(1, 0)
		f.wantOrdered("")
		w.carry()
		f.wantOrdered("n1")
		w.wantKept(vm, "n2")
	})
}

// Whatever happens, short of an order to delete it: a VM keeps its disks, and changes node only by the word of the node that it is bound for.
func TestAVMIsAlwaysWhereItsDisksAre(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld(t)
			defer func() { w.depose() }()
			ctx, node := context.Background(), rapid.SampledFrom(threeNodes)
			w.describe = runsVMs
			for _, node := range threeNodes {
				w.connect(node)
			}
			w.lab(db("count: 3"))
			vms, disks := w.instances(), map[string]string{}
			for _, vm := range vms {
				disks[vm.ID] = vm.Node
			}
			seen := vms // every record that a late report may be about
			for range rapid.IntRange(1, 50).Draw(t, "steps") {
				vm := rapid.SampledFrom(w.instances()).Draw(t, "vm")
				switch rapid.IntRange(0, 15).Draw(t, "step") {
				case 0, 1, 2:
					_, _ = w.Migrate(ctx, anyRequest, vm.ID, api.MigrateRequest{Cold: rapid.Bool().Draw(t, "cold")})
				case 3, 4:
					if w.verdict(vm.Migration.To, vm, ""); isMigrating(vm) {
						disks[vm.ID] = vm.Migration.To
					}
				case 5:
					if old := seen[rapid.IntRange(0, len(seen)-1).Draw(t, "old")]; old.Migration != w.at(old.Name())[0].Migration {
						w.verdict(old.Migration.To, old, "")
					}
				case 6:
					w.verdict(node.Draw(t, "node"), vm, "it fails")
				case 7:
					w.elect()
				case 8:
					w.disconnect(node.Draw(t, "node"))
				case 9:
					w.connect(node.Draw(t, "node"))
				case 10:
					_, _ = w.Drain(ctx, anyRequest, node.Draw(t, "node"))
				case 11:
					_, _ = w.applyLab(anyRequest, db("count: 3, "+rapid.SampledFrom([]string{"", "cpu: 3", "cpu: 2", "image: newer", "command: ['false']", "exclusive: true"}).Draw(t, "keys")))
				case 12:
					_, _ = w.Power(ctx, anyRequest, vm.ID, api.PowerRequest{Action: rapid.SampledFrom([]api.PowerAction{api.PowerStart, api.PowerStop, api.PowerPause, api.PowerReboot}).Draw(t, "action")})
				case 13:
					time.Sleep(rapid.SampledFrom([]time.Duration{4 * time.Second, 6 * time.Minute}).Draw(t, "pause"))
				default:
					w.act()
				}
				seen = append(seen, w.instances()...)
				for _, vm := range vms {
					w.wantKept(vm, disks[vm.ID])
				}
			}
			for _, node := range threeNodes {
				w.connect(node)
			}
			w.resumeAll()
			w.carry()
			w.store.Read(func(v *store.View) {
				for _, key := range state.OperationsRunning.Values(v) {
					t.Fatalf("an operation does not end: %+v", state.OperationsRunning.Find(v, key)[0])
				}
			})
			w.succeeds(w.applyLab(anyRequest, db("count: 3")))
			w.succeeds(w.applyLab(anyRequest, "services: {db: {<<: *vm, count: 3}, rest: {<<: *p, count: 9}}")) // no room has leaked
		})
	})
}

func TestADrainWaitsForTheWordOfTheNewNode(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		drain := w.settled(w.Drain(context.Background(), anyRequest, "n1"))
		w.verdict("n2", w.vm("db-0"), "")
		w.expect(drain, api.OperationRunning, "")
		w.settle()
		w.expect(drain, api.OperationSucceeded, "")
	})
}
