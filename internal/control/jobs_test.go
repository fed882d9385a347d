package control

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// proposal reads a blueprint in flow style, whose workloads may merge *p, a process with one core.
func (w *world) proposal(tenant, name, text string) Proposal {
	w.t.Helper()
	spec, err := blueprint.Read(strings.NewReader(fmt.Sprintf("{x-p: &p {kind: process, command: [run], cpu: 1}, tenant: %s, name: %s, %s}", tenant, name, text)), name, ".")
	w.must(err)
	return Proposal{Spec: spec}
}

// submit applies a proposal, and lets the nodes act on it.
func (w *world) submit(tenant, name, text string) api.Operation {
	w.t.Helper()
	operation, err := w.Apply(context.Background(), anyRequest, w.proposal(tenant, name, text))
	w.must(err)
	w.settle()
	return operation
}

// at returns those that run now, of the instances whose names start with a prefix.
func (w *world) at(prefix string) (running []*state.Instance) {
	for _, instance := range w.instances() {
		if strings.HasPrefix(instance.Name(), prefix) && instance.HoldsRoom() && !instance.Stop {
			running = append(running, instance)
		}
	}
	return running
}

// exit ends instances with a code.
func (w *world) exit(code int, instances ...*state.Instance) {
	for _, instance := range instances {
		exit := api.Exit{Code: code, Time: time.Now()}
		status := link.Status{Generation: instance.Generation, State: api.StateSucceeded, LastExit: &exit, Reason: exit.String()}
		if code != 0 {
			status.State, status.Failing = api.StateFailed, true
		}
		w.must(w.NodeReported(context.Background(), instance.Node, link.Report{Instances: map[string]link.Status{instance.ID: status}}))
	}
	w.settle()
}

func (w *world) job(key string) (status api.JobStatus) {
	synctest.Wait()
	w.store.Read(func(v *store.View) { status = JobStatus(v, state.Services.Get(v, key)) })
	return status
}

func TestAJobGoesThroughItsIndexes(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		const text = "jobs: {load: {<<: *p, count: 5, parallelism: 2, retries: 1}}, services: {web: {<<: *p, after: load}}"
		operation := w.submit("default", "shop", text)
		w.want("running", len(w.at("shop/")), 2)
		w.exit(0, w.at("shop/load-0")...)
		w.exit(3, w.at("shop/load-1")...)
		w.want("running while a retry waits", len(w.at("shop/")), 1)
		w.elect()
		w.pass(time.Second)
		w.want("the try", w.at("shop/load-1")[0].Try, 1)
		w.expect(operation, api.OperationRunning, "")
		w.exit(7, w.at("shop/load-1")...)
		w.expect(operation, api.OperationFailed, "shop/load-1 failed: exited with code 7, on the last of 2 tries")
		w.exit(0, w.at("shop/load")...)
		w.exit(0, w.at("shop/load")...)
		if job := w.job("default:shop/load"); job.State != api.StateFailed || job.Succeeded != 4 || job.Failures[0].Code != 7 || len(w.at("shop/")) > 0 {
			t.Fatalf("the job is %+v", job)
		}

		operation = w.submit("default", "shop", text)
		w.want("what runs again", len(w.at("shop/")), 1)
		w.exit(0, w.at("shop/load-1")...)
		w.expect(operation, api.OperationSucceeded, "")
		w.pass(25 * time.Hour)
		w.submit("default", "shop", text)
		restart, _ := w.Restart(context.Background(), anyRequest, "shop")
		w.settle()
		w.expect(restart, api.OperationSucceeded, "")
		w.want("instances once the job's have been pruned", len(w.instances()), 1)

		_, err := w.Restart(context.Background(), anyRequest, "shop/load")
		w.must(err)
		w.want("running after the job's restart", len(w.at("shop/load")), 2)
	})
}

func TestALargeJobKeepsFewRecords(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.submit("default", "big", "jobs: {j: {<<: *p, count: 100000, keep: 3}}")
		w.exit(1, w.at("big/j-0")...)
		for range 3 {
			w.exit(0, w.at("big/")...)
		}
		w.want("instances", len(w.instances()), maxQueued+nodeCores+3+1)
		if job := w.job("default:big/j"); job.Succeeded != 12 || job.Failed != 1 || job.Running != 4 || job.Pending != 99983 {
			t.Fatalf("the job is %+v", job)
		}
	})
}

func TestAGangStartsAndFailsTogether(t *testing.T) {
	simulate(t, threeNodes, func(w *world) {
		w.submit("default", "first", "jobs: {j: {<<: *p}}")
		operation := w.submit("default", "mpi", "jobs: {j: {<<: *p, cpu: 0.1, count: 120, gang: true, retries: 1}}")
		w.want("running without room for all", len(w.at("mpi/")), 0)
		w.exit(0, w.at("first/")...)
		w.want("running", len(w.at("mpi/")), 120)

		w.exit(0, w.at("mpi/j-0")...)
		w.disconnect("n2")
		w.pass(time.Minute)
		w.want("running with a node lost", len(w.at("mpi/"))-w.count(func(i *state.Instance) bool { return i.Lost && !i.Stop }), 0)
		w.connect("n2")
		w.settle()
		w.want("running with the node back", len(w.at("mpi/")), 120)

		w.exit(1, w.at("mpi/j-7")[0])
		w.pass(time.Second)
		w.want("the try of another member", w.at("mpi/j-0")[0].Try, 1)
		w.exit(2, w.at("mpi/j-9")[0])
		w.expect(operation, api.OperationFailed, "mpi/j-9 failed: exited with code 2")
		w.want("running after the last try", len(w.at("mpi/")), 0)
	})
}

func TestADrainWaitsOnlyForJobsThatAreNotPreemptible(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.submit("default", "b", "jobs: {loose: {<<: *p}, firm: {<<: *p, preemptible: false}}, services: {each: {<<: *p, count: per-node}}")
		w.connect("n2")
		drain, _ := w.Drain(context.Background(), anyRequest, "n1")
		w.settle()
		w.expect(drain, api.OperationRunning, "")
		if moved := w.at("b/loose")[0]; moved.Node != "n2" || moved.Try != 0 || !strings.Contains(moved.WasEvicted, "drained") {
			t.Fatalf("the preemptible one is %+v", moved)
		}
		w.exit(0, w.at("b/firm")...)
		w.expect(drain, api.OperationSucceeded, "")
		w.want("instances of the per-node service", len(w.at("b/each")), 2)
	})
}

// Whatever happens to the leader, the nodes and the other tenants, each index of each job succeeds, and nothing is left.
func TestJobsConverge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld(t, threeNodes...)
			defer func() { w.depose() }()
			w.share("tenants: {a: {reserve: {cpu: 4}}, b: {weight: 2, limit: {cpu: 10}}}")
			ctx, tenant, node := context.Background(), rapid.SampledFrom([]string{"a", "b"}), rapid.SampledFrom(threeNodes)
			applied := map[string]bool{}
			for range rapid.IntRange(1, 40).Draw(t, "steps") {
				switch rapid.IntRange(0, 11).Draw(t, "step") {
				case 0, 1:
					owner, name := tenant.Draw(t, "tenant"), rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name")
					_, err := w.Apply(ctx, anyRequest, w.proposal(owner, name, rapid.SampledFrom([]string{
						"jobs: {j: {<<: *p, count: 14, retries: 99}}", "jobs: {j: {<<: *p, count: 5, parallelism: 2, cpu: 3, priority: 5, retries: 99}}",
						"jobs: {j: {<<: *p, count: 6, gang: true, retries: 99}}", "jobs: {j: {<<: *p, count: 3, gang: true, retries: 99, keep: 0}}",
						"services: {j: {<<: *p, cpu: 0.1, count: per-node}}", "services: {j: {<<: *p, cpu: 0.1, count: 2}}",
					}).Draw(t, "text")))
					w.must(err)
					applied[owner+":"+name] = true
				case 2, 3, 4:
					w.act()
					if running := w.at(""); len(running) > 0 {
						if instance := rapid.SampledFrom(running).Draw(t, "instance"); instance.Job {
							w.exit(rapid.IntRange(0, 1).Draw(t, "code"), instance)
						}
					}
				case 5:
					w.elect()
				case 6:
					w.disconnect(node.Draw(t, "node"))
				case 7:
					w.connect(node.Draw(t, "node"))
				case 8:
					_, _ = w.Drain(ctx, anyRequest, node.Draw(t, "node"))
				case 9:
					time.Sleep(time.Minute)
				default:
					w.act()
				}
			}
			for _, node := range threeNodes {
				w.connect(node)
			}
			w.resumeAll()
			for range 40 {
				time.Sleep(longestRetry)
				w.settle()
				w.exit(0, slices.DeleteFunc(w.at(""), func(i *state.Instance) bool { return !i.Job })...)
			}
			w.store.Read(func(v *store.View) {
				for _, service := range state.Services.All(v) {
					if service.Batch != nil && JobStatus(v, service).State != api.StateSucceeded || service.Batch == nil && countSettled(v, service) != service.Count {
						t.Fatalf("%+v has not come to its end", service)
					}
				}
			})
			for ref := range applied {
				_, err := w.Destroy(ctx, anyRequest, ref)
				w.must(err)
			}
			w.settle()
			w.store.Read(func(v *store.View) {
				w.want("rows", state.Services.Len(v)+state.Templates.Len(v)+state.Instances.Len(v), 0)
			})
			w.want("requests that the mirror keeps", len(w.mirror.requests), 0)
		})
	})
}
