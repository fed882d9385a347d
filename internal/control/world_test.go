package control

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/invariant"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A world is a leader and simulated nodes, in a synctest bubble. Nodes act only when told to.
type world struct {
	t       tester
	backend store.Memory
	// nodes holds those that are connected.
	nodes []string
	// applied holds the generation of each node's network.
	applied map[string]int64
	*Controller
	term   context.Context
	depose func()
	// broken is a node on which every instance fails.
	broken string
	// describe, if it is set, adds to what a node says of itself.
	describe func(node string, machine *link.Machine)

	mu     sync.Mutex
	faults []string
}

const nodeCores = 4

func newWorld(t tester, nodes ...string) *world {
	w := &world{t: t, nodes: slices.Clone(nodes), depose: func() {}}
	w.elect()
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

// Write takes the controller's log, in which every line is a fault.
func (w *world) Write(line []byte) (int, error) {
	w.fault("%s", line)
	return len(line), nil
}

func (w *world) fault(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults = append(w.faults, fmt.Sprintf(format, args...))
}

// elect replaces the leader at whatever point it has reached.
func (w *world) elect() {
	if w.depose(); w.applied == nil {
		w.applied = map[string]int64{}
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	var running sync.WaitGroup
	w.term, w.depose = ctx, func() { cancel(store.ErrStopped); running.Wait() }
	tables, err := store.Open(ctx, state.Schema, &w.backend)
	w.must(err)
	tables.Watch(w.audit)
	running.Go(func() { _ = tables.Run(ctx) })
	w.Controller, err = New(ctx, tables, Config{Log: slog.New(slog.NewTextHandler(w, nil))})
	w.must(err)
	controller := w.Controller
	running.Go(func() { _ = controller.Run(ctx) })
	for _, node := range w.nodes {
		w.connect(node)
	}
}

func (w *world) connect(node string) {
	machine := link.Machine{MilliCPU: nodeCores * 1000, Memory: 1 << 40}
	if w.describe != nil {
		w.describe(node, &machine)
	}
	w.must(w.NodeConnected(context.Background(), Credential{Name: node, Key: node, Server: true}, machine))
	w.must(w.NodeReported(context.Background(), node, link.Report{Complete: true, Network: &link.NetworkStatus{Generation: w.applied[node]}}))
	if !slices.Contains(w.nodes, node) {
		w.nodes = append(w.nodes, node)
	}
}

func (w *world) disconnect(node string) {
	if at := slices.Index(w.nodes, node); at >= 0 {
		w.nodes = slices.Delete(slices.Clone(w.nodes), at, at+1)
		w.must(w.NodeDisconnected(context.Background(), node, time.Now()))
	}
}

// pass lets time go by, with the nodes acting every second.
func (w *world) pass(d time.Duration) {
	w.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); w.settle() {
		time.Sleep(min(time.Second, time.Until(end)))
	}
}

// audit checks what must hold after every commit.
func (w *world) audit(v *store.View, changes store.Changes) {
	for _, breach := range append(invariant.Check(invariant.Cluster{View: v}), invariant.CheckChange(changes)...) {
		w.fault("%s", breach)
	}
}

// act lets each node carry out what it has been told. The command "false" and the digest "bad" fail. It reports whether there was anything to do.
func (w *world) act() (acted bool) {
	synctest.Wait()
	for _, node := range w.nodes {
		report := link.Report{Instances: map[string]link.Status{}}
		w.store.Read(func(v *store.View) {
			for _, instance := range state.InstancesByNode.Find(v, node) {
				template := state.Templates.Get(v, instance.Template)
				fails := slices.Contains(template.Spec.Command, "false") || node == w.broken || template.Image.Digest == "bad"
				if template.Spec.Kind == api.KindVM {
					if status, changed := statusOfVM(instance, fails); changed {
						report.Instances[instance.ID] = status
					}
				} else if (instance.Stop || !instance.Heard()) && !instance.Withdrawing {
					report.Instances[instance.ID] = link.Status{Generation: instance.Generation, State: api.StateRunning, Ready: !fails, Failing: fails, Reason: map[bool]string{true: "it fails"}[fails], Gone: instance.Stop}
				}
			}
			if generation := state.ClusterOf(v).Generation; w.applied[node] != generation {
				w.applied[node] = generation
				report.Network = &link.NetworkStatus{Generation: generation}
			}
		})
		acted = acted || len(report.Instances) > 0 || report.Network != nil
		w.must(w.NodeReported(context.Background(), node, report))
	}
	return acted
}

// settle lets the nodes act until nothing is left to do.
func (w *world) settle() {
	w.t.Helper()
	for rounds := 0; w.act(); rounds++ {
		if rounds > 1000 {
			w.t.Fatalf("the cluster does not settle")
		}
	}
	if len(w.faults) > 0 {
		w.t.Fatalf("%s", strings.Join(w.faults, "\n"))
	}
}

var anyRequest = Request{Tenant: api.DefaultTenant}

// apply applies a blueprint of processes, whose services are given as the inside of YAML mappings, by name.
func (w *world) apply(name string, services map[string]string) api.Operation {
	w.t.Helper()
	text := "tenant: default\nx-base: &base {kind: process, command: [run], cpu: 0.001}\nname: " + name + "\nservices:\n"
	for service, keys := range services {
		text += fmt.Sprintf("  %s: {<<: *base, %s}\n", service, keys)
	}
	spec, err := blueprint.Read(strings.NewReader(text), name, ".")
	w.must(err)
	operation, err := w.Apply(context.Background(), anyRequest, Proposal{Spec: spec})
	w.must(err)
	return operation
}

// expect checks how an operation stands, and that its error contains a text.
func (w *world) expect(operation api.Operation, want api.OperationState, cause string) {
	w.t.Helper()
	synctest.Wait()
	w.store.Read(func(v *store.View) { operation = state.Operations.Get(v, operation.ID).Operation })
	if operation.State != want || !strings.Contains(operation.Error, cause) {
		w.t.Fatalf("the operation is %+v; want %s with %q", operation, want, cause)
	}
}

// storedIn returns a table's rows once the loops have come to rest.
func storedIn[T store.Row](w *world, table store.Table[T]) (all []*T) {
	synctest.Wait()
	w.store.Read(func(v *store.View) { all = table.All(v) })
	return all
}

func (w *world) instances() []*state.Instance { return state.ByName(storedIn(w, state.Instances)) }

// on returns how many of the instances that hold an index are on a node.
func (w *world) on(node string) int {
	return w.count(func(i *state.Instance) bool { return i.Node == node && !i.Leaving })
}

func (w *world) want(what string, got, want int) {
	w.t.Helper()
	if got != want {
		w.t.Fatalf("%s: got %d, want %d", what, got, want)
	}
}

func (w *world) count(condition func(*state.Instance) bool) (count int) {
	for _, instance := range w.instances() {
		if condition(instance) {
			count++
		}
	}
	return count
}

// simulate runs a test in a world of its own.
func simulate(t *testing.T, nodes []string, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, nodes...)
		defer func() { w.depose() }()
		test(w)
	})
}
