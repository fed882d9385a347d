package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A mood is how a made-up provider answers.
type mood int

const (
	works mood = iota
	declines
	hangs
	// babbles makes the machine, and prints rubbish. One that isMute makes a machine that never joins.
	babbles
	isMute
	listsNothing
	cannotDelete
)

// A cloud is a world with one node, whose machines come from made-up providers.
type cloud struct {
	*world
	mu    sync.Mutex
	moods map[string]mood
	// existing is by name, and booting holds those of them that are about to join.
	existing         map[string]Launch
	booting          []Launch
	created, deleted []string
	// cores, if it is set, is what every machine really has.
	cores int64
}

func inCloud(t *testing.T, test func(*cloud)) {
	simulate(t, []string{"n1"}, func(w *world) {
		c := &cloud{world: w, moods: map[string]mood{}, existing: map[string]Launch{}}
		c.keep()
		test(c)
	})
}

func (c *cloud) keep() { go c.KeepMachines(c.term, c) }

func (c *cloud) locking(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *cloud) set(provider string, m mood) { c.locking(func() { c.moods[provider] = m }) }

func (c *cloud) moodOf(ctx context.Context, p *state.Provider) (m mood, err error) {
	if c.locking(func() { m = c.moods[p.Key()] }); m == hangs {
		<-ctx.Done()
	}
	return m, context.Cause(ctx)
}

func (c *cloud) Create(ctx context.Context, launch Launch) error {
	c.locking(func() { c.created = append(c.created, launch.Provider.Key()+"/"+launch.Machine.Size) })
	m, err := c.moodOf(ctx, launch.Provider)
	if err != nil {
		return LaunchError{Cause: err}
	} else if m == declines {
		return errors.New("out of capacity")
	}
	c.locking(func() {
		if c.existing[launch.Machine.Name] = launch; m != isMute {
			c.booting = append(c.booting, launch)
		}
	})
	if m == babbles {
		return LaunchError{Cause: errors.New("rubbish")}
	}
	return nil
}

func (c *cloud) Delete(ctx context.Context, p *state.Provider, machine *state.Machine) error {
	m, err := c.moodOf(ctx, p)
	if err != nil || m == cannotDelete {
		return errors.New("it is out of order")
	}
	c.locking(func() {
		if _, exists := c.existing[machine.Name]; exists {
			c.deleted = append(c.deleted, machine.Name)
		}
		delete(c.existing, machine.Name)
	})
	return nil
}

func (c *cloud) List(ctx context.Context, p *state.Provider) (map[string]string, error) {
	m, err := c.moodOf(ctx, p)
	if err != nil || m == babbles {
		return nil, errors.New("rubbish")
	}
	names := map[string]string{}
	c.locking(func() {
		for name := range c.existing {
			if m != listsNothing {
				names[name] = ""
			}
		}
	})
	return names, nil
}

// pass lets time go by. Machines join within a second, and those that are deleted fall silent.
func (c *cloud) pass(d time.Duration) {
	c.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); c.world.pass(time.Second) {
		var booting []Launch
		var existing map[string]Launch
		c.locking(func() { booting, c.booting, existing = c.booting, nil, maps.Clone(c.existing) })
		c.describe = func(node string, machine *link.Machine) {
			if launch, made := existing[node]; made {
				machine.Labels, machine.MilliCPU = launch.Labels, api.MilliCPU(launch.Provider.Spec.Sizes[launch.Machine.Size].CPU)-keptMilliCPU
				if machine.Traits = launch.Provider.Spec.Sizes[launch.Machine.Size].Traits; c.cores != 0 {
					machine.MilliCPU = 1000 * c.cores
				}
			}
		}
		for _, launch := range booting {
			if name := launch.Machine.Name; c.Enroll(context.Background(), launch.Secret, name, name, "") == nil {
				c.connect(name)
			}
		}
		for _, node := range c.nodes {
			if _, exists := existing[node]; !exists && node != "n1" {
				c.disconnect(node)
			}
		}
	}
}

// provide sets a provider whose sizes have 2 and 8 cores, unless the keys say otherwise.
func (c *cloud) provide(name, keys string) {
	c.t.Helper()
	c.must(c.tryProvide(name, keys))
}

func (c *cloud) tryProvide(name, keys string) error {
	c.t.Helper()
	const base = "<<: {exec: {path: /p}, launch_timeout: 1m, sizes: {small: {cpu: 2.1, memory: 8Gi, price: 1}, large: {cpu: 8.1, memory: 32Gi, price: 3}}}"
	spec, err := blueprint.ReadProvider(strings.NewReader(fmt.Sprintf("{%s, name: %s, %s}", base, name, keys)), name, ".")
	c.must(err)
	return c.SetProvider(context.Background(), state.Provider{Spec: spec})
}

func (c *cloud) proposal(text string) Proposal {
	c.t.Helper()
	spec, err := blueprint.Read(strings.NewReader("x-base: &base {kind: process, command: [run], cpu: 2}\ntenant: default\n"+text), "test", ".")
	c.must(err)
	return Proposal{Spec: spec, Images: map[string]link.Image{"disk": {Digest: "d"}}}
}

func (c *cloud) declare(text string) api.Operation {
	c.t.Helper()
	operation, err := c.Apply(context.Background(), anyRequest, c.proposal(text))
	c.must(err)
	return operation
}

func (c *cloud) machines() []*state.Machine { return storedIn(c.world, state.Machines) }

// has checks the machines on record, each as provider/size:state, and that those which have joined exist.
func (c *cloud) has(want string) {
	c.t.Helper()
	var got []string
	for _, m := range c.machines() {
		got = append(got, fmt.Sprintf("%s/%s:%s", m.Provider, m.Size, m.State))
		if _, exists := c.existing[m.Name]; m.State == api.MachineReady && !exists {
			c.t.Fatalf("%s is ready, and does not exist", m.Name)
		}
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		c.t.Fatalf("the machines are %v; want %s", got, want)
	}
}

func (c *cloud) reasonOfPending() (text string) {
	pending := slices.DeleteFunc(c.instances(), func(i *state.Instance) bool { return i.Node != "" })
	c.locked(func(v *store.View) { text = c.reasonOf(v, pending[0]).Text })
	return text
}

func (c *cloud) contains(got, want string) {
	if c.t.Helper(); !strings.Contains(got, want) {
		c.t.Fatalf("no %q in %q", want, got)
	}
}

func TestAGroupIsMadeReplacedAndDestroyed(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "region: eu")
		applied := c.declare("name: fleet\nmachines: {g: {size: small, count: 2, dead_after: 1m}}\nservices: {web: {<<: *base, on: {region: eu}}}")
		c.expect(applied, api.OperationRunning, "")
		c.want("warnings", len(applied.Warnings), 0)
		c.pass(5 * time.Second)
		c.expect(applied, api.OperationSucceeded, "")
		c.has("a/small:ready a/small:ready")

		dying := c.instances()[0].Node
		c.disconnect(dying)
		c.pass(downAfter + 55*time.Second)
		c.want("deletions before dead_after", len(c.deleted), 0)
		c.pass(15 * time.Second)
		c.has("a/small:ready a/small:ready")
		c.contains(fmt.Sprint(c.deleted), dying)

		destroyed, err := c.Destroy(context.Background(), anyRequest, "fleet")
		c.must(err)
		c.expect(destroyed, api.OperationRunning, "")
		c.pass(5 * time.Second)
		c.expect(destroyed, api.OperationSucceeded, "")
		c.want("machines that exist", len(c.existing), 0)
		c.store.Read(func(v *store.View) {
			c.want("rows besides n1", state.Nodes.Len(v)-1+state.Machines.Len(v)+state.JoinTokens.Len(v), 0)
			// Whoever was root there may have a copy, and a restored cluster lets in a key that it does not know.
			c.want("keys that stay refused", state.RemovedKeys.Len(v), len(c.deleted))
		})
	})
}

func TestAPartitionStaysForAGroupThatHasNoMachineYet(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		_, err := c.CreatePartition(c.term, "burst")
		c.must(err)
		c.declare("name: fleet\nmachines: {g: {size: small, min: 0, max: 2, partition: burst}}")
		c.wantError(c.RemovePartition(c.term, "burst"), "is used by the machines default:fleet/g")
	})
}

func TestAMachinesTokenIsForOneUse(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.set("a", isMute)
		c.declare("name: fleet\nmachines: {g: {size: small}}")
		c.pass(2 * time.Second)
		name := c.machines()[0].Name
		enroll := func(name, key string) string {
			return fmt.Sprint(c.Enroll(context.Background(), c.existing[c.machines()[0].Name].Secret, name, key, ""))
		}
		c.contains(enroll("other", "key"), "is for one use")
		c.contains(enroll(name, name)+enroll(name, name), "<nil><nil>")
		c.contains(enroll(name, "second key"), "already in use")
		c.connect(name)
		c.pass(2 * time.Second)
		c.contains(enroll(name, name), "does not know the join token")
	})
}

func TestAChangeOfSizeReplacesMachinesBeforeItDrainsThem(t *testing.T) {
	inCloud(t, func(c *cloud) {
		const text = "name: fleet\nmachines: {g: {size: %s, count: 2, labels: {a: b}}}\nservices: {web: {<<: *base, count: 2, on: {a: b}}}"
		c.provide("a", "")
		c.declare(fmt.Sprintf(text, "small"))
		c.pass(5 * time.Second)
		changed := c.declare(fmt.Sprintf(text, "large"))
		for range 15 {
			c.pass(time.Second)
			if ready, machines := c.count((*state.Instance).Ready), len(c.machines()); ready < 2 || machines > 4 {
				t.Fatalf("%d instances are ready, on %d machines", ready, machines)
			}
		}
		c.expect(changed, api.OperationSucceeded, "")
		c.has("a/large:ready a/large:ready")
		c.want("launches", len(c.created), 4)
	})
}

const twoGroups = "name: fleet\nmachines: {s: {size: small, max: 8, idle_after: 1m}, l: {size: large, max: 2, idle_after: 1m}}\n"

func TestPendingWorkGetsTheCheapestMachinesThatHoldIt(t *testing.T) {
	// Two instances fit on n1, one on a small machine for 1, and four on a large one for 3.
	for work, want := range map[string]string{
		"count: 2":                       "",
		"count: 4":                       "a/small:ready a/small:ready",
		"count: 7":                       "a/large:ready a/small:ready",
		"count: 1, cpu: 6":               "a/large:ready",
		"count: 3, cpu: 8":               "a/large:ready a/large:ready",
		"count: 3, spread: {node: 1}":    "a/small:ready a/small:ready",
		"count: 2, cpu: 8, gang: true":   "a/large:ready a/large:ready",
		"count: 3, cpu: 8, gang: true":   "",
		"count: 1, on: {disk: platinum}": "",
	} {
		t.Run(work, func(t *testing.T) {
			inCloud(t, func(c *cloud) {
				c.provide("a", "")
				c.declare(twoGroups)
				c.declare("name: work\njobs: {j: {<<: *base, " + work + "}}")
				c.pass(20 * time.Second)
				c.has(want)
				c.want("launches", len(c.created), len(c.machines()))
			})
		})
	}
}

func TestAnApplyAndItsPlanCountOnMachines(t *testing.T) {
	inCloud(t, func(c *cloud) {
		const text = twoGroups + "services: {big: {<<: *base, cpu: 8, count: %d}}"
		c.provide("a", "")
		plan, err := c.Plan(c.proposal(fmt.Sprintf(text, 2)))
		c.must(err)
		c.contains(fmt.Sprint(plan.Fits, plan.Warnings), "true [it would wait for new machines: 2 more of fleet/l]")
		c.set("a", isMute)
		applied := c.declare(fmt.Sprintf(text, 2))
		c.pass(5 * time.Second)
		c.contains(c.reasonOfPending(), "a machine that could hold it is on its way")
		c.set("a", works)
		c.pass(80 * time.Second)
		c.expect(applied, api.OperationSucceeded, "")

		plan, err = c.Plan(c.proposal(fmt.Sprintf(text, 3)))
		c.must(err)
		c.contains(fmt.Sprint(plan.Misfits), "no room for 1 of 3")
		applied = c.declare(fmt.Sprintf(text, 3))
		c.pass(2 * time.Second)
		c.expect(applied, api.OperationFailed, "is at its max")
		_, err = c.Plan(c.proposal("name: fleet\nmachines: {g: {provider: a, size: smal}, h: {provider: b, size: small}, i: {size: small, region: mars}}"))
		for _, want := range []string{`did you mean "small"`, `there is no provider "b"`, `in "mars"`} {
			c.contains(fmt.Sprint(err), want)
		}
		c.contains(fmt.Sprint(c.tryProvide("a", "sizes: {other: {cpu: 1, memory: 1Gi}}")), "needs the provider as it is")
	})
}

func TestAReplacementThatHasNoRoomGetsAMachine(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.declare(twoGroups)
		c.declare("name: shop\nservices: {web: {<<: *base}}")
		c.pass(2 * time.Second)
		drained, err := c.Drain(context.Background(), anyRequest, "n1")
		c.must(err)
		c.pass(5 * time.Second)
		c.expect(drained, api.OperationSucceeded, "")
		c.has("a/small:ready")

		grown := c.declare("name: shop\nservices: {web: {<<: *base, cpu: 6}}")
		c.pass(70 * time.Second)
		c.expect(grown, api.OperationSucceeded, "")
		c.has("a/large:ready")

		lost := c.machines()[0].Name
		c.disconnect(lost)
		c.pass(downAfter + 5*time.Second)
		c.want("instances that are ready elsewhere", c.count(func(i *state.Instance) bool { return i.Ready() && i.Node != lost }), 1)
		c.want("launches", len(c.created), 3)
	})
}

func TestIdleMachinesGoUnlessTheyHoldSomething(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.must(c.Restrict(context.Background(), "n1", true))
		c.declare("name: fleet\nmachines: {g: {size: small, max: 8, idle_after: 1m, dead_after: 1m}}\nservices: {agent: {<<: *base, cpu: 0.001, count: per-node}}")
		c.declare("name: work\nservices: {web: {<<: *base, cpu: 1.5, count: 3}}")
		c.pass(10 * time.Second)
		all := c.machines()
		c.must(c.store.Update(context.Background(), func(tx *store.Tx) error {
			state.Volumes.Put(tx, state.Volume{Volume: link.Volume{ID: "local", Name: "old/a"}, Tenant: "default", Blueprint: "old", Node: all[0].Name})
			state.Volumes.Put(tx, state.Volume{Volume: link.Volume{ID: "ceph", Name: "old/b", Ceph: link.CephImage{FSID: "x"}}, Tenant: "default", Blueprint: "old", Node: all[1].Name})
			return nil
		}))
		c.pass(70 * time.Second)
		c.has("a/small:ready a/small:ready a/small:ready")
		c.must(c.CephClientsReported(context.Background(), all[1].Name, "ceph", link.CephClients{Released: true}))
		_, err := c.Destroy(context.Background(), anyRequest, "work")
		c.must(err)
		c.pass(55 * time.Second)
		c.want("deletions before idle_after", len(c.deleted), 0)
		c.pass(10 * time.Second)
		c.has("a/small:ready")
		c.contains(c.machines()[0].Name, all[0].Name)

		c.disconnect(all[0].Name)
		c.pass(2 * time.Minute)
		destroyed, err := c.Destroy(context.Background(), anyRequest, "fleet")
		c.must(err)
		c.pass(time.Minute)
		c.expect(destroyed, api.OperationFailed, "it has a local volume")
		c.want("deletions", len(c.deleted), 2)
	})
}

func TestADeadMachineWithTheDisksOfAVMIsKept(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "sizes: {small: {cpu: 2, memory: 8Gi, traits: {vm: true}}}")
		applied := c.declare("name: fleet\nmachines: {g: {size: small, dead_after: 1s}}\nservices: {db: {kind: vm, image: disk}}")
		c.pass(5 * time.Second)
		c.expect(applied, api.OperationSucceeded, "")
		home := c.instances()[0].Node
		c.disconnect(home)
		c.pass(2 * time.Minute)
		c.has("a/small:ready a/small:ready")
		c.connect(home)
		c.pass(5 * time.Second)
		c.has("a/small:ready")
		c.contains(c.machines()[0].Name, home)
	})
}

func TestAFrozenMachineIsNotTakenForDead(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.declare("name: fleet\nmachines: {g: {size: small, count: 3, dead_after: 1s}}")
		c.pass(5 * time.Second)
		resting := c.machines()[0].Name
		kept := func() int {
			return len(slices.DeleteFunc(c.machines(), func(m *state.Machine) bool { return m.Name != resting }))
		}
		c.must(c.Restrict(context.Background(), resting, true))
		c.disconnect(resting)
		c.pass(2 * time.Minute)
		c.want("machines of that name while it is frozen", kept(), 1)
		c.must(c.Restrict(context.Background(), resting, false))
		c.pass(10 * time.Second)
		c.want("once it is resumed", kept(), 0)
	})
}

func TestMachinesWaitUntilTheirImagesAreElsewhere(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.declare("name: fleet\nmachines: {g: {size: small, count: 2}}")
		c.declare("name: user\nservices: {web: {image: disk, count: 0}}")
		c.pass(3 * time.Second)
		keep := func(name string) {
			c.must(c.store.Update(context.Background(), func(tx *store.Tx) error {
				node := *state.Nodes.Get(tx.View, name)
				node.Originals = []string{"d"}
				state.Nodes.Put(tx, node)
				return nil
			}))
		}
		for _, m := range c.machines() {
			keep(m.Name)
		}
		c.declare("name: fleet\nmachines: {g: {size: small, count: 0}}")
		c.pass(time.Minute)
		c.has("a/small:draining a/small:draining")
		keep("n1")
		c.pass(3 * time.Second)
		c.has("")
	})
}

func TestAMachineThatIsSmallerThanPromisedIsAskedForOnce(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.cores = 5
		c.declare(twoGroups + "jobs: {big: {<<: *base, cpu: 6}}")
		c.pass(3 * time.Minute)
		c.has("")
		c.want("launches", len(c.created), 1)
	})
}

func TestAPoolLeasesEachMachineOnce(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		applied := c.declare("name: ci\nmachines: {g: {size: large, max: 3, idle_after: 5s}}\npools: {metal: {<<: *base, cpu: 0.1, machines: g, ready: 2}}")
		c.expect(applied, api.OperationRunning, "")
		c.pass(5 * time.Second)
		c.expect(applied, api.OperationSucceeded, "")
		c.has("a/large:ready a/large:ready")
		c.declare("name: intruder\nservices: {web: {<<: *base, cpu: 5, on: {dedicated: '*'}}}")
		request := anyRequest
		request.Timeout = api.Duration(time.Minute)
		lease, err := c.Lease(context.Background(), request, api.LeaseRequest{Pools: []api.Want{{Pool: "ci/metal"}}}.WithDefaults())
		c.must(err)
		leased := lease.Instances[0].Node
		c.pass(30 * time.Second)
		c.has("a/large:ready a/large:ready a/large:ready")
		for _, m := range c.machines() {
			c.want("instances on "+m.Name, c.on(m.Name), 1)
		}
		c.must(c.store.Update(context.Background(), func(tx *store.Tx) error { c.endLease(tx, lease, api.LeaseReleased, ""); return nil }))
		c.pass(4 * time.Second)
		c.has("a/large:ready a/large:ready")
		c.contains(fmt.Sprint(c.deleted), "["+leased+"]")
	})
}

func TestQuotaAndCapAndTheNextProvider(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "quota: 3, max_launching: 2")
		c.provide("b", "quota: 1")
		c.provide("c", "")
		c.set("c", declines)
		c.declare("name: fleet\nmachines: {g: {provider: [c, a, b], size: small, count: 5}}")
		c.world.pass(2 * time.Second) // nothing joins
		c.has("a/small:joining a/small:joining")
		c.pass(4 * time.Second)
		c.set("c", works)
		c.pass(20 * time.Second)
		c.has("a/small:ready a/small:ready a/small:ready b/small:ready c/small:ready")
	})
}

func TestAProviderThatFailsIsAskedLessAndLess(t *testing.T) {
	for name, c := range map[string]struct {
		mood
		least, most int
		cause       string
	}{"declines": {declines, 8, 11, "out of capacity"}, "hangs": {hangs, 4, 4, "within 1m"}, "mute": {isMute, 8, 10, "has not joined within 1m"}} {
		t.Run(name, func(t *testing.T) {
			inCloud(t, func(w *cloud) {
				w.provide("a", "quota: 100")
				w.declare("name: old\nmachines: {g: {size: small}}")
				w.pass(3 * time.Second)
				good := w.machines()[0].Name
				w.set("a", c.mood)
				applied := w.declare("name: fleet\nmachines: {g: {size: small, count: 50}}")
				time.Sleep(10*time.Minute + time.Second)
				w.expect(applied, api.OperationFailed, "the provider a has failed; ask a cluster admin")
				w.contains(storedIn(w.world, state.Providers)[0].Problem, c.cause)
				if asked := len(w.created) - 1; asked < c.least || asked > c.most || slices.Contains(w.deleted, good) || len(w.existing) > 2 {
					t.Errorf("it was asked %d times, has deleted %v, and has %d machines", asked, w.deleted, len(w.existing))
				}
			})
		})
	}
}

func TestWhatAProviderSaysIsOnlyForAnAdmin(t *testing.T) {
	for m, said := range map[mood]string{declines: "out of capacity", babbles: "rubbish", cannotDelete: "out of order"} {
		inCloud(t, func(c *cloud) {
			c.provide("a", "")
			c.set("a", m)
			c.declare("name: fleet\nmachines: {g: {size: small}}")
			var tenant, admin strings.Builder
			for range 90 { // nothing joins, so a machine that is made is given up, and then deleted
				c.world.pass(time.Second)
				c.store.Read(func(v *store.View) {
					for _, machine := range state.Machines.All(v) {
						fmt.Fprintln(&tenant, MachineStatus(v, machine, false).Reason)
						fmt.Fprintln(&admin, MachineStatus(v, machine, true).Reason)
					}
					fmt.Fprintln(&tenant, state.Operations.All(v)[0].Operation)
					if problem := state.Providers.Get(v, "a").Problem; strings.Contains(problem, "ask a cluster admin") {
						t.Errorf("the admin is told: %s", problem)
					}
				})
			}
			for _, event := range storedIn(c.world, state.Events) {
				if event.Tenant != "" {
					fmt.Fprintln(&tenant, event.Message)
				} else if !strings.HasPrefix(event.Message, cannotList) {
					fmt.Fprintln(&admin, event.Message)
				}
			}
			c.contains(admin.String(), said)
			c.contains(tenant.String(), "the provider a has failed; ask a cluster admin")
			c.want("times that the tenant is told "+said, strings.Count(tenant.String(), said), 0)
		})
	}
}

func TestRubbishAndEmptyListsDeleteNothing(t *testing.T) {
	for _, m := range []mood{babbles, listsNothing} {
		inCloud(t, func(c *cloud) {
			c.provide("a", "sweep_every: 10s")
			c.set("a", m)
			c.declare("name: fleet\nmachines: {g: {size: small, count: 2}}")
			c.pass(2 * time.Minute)
			c.has("a/small:ready a/small:ready")
			c.want("launches and deletions", len(c.created)+len(c.deleted), 2)
		})
	}
}

func TestADeletionIsTriedUntilItIsForgotten(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.declare("name: fleet\nmachines: {g: {size: small, count: 2}}")
		c.pass(3 * time.Second)
		c.contains(fmt.Sprint(c.ForgetMachine(context.Background(), c.machines()[0].Name)), "only one that is deleting")
		c.set("a", cannotDelete)
		destroyed, err := c.Destroy(context.Background(), anyRequest, "fleet")
		c.must(err)
		c.pass(20 * time.Second)
		c.expect(destroyed, api.OperationFailed, "cannot be deleted: the provider a has failed")
		c.contains(fmt.Sprint(c.RemoveProvider(context.Background(), "a")), "still has machines")
		c.must(c.ForgetMachine(context.Background(), c.machines()[0].Name))
		c.has("a/small:deleting")
		c.set("a", listsNothing)
		c.pass(30 * time.Second)
		c.has("")
		c.want("deletions", len(c.deleted), 1)
	})
}

func TestALaunchThatLosesItsLeaderIsGivenUp(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.set("a", hangs)
		applied := c.declare("name: fleet\nmachines: {g: {size: small}}")
		c.pass(2 * time.Second)
		first := c.machines()[0].Name
		c.locking(func() { c.existing[first] = Launch{} })
		c.set("a", works)
		c.elect()
		c.keep()
		c.pass(5 * time.Second)
		c.expect(applied, api.OperationSucceeded, "")
		c.has("a/small:ready")
		c.contains(fmt.Sprint(c.deleted), "["+first+"]")
	})
}

func TestASweepTakesOnlyWhatIsMarkedAndUnowned(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "sweep_every: 10s")
		c.declare("name: fleet\nmachines: {g: {size: small}}")
		c.pass(3 * time.Second)
		mark := c.machines()[0].Name[:8]
		restore := func(finished bool) {
			c.must(c.store.Update(context.Background(), func(tx *store.Tx) error {
				state.Restores.Put(tx, state.Restore{Epoch: 1, Finished: finished})
				return nil
			}))
		}
		// The state is from before these were made, and one of them comes back as a node.
		c.set("a", hangs)
		restore(false)
		c.contains(fmt.Sprint(c.FinishRestore(context.Background(), false)), "have yet to say")
		c.set("a", works)
		c.locking(func() {
			for _, name := range []string{mark + "g-stray", mark + "g-node", "hzzzzzz-g-foreign", mark + "$(rubbish)"} {
				c.existing[name] = Launch{}
			}
		})
		c.world.pass(90 * time.Second)
		c.want("deletions during the restore", len(c.deleted), 0)
		c.connect(mark + "g-node")
		c.contains(fmt.Sprint(c.FinishRestore(context.Background(), false)), "the machines "+mark+"g-stray are younger")
		restore(true)
		c.world.pass(30 * time.Second)
		c.contains(fmt.Sprint(c.deleted), "["+mark+"g-stray]")
		c.store.Read(func(v *store.View) {
			c.contains(ProviderStatus(v, state.Providers.Get(v, "a")).Problem, mark+"g-node is a node that no group owns")
		})
		c.has("a/small:ready")
	})
}

func TestMachinesGoWithTheGrant(t *testing.T) {
	inCloud(t, func(c *cloud) {
		const text = "name: fleet\nmachines: {g: {size: small}}"
		c.provide("a", "")
		c.declare(text)
		c.pass(3 * time.Second)
		_, err := c.ChangeGrants(context.Background(), "default", api.GrantChange{Revoke: []string{"machines"}, Force: true})
		c.must(err)
		c.pass(3 * time.Second)
		c.has("")
		_, err = c.Plan(c.proposal(text))
		c.contains(fmt.Sprint(err), "needs the grant machines")
	})
}

func TestMachinesOutlastServersThatAreCutOff(t *testing.T) {
	// At its quota, one machine has to make room for the launch that would show whether the provider's are within reach.
	for quota, spared := range map[int]int{10: 3, 3: 2} {
		inCloud(t, func(c *cloud) {
			c.provide("a", fmt.Sprint("quota: ", quota))
			c.declare("name: fleet\nmachines: {g: {size: small, max: 3, dead_after: 1m, labels: {a: b}}}\nservices: {web: {<<: *base, count: 3, on: {a: b}}}")
			c.pass(5 * time.Second)
			first := c.machines()
			left := func() int {
				return len(slices.DeleteFunc(c.machines(), func(m *state.Machine) bool { return !m.Created.Before(first[0].Created.Add(time.Minute / 4)) }))
			}
			c.set("a", isMute)
			for _, m := range first {
				c.disconnect(m.Name)
			}
			c.pass(4 * time.Minute)
			c.want("launches and deletions while most nodes are waited for", len(c.created)+len(c.deleted), 3)
			c.pass(5 * time.Minute)
			c.want("machines that are spared", left(), spared)
			c.set("a", works)
			c.pass(3 * time.Minute)
			c.has("a/small:ready a/small:ready a/small:ready")
			c.want("dead machines once a new one has joined", left(), 0)
			c.want("instances that are ready", c.count((*state.Instance).Ready), 3)
		})
	}
}

func TestACopyThatARestoreHasKeptAsideHoldsItsMachine(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "")
		c.declare("name: fleet\nmachines: {g: {size: small}}")
		c.pass(3 * time.Second)
		found := state.Finding{Finding: api.Finding{Kind: api.FoundVolume, Outcome: api.OutcomeUnused, ID: "copy", Node: c.machines()[0].Name}}
		c.must(c.store.Update(context.Background(), func(tx *store.Tx) error { state.Findings.Put(tx, found); return nil }))
		shrunk := c.declare("name: fleet\nmachines: {g: {size: small, count: 0}}")
		c.pass(5 * time.Second)
		c.has("a/small:draining")
		c.expect(shrunk, api.OperationFailed, "a restore has kept aside")
		c.must(c.store.Update(context.Background(), func(tx *store.Tx) error { state.Findings.Delete(tx, found.Key()); return nil }))
		c.pass(2 * time.Second)
		c.has("")
	})
}

func TestAProviderThatIsSetAgainIsBelievedAgain(t *testing.T) {
	inCloud(t, func(c *cloud) {
		c.provide("a", "region: eu")
		c.cores = 5
		c.declare(twoGroups + "jobs: {big: {<<: *base, cpu: 6}}")
		c.pass(90 * time.Second)
		c.has("")
		c.cores = 0
		c.provide("a", "region: eu, prepare: mend")
		c.pass(5 * time.Second)
		c.has("a/large:ready")
		c.contains(fmt.Sprint(c.tryProvide("a", "region: us")), "could no longer be deleted")
	})
}
