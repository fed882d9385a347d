package control

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// statusOfVM returns what a node would say of a VM, and whether that is news. It plays no part in a migration.
func statusOfVM(vm *state.Instance, fails bool) (link.Status, bool) {
	status := link.Status{Generation: vm.Generation, State: cmp.Or(api.State(vm.Power), api.StateRunning), Gone: vm.Stop, Next: link.Prefetched{Prefetch: vm.Next}}
	if vm.Power != link.PowerStopped {
		status.PID, status.Ready, status.Failing, status.Reason = 1, !fails && vm.Power == "", fails, "it fails"
	}
	if vm.Heard() && vm.Status.State.Finished() {
		status = vm.Status
		status.Next.Prefetch = vm.Next
	}
	return status, !vm.Withdrawing && vm.Migration.ID == "" && (!vm.Heard() || vm.Moved.Landing || vm.Status.State != status.State || vm.Status.Next != status.Next)
}

func runsVMs(node string, machine *link.Machine) {
	machine.Boot, machine.Disk, machine.Traits = "boot", 1<<40, map[string]string{api.TraitVM: "true", api.TraitKVM: fmt.Sprint(strings.HasPrefix(node, "kvm"))}
}

// withVMs runs a test in which the blueprint lab has been applied to the first node, and the others have joined since.
func withVMs(t *testing.T, nodes, text string, test func(*world)) {
	simulate(t, nil, func(w *world) {
		w.describe = runsVMs
		for i, node := range strings.Fields(nodes) {
			if w.connect(node); i == 0 {
				w.lab(text)
			}
		}
		w.settle()
		test(w)
	})
}

// db returns a blueprint's text, with one service of VMs.
func db(keys string) string { return "services: {db: {<<: *vm, " + keys + "}}" }

// labProposal reads workloads that may merge *vm, a VM with one core.
func (w *world) labProposal(text string) Proposal {
	w.t.Helper()
	proposal := w.proposal("default", "lab", "x-vm: &vm {kind: vm, image: debian, cpu: 1}, "+text)
	proposal.Images = map[string]link.Image{"debian": {Digest: "12", Form: link.FormDisk}, "newer": {Digest: "13", Form: link.FormDisk}, "nginx": {Digest: "1"}}
	return proposal
}

func (w *world) applyLab(request Request, text string) (api.Operation, error) {
	w.t.Helper()
	return w.Apply(context.Background(), request, w.labProposal(text))
}

func (w *world) lab(text string) api.Operation {
	w.t.Helper()
	return w.settled(w.applyLab(anyRequest, text))
}

// settled takes the result of a request, and lets the nodes act on it.
func (w *world) settled(operation api.Operation, err error) api.Operation {
	w.t.Helper()
	w.must(err)
	w.settle()
	return operation
}

func (w *world) succeeds(operation api.Operation, err error) {
	w.t.Helper()
	w.expect(w.settled(operation, err), api.OperationSucceeded, "")
}

// vm returns the first instance whose name in lab starts with a prefix.
func (w *world) vm(prefix string) *state.Instance {
	w.t.Helper()
	found := w.at("lab/" + prefix)
	if len(found) == 0 {
		w.t.Fatalf("no %s runs", prefix)
	}
	return found[0]
}

// wantKept checks that a VM still has its index and its address, and is on a node.
func (w *world) wantKept(was *state.Instance, node string) {
	w.t.Helper()
	if is := w.at(was.Name()); len(is) != 1 || is[0].ID != was.ID || is[0].Node != node || is[0].Leaving || is[0].Interfaces[0] != was.Interfaces[0] {
		w.t.Fatalf("%s was %s, and is to be on %s; the instances are %s", was.Name(), was.ID, node, w.ids())
	}
}

func (w *world) power(action api.PowerAction) (api.Operation, error) {
	return w.Power(context.Background(), anyRequest, w.vm("db-0").ID, api.PowerRequest{Action: action})
}

func (w *world) tell(node string, vm *state.Instance, status link.Status) {
	w.must(w.NodeReported(context.Background(), node, link.Report{Instances: map[string]link.Status{vm.ID: status}}))
}

func (w *world) events(code string) (count int) {
	synctest.Wait()
	w.store.Read(func(v *store.View) {
		for _, event := range state.Events.All(v) {
			if event.Code == code {
				count++
			}
		}
	})
	return count
}

func TestPowerActions(t *testing.T) {
	withVMs(t, "n1 n2", db(""), func(w *world) {
		first := w.vm("db-0")
		for i, step := range []struct {
			action     api.PowerAction
			state      api.State
			generation int64
		}{
			{api.PowerStart, api.StateRunning, 1}, {api.PowerPause, api.StatePaused, 1}, {api.PowerResume, api.StateRunning, 1},
			{api.PowerPause, api.StatePaused, 1}, {api.PowerReboot, api.StateRunning, 2}, {api.PowerStop, api.StateStopped, 3},
			{api.PowerStop, api.StateStopped, 3}, {api.PowerStart, api.StateRunning, 4}, {api.PowerStop, api.StateStopped, 5},
		} {
			w.succeeds(w.power(step.action))
			if status := w.vm("db-0").Status; status.State != step.state || status.Generation != step.generation {
				w.t.Fatalf("after step %d, a %s, it is %+v", i, step.action, status)
			}
		}
		_, err := w.power(api.PowerPause)
		w.wantError(err, "is not running")

		w.succeeds(w.Restart(context.Background(), anyRequest, "lab"))
		w.succeeds(w.applyLab(anyRequest, db("cpu: 2")))
		if got := w.vm("db-0").Status.State; got != api.StateStopped {
			w.t.Fatalf("a restart and an apply have left it %s", got)
		}

		start, _ := w.power(api.PowerStart)
		w.succeeds(w.power(api.PowerStop))
		w.expect(start, api.OperationFailed, "overruled")
		w.broken = "n1"
		w.expect(w.settled(w.power(api.PowerStart)), api.OperationFailed, "db-0 failed: it fails")
		w.disconnect("n1")
		stop := w.settled(w.power(api.PowerStop))
		w.pass(downAfter)
		w.expect(stop, api.OperationFailed, "has gone silent")
		w.wantKept(first, "n1")
	})
}

func TestPowerIsOnlyForTheVMsOfServices(t *testing.T) {
	withVMs(t, "n1", "services: {web: *p}, jobs: {db: *vm}", func(w *world) {
		_, err := w.power(api.PowerStop)
		w.wantError(err, "belongs to a job")
		w.succeeds(w.power(api.PowerPause))
		_, err = w.RemoveVM(context.Background(), anyRequest, w.vm("web").ID)
		w.wantError(err, "is not a VM")
	})
}

func TestEachSignOfTheConsoleIsOneEvent(t *testing.T) {
	withVMs(t, "n1", db(""), func(w *world) {
		vm := w.vm("db-0")
		status := vm.Status
		for _, name := range []string{api.SignLogin, api.SignKernelPanic} {
			status.Console = append(status.Console, api.Sign{Name: name})
			w.tell("n1", vm, status)
		}
		w.want("logins", w.events("console.login"), 1)
		w.want("panics", w.events("console.kernel-panic"), 1)
	})
}

func TestAVMSaysWhatItsNodeLacks(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.expect(w.lab(db("")), api.OperationFailed, "1 cannot run VMs")
		w.describe = runsVMs
		w.connect("n1")
		w.expect(w.lab(db("accelerated: true, disposable: true")), api.OperationFailed, "1 has no working KVM")
		w.connect("kvm1")
		w.succeeds(w.applyLab(anyRequest, db("accelerated: true, disposable: true")))
		w.want("on kvm1", w.on("kvm1"), 1)
	})
}
