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
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const broken = "command: ['false'], "

func (w *world) web(keys string) api.Operation {
	return w.apply("shop", map[string]string{"web": keys})
}

// versions returns the variable V of each instance that is ready, in the order of their names.
func (w *world) versions() (all string) {
	instances := w.instances()
	w.store.Read(func(v *store.View) {
		for _, instance := range instances {
			if instance.Ready() {
				all += state.Templates.Get(v, instance.Template).Spec.Env["V"]
			}
		}
	})
	return all
}

func (w *world) wantVersions(want string) {
	w.t.Helper()
	if got := w.versions(); got != want {
		w.t.Fatalf("the versions %q are ready, want %q", got, want)
	}
}

func (w *world) wantHistory(want string) {
	w.t.Helper()
	var got []string
	versions, err := w.History(context.Background(), "default", "shop")
	w.must(err)
	for _, r := range slices.Backward(versions) {
		got = append(got, strings.TrimSuffix(fmt.Sprintf("%d %s %d", r.Version, r.Outcome, r.Restores), " 0"))
	}
	if strings.Join(got, ", ") != want {
		w.t.Fatalf("the history is %q, want %q", got, want)
	}
}

func TestARolloutKeepsItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld(t, threeNodes...)
			defer func() { w.depose() }()
			count, surge := rapid.IntRange(1, 5).Draw(t, "count"), rapid.IntRange(0, 3).Draw(t, "surge")
			unavailable := rapid.IntRange(max(0, 1-surge), 2).Draw(t, "unavailable")
			version := func(n int, keys string) api.Operation {
				return w.web(fmt.Sprintf("%scount: %d, env: {V: %d}, rollout: {surge: %d, unavailable: %d}", keys, count, n, surge, unavailable))
			}
			step := func() bool {
				acted := w.act()
				if all, ready := len(w.instances()), w.count((*state.Instance).Ready); ready < count-unavailable || all > count+2*surge {
					t.Fatalf("%d of %d instances are ready", ready, all)
				}
				return acted
			}
			version(1, "")
			w.settle()
			for range rapid.IntRange(0, 4).Draw(t, "changes") {
				version(rapid.IntRange(1, 3).Draw(t, "version"), rapid.SampledFrom([]string{"", "", broken}).Draw(t, "keys"))
				for range rapid.IntRange(0, 8).Draw(t, "steps") {
					step()
				}
				if rapid.Bool().Draw(t, "elect") {
					w.elect()
				}
			}
			last := version(rapid.IntRange(1, 2).Draw(t, "last"), "")
			for step() {
				continue
			}
			w.expect(last, api.OperationSucceeded, "")
			w.want("instances", len(w.instances()), count)
			w.want("versions", len(strings.Trim(w.versions(), w.versions()[:1])), 0)
		})
	})
}

func TestASurgeNeedsRoom(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.settled(w.web("cpu: 3, env: {V: 1}"), nil)
		w.expect(w.settled(w.web("cpu: 3, env: {V: 2}, rollout: {unavailable: 0}"), nil), api.OperationFailed, "no room beside it")
		w.wantVersions("1")
		w.succeeds(w.web("cpu: 3, env: {V: 2}"), nil)
		w.wantVersions("2")
	})
}

func TestABadVersionIsRolledBack(t *testing.T) {
	for keys, kept := range map[string]bool{"exclusive: false,": true, "exclusive: true,": false} {
		simulate(t, oneNode, func(w *world) {
			w.succeeds(w.web(keys+" count: 2, env: {V: 1}"), nil)
			before := w.instances()
			w.expect(w.settled(w.web(keys+" "+broken+"count: 2, env: {V: 2}"), nil), api.OperationFailed, "it fails")
			w.wantVersions("11")
			w.wantHistory("3 good 1, 2 failed, 1 good")
			if after := w.instances(); len(after) != 2 || (after[0].ID == before[0].ID) != kept || after[1].ID != before[1].ID {
				w.t.Fatalf("with %q the instances are %+v", keys, after)
			}
		})
	}
}

func TestAVersionThatRecoversIsGood(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.broken = w.nodes[0]
		w.expect(w.settled(w.web("env: {V: 1}"), nil), api.OperationFailed, "it fails")
		w.wantHistory("1 failed")
		instance := w.instances()[0]
		w.broken = ""
		w.must(w.NodeReported(context.Background(), instance.Node, link.Report{Instances: map[string]link.Status{instance.ID: {Generation: instance.Generation, State: api.StateRunning, Ready: true}}}))
		w.pass(time.Minute)
		w.wantHistory("1 good")
		w.settled(w.web(broken), nil)
		w.wantHistory("3 good 1, 2 failed, 1 good")
	})
}

func TestRollbacksGoFurtherBack(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		back := func(to int) (api.Operation, error) { return w.Rollback(context.Background(), anyRequest, "shop", to) }
		for n := range 3 {
			w.succeeds(w.web(fmt.Sprintf("env: {V: %d}", n+1)), nil)
		}
		w.settled(w.web(broken+"rollout: {rollback: false}"), nil)
		w.wantHistory("4 failed, 3 good, 2 good, 1 good")
		for _, want := range []string{"3", "2", "1"} {
			w.succeeds(back(0))
			w.wantVersions(want)
		}
		_, err := back(0)
		w.wantError(err, "no earlier version that was good")
		_, err = back(99)
		w.wantError(err, "has no version 99")
		w.succeeds(back(3))
		w.wantVersions("3")
		for range 2 * keptRevisions {
			w.settled(w.web(broken+"rollout: {rollback: false}, env: {V: "+randomHex(4)+"}"), nil)
		}
		w.succeeds(back(0))
		w.wantVersions("3")
		w.store.Read(func(v *store.View) {
			w.want("revisions", min(state.Revisions.Len(v), keptRevisions+2), keptRevisions+1)
		})
		w.succeeds(w.Destroy(context.Background(), anyRequest, "shop"))
		w.want("revisions after a destroy", len(storedIn(w, state.Revisions)), 0)
	})
}

func TestARollbackRunsNoOldJob(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		version := func(n int, keys string) api.Operation {
			return w.submit("default", "shop", fmt.Sprintf("jobs: {migrate: {<<: *p, env: {V: %d}}}, services: {web: {<<: *p, %senv: {V: %[1]d}, after: migrate}}", n, keys))
		}
		migration := func() *state.Instance { return w.instances()[0] }
		version(1, "")
		w.exit(0, migration())
		failed := version(2, broken)
		for _, instance := range w.instances() {
			if instance.Job && instance.Ended.IsZero() {
				w.exit(0, instance)
			}
		}
		w.settle()
		w.expect(failed, api.OperationFailed, "it fails")
		w.wantVersions("1")
		w.wantHistory("3 good 1, 2 failed, 1 good")
	})
}

func TestASuccessorThatJustEndsHasFailed(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.succeeds(w.web("restart: never, env: {V: 1}"), nil)
		operation := w.web("restart: never, env: {V: 2}")
		synctest.Wait()
		w.exit(0, w.instances()[0])
		w.expect(operation, api.OperationFailed, "exited with code 0, when it was to serve")
		w.wantVersions("1")
	})
}

func TestARollbackKeepsAScaleAndUndoesARename(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.succeeds(w.web("env: {V: 1}"), nil)
		w.succeeds(w.Scale(context.Background(), anyRequest, api.ScaleRequest{Ref: "shop/web", Count: 3}))
		w.expect(w.settled(w.apply("shop", map[string]string{"www": broken + "count: 3"}), nil), api.OperationFailed, "it fails")
		w.wantVersions("111")
	})
}

func TestARollbackBringsBackAnOwnSecret(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		version := func(value string) (api.Operation, error) {
			proposal := w.proposal("default", "shop", "secrets: {pw: {env: PW}}, services: {web: {<<: *p, env: {PW: {secret: pw}}}}")
			proposal.Secrets = map[string]state.Secret{"pw": {Tenant: "default", Blueprint: "shop", Name: "pw", Sealed: []byte(value), Version: value}}
			return w.Apply(context.Background(), anyRequest, proposal)
		}
		w.succeeds(version("good"))
		before := w.instances()[0].ID
		w.broken = "n1"
		w.expect(w.settled(version("bad")), api.OperationFailed, "it fails")
		w.wantHistory("3 good 1, 2 failed, 1 good")
		if after := w.instances(); len(after) != 1 || after[0].ID != before {
			w.t.Fatalf("the instances are %+v", after)
		}
	})
}

func TestACanaryWaitsForItsPromotion(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		version := func(n int) api.Operation {
			return w.apply("shop", map[string]string{"web": fmt.Sprintf("count: 3, env: {V: %d}, rollout: {canary: 1}", n), "worker": fmt.Sprintf("env: {V: %d}, after: web", n)})
		}
		promote := func() (api.Operation, error) { return w.Promote(context.Background(), anyRequest, "shop/web") }
		w.succeeds(version(1), nil)
		_, err := promote()
		w.wantError(err, "no rollout of shop/web is waiting")
		for range 2 {
			w.succeeds(version(2), nil)
			w.wantVersions("2111")
			w.wantHistory("2 canary, 1 good")
			w.elect()
		}
		w.succeeds(promote())
		w.wantVersions("2222")
		w.succeeds(version(3), nil)
		w.wantVersions("3222")
		w.succeeds(w.Rollback(context.Background(), anyRequest, "shop", 1))
		w.wantVersions("1111")
		w.wantHistory("4 good 1, 3 superseded, 2 good, 1 good")
	})
}

func TestANewInstanceMustStayHealthy(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		version := func(n int) api.Operation {
			return w.settled(w.web(fmt.Sprintf("count: 2, env: {V: %d}, rollout: {min_healthy: 30s}", n)), nil)
		}
		wait := func(d time.Duration) { time.Sleep(d); w.settle() }
		version(1)
		wait(31 * time.Second)
		operation := version(2)
		wait(29 * time.Second)
		w.wantVersions("211")
		wait(2 * time.Second)
		w.wantVersions("221")
		w.tell("n1", w.instances()[1], link.Status{Generation: 1, State: api.StateStarting, Reason: "exited with code 1"})
		w.expect(operation, api.OperationFailed, "was not ready for as long as 30s: exited with code 1")
		wait(0)
		wait(31 * time.Second)
		w.wantVersions("11")
	})
}

func TestAServiceScalesWithItsUse(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		const keys = "cpu: 0.1, autoscale: {min: 2, max: 6, cpu: 0.5, down_after: 1m}"
		load := func(milliCPU int64, d time.Duration, want int) {
			w.t.Helper()
			for range d / link.MeasureEvery {
				before, after, instances := map[string]link.Counters{}, map[string]link.Counters{}, w.instances()
				for _, instance := range instances {
					before[instance.ID], after[instance.ID] = link.Counters{}, link.Counters{CPU: link.MeasureEvery * time.Duration(milliCPU) / time.Duration(1000*len(instances))}
				}
				w.NodeMeasured("n1", &link.Usage{Instances: before})
				w.NodeMeasured("n1", &link.Usage{Instances: after, Elapsed: link.MeasureEvery})
				time.Sleep(link.MeasureEvery)
				synctest.Wait()
				w.settle()
			}
			w.want(fmt.Sprint("instances at ", milliCPU), len(w.instances()), want)
		}
		w.succeeds(w.web(keys), nil)
		load(105, time.Minute, 2)
		load(900, 5*time.Second, 2)
		load(105, 20*time.Second, 2)
		load(900, 20*time.Second, 4)
		load(900, time.Minute, 6)
		w.succeeds(w.web(keys+", env: {V: 2}"), nil)
		load(150, 50*time.Second, 6)
		load(150, 30*time.Second, 3)
		load(0, 2*time.Minute, 2)
		_, err := w.Scale(context.Background(), anyRequest, api.ScaleRequest{Ref: "shop/web", Count: 3})
		w.wantError(err, "scales by itself")
	})
}

func TestAfterWaitsForTheMinimumHealthyTime(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.settled(w.apply("shop", map[string]string{"db": "env: {V: 1}, rollout: {min_healthy: 30s}", "web": "env: {V: 2}, after: db"}), nil)
		w.wantVersions("1")
		time.Sleep(31 * time.Second)
		w.settle()
		w.wantVersions("12")
	})
}

func TestATenantsSecretRollsPastACanary(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		w.setSecret("one")
		w.succeeds(w.web("count: 3, env: {PW: {secret: pw}}, rollout: {canary: 1}"), nil)
		w.setSecret("two")
		w.settle()
		if given := w.given("shop/"); given != "two two two" {
			w.t.Fatalf("the instances have %q", given)
		}
	})
}

func TestAPlanSaysWhatAChangeWouldBreak(t *testing.T) {
	simulate(t, oneNode, func(w *world) {
		const before = `volumes: {bind-up: {}}, services: {web: {<<: *p, kind: container, image: app, publish: "8080:80", volumes: {/up: bind-up}}}`
		proposal := w.proposal("default", "shop", before)
		proposal.Images = map[string]link.Image{"app": {Digest: "good"}}
		w.settled(w.Apply(context.Background(), anyRequest, proposal))
		plan, err := w.Plan(w.proposal("default", "shop", strings.Replace(before, ":80", ":81", 1)))
		if !strings.Contains(fmt.Sprint(plan.Warnings), "web gets its traffic on another port at once") {
			w.t.Fatalf("the warnings are %q: %v", plan.Warnings, err)
		}
		_, err = w.Plan(w.proposal("default", "shop", strings.Replace(before, "volumes: {/up: bind-up}", "tmpfs: {/up: {}}", 1)))
		w.wantError(err, "would hide what it has written to the volume bind-up")
	})
}
