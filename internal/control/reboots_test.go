package control

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A fleet is a world whose nodes have boot IDs. It runs no command. Its time starts at midnight on Saturday, 1 January 2000.
type fleet struct {
	*world
	boots map[string]int
}

// withFleet takes nodes like n1 or n1@rack. Those whose names start with s are servers.
func withFleet(t *testing.T, nodes string, test func(fleet)) {
	simulate(t, nil, func(w *world) {
		f, racks := fleet{w, map[string]int{}}, map[string]string{}
		w.describe = func(node string, machine *link.Machine) {
			if machine.Boot, machine.Labels = fmt.Sprint("boot", f.boots[node]), map[string]string{api.LabelRack: racks[node]}; node[0] == 's' {
				machine.Server = node + ":7460"
			}
		}
		for _, node := range strings.Fields(nodes) {
			node, rack, _ := strings.Cut(node, "@")
			racks[node] = rack
			w.connect(node)
		}
		test(f)
	})
}

// nightly opens a window at 01:00, with more keys.
func (f fleet) nightly(keys string) {
	f.share(`partitions: {default: {reboot: {windows: "0 1 * * *", command: [harmless], ` + keys + `}}}`)
	f.settle()
}

// until lets time go by to an hour and a minute since the start.
func (f fleet) until(hour, minute int) {
	f.t.Helper()
	time.Sleep(time.Until(time.Date(2000, time.January, 1, hour, minute, 1, 0, time.UTC)))
	f.settle()
}

func (w *world) node(name string) (node state.Node) {
	synctest.Wait()
	w.store.Read(func(v *store.View) { node = *state.Nodes.Get(v, name) })
	return node
}

// wantOrdered checks which nodes have been told to reboot, and are not back.
func (f fleet) wantOrdered(want string) {
	f.t.Helper()
	f.settle()
	var got []string
	f.store.Read(func(v *store.View) {
		for _, node := range state.Nodes.All(v) {
			if !node.Reboot.Ordered.IsZero() {
				got = append(got, node.Name)
			}
		}
	})
	if strings.Join(got, " ") != want {
		f.t.Fatalf("at %s, %q have been told to reboot; want %q", time.Now().UTC(), got, want)
	}
}

func (f fleet) reboot(node string) {
	f.disconnect(node)
	f.pass(time.Minute)
	f.boots[node]++
	f.connect(node)
	f.settle()
}

func (f fleet) wantNext(name string, condition api.NodeState, next string) {
	f.t.Helper()
	if node := f.node(name); node.Condition() != condition || node.Reboot.At.Format("Jan 2 15:04") != next || node.Reboot.Phase != api.RebootPlanned {
		f.t.Fatalf("%s is %s with %+v; want %s, and a reboot on %s", name, node.Condition(), node.Reboot, condition, next)
	}
}

// wantEvents checks how many events of a node have a code, and that the last holds a text.
func (f fleet) wantEvents(node, code string, count int, text string) {
	f.t.Helper()
	synctest.Wait()
	var messages []string
	f.store.Read(func(v *store.View) {
		for _, event := range state.Events.All(v) {
			if event.Object == "node:"+node && event.Code == code {
				messages = append(messages, string(event.Severity)+": "+event.Message)
			}
		}
	})
	if len(messages) != count || count > 0 && !strings.Contains(messages[count-1], text) {
		f.t.Fatalf("%s has the %s events %q; want %d with %q", node, code, messages, count, text)
	}
}

func TestNodesAreDrainedRebootedAndResumedInTurn(t *testing.T) {
	withFleet(t, "n1 n2", func(f fleet) {
		f.submit("default", "shop", "services: {web: {<<: *p, count: 2}}")
		f.nightly("")
		f.until(0, 59)
		f.wantNext("n1", api.NodeUp, "Jan 1 01:00")
		time.Sleep(time.Minute)
		if node := f.node("n1"); node.Condition() != api.NodeDraining || !node.Reboot.Ordered.IsZero() {
			t.Fatalf("before its instance has moved, n1 is %+v", node)
		}
		f.wantOrdered("n1")
		f.want("instances on n2", f.on("n2"), 2)
		if order := f.node("n1").Reboot.Order; !slices.Equal(order.Command, []string{"harmless"}) || order.Boot != "boot0" {
			t.Fatalf("the order is %+v", order)
		}
		f.disconnect("n1")
		f.connect("n1") // only its agent has started again
		f.wantOrdered("n1")
		f.reboot("n1")
		f.wantNext("n1", api.NodeUp, "Jan 2 01:00")
		f.wantOrdered("n2")
		f.want("instances on n1", f.on("n1"), 2)
		f.reboot("n2")
		f.until(24, 59)
		f.wantOrdered("")
		f.until(25, 0)
		f.wantOrdered("n1")
	})
}

func TestWindowsAreGivenOutAndKept(t *testing.T) {
	withFleet(t, "n1@a n2@a n3@b n4@b", func(f fleet) {
		f.share(`partitions: {default: {reboot: {windows: ["0 3 * * sun", "0 3 * * mon"], timezone: Asia/Tokyo, command: [harmless]}}, other: {}}`)
		f.settle() // else n3 may be gone before the windows are given out
		f.must(f.RemoveNode(context.Background(), "n3", false))
		f.disconnect("n3")
		f.connect("n5")
		for node, next := range map[string]string{"n1": "Jan 1 18:00", "n2": "Jan 2 18:00", "n4": "Jan 2 18:00", "n5": "Jan 1 18:00"} {
			f.wantNext(node, api.NodeUp, next)
		}
		f.must(f.ChangeNode(context.Background(), "n1", api.NodeChange{Partition: "other"}))
		if r := f.node("n1").Reboot; !r.At.IsZero() {
			t.Fatalf("in a partition without windows, n1 has %+v", r)
		}
		_, err := f.ChangePartition(context.Background(), "default", api.PartitionChange{Reboot: &api.RebootSpec{Timezone: "UTC"}})
		f.must(err)
		f.wantNext("n2", api.NodeUp, "Jan 3 03:00")
	})
}

func TestAJobLandsOnlyWhereItCanFinish(t *testing.T) {
	withFleet(t, "n1 n2", func(f fleet) {
		f.share(`partitions: {default: {reboot: {windows: ["0 3 * * *", "0 10 * * *"], command: [harmless]}}}`)
		f.settle()
		f.submit("default", "batch", "jobs: {long: {<<: *p, count: 5, timeout: 6h}}")
		f.want("on the node that reboots at 3", f.on("n1"), 0)
		f.want("on the node that reboots at 10", f.on("n2"), nodeCores)
		f.until(3, 0)
		f.reboot("n1")
		f.want("on the node that has rebooted", f.on("n1"), 1)
	})
}

func TestNeverTwoOfARackNorTwoServers(t *testing.T) {
	withFleet(t, "n1@a n2@a n3@b s1 s2 s3", func(f fleet) {
		f.nightly("at_once: 4")
		f.until(1, 0)
		f.wantOrdered("n1 n3 s1")
		f.disconnect("s3")
		f.reboot("s1")
		f.wantOrdered("n1 n3") // s1 alone would be no quorum
		f.connect("s3")
		f.reboot("n1")
		f.wantOrdered("n2 n3 s2")
	})
}

func TestWhenAServerCanBeSpared(t *testing.T) {
	for _, c := range []struct {
		linked, voters string
		want           bool
	}{
		{"a", "a", true}, {"ab", "ab", false}, {"abc", "abc", true}, {"abC", "abc", false}, {"abc", "ab", false},
		{"abcdE", "abcde", true}, {"abcDE", "abcde", false}, {"ab", "", true}, {"aB", "", false},
	} {
		all := turns{voters: strings.Split(c.voters, "")}
		for _, letter := range strings.Split(c.linked, "") { // a capital is a silent one
			server := &state.Node{Name: letter, Linked: letter >= "a"}
			server.Machine.Boot, server.Machine.Server = "boot", strings.ToLower(letter)
			all.servers = append(all.servers, server)
		}
		if why := all.hindrance(all.servers[0]); (why == "") != c.want {
			t.Errorf("%+v: %q", c, why)
		}
	}
}

func TestAServerThatFailsDuringTheDrainHoldsTheOrderBack(t *testing.T) {
	withFleet(t, "s1 s2 s3", func(f fleet) {
		f.submit("default", "batch", "jobs: {keep: {<<: *p, preemptible: false, on: {node: s1}}}")
		f.nightly("")
		f.until(1, 0)
		f.disconnect("s3")
		f.exit(0, f.at("batch/keep")...)
		f.until(2, 0)
		f.wantEvents("s1", "reboot.ordered", 0, "")
		f.wantEvents("s1", "reboot.skipped", 1, "no quorum")
		f.wantNext("s1", api.NodeUp, "Jan 2 01:00")
	})
}

func TestTheOnlyServerRebootsOnceAndGoesOn(t *testing.T) {
	withFleet(t, "s1", func(f fleet) {
		f.nightly("")
		f.until(1, 0)
		order := f.node("s1").Reboot.Order.ID
		f.elect()
		if f.wantOrdered("s1"); f.node("s1").Reboot.Order.ID != order {
			t.Fatal("the new leader has given a new order")
		}
		f.depose()
		time.Sleep(20 * time.Minute)
		f.boots["s1"]++
		f.elect()
		f.wantNext("s1", api.NodeUp, "Jan 2 01:00")
		f.wantEvents("s1", "reboot.ordered", 1, "")
		f.wantEvents("s1", "reboot.done", 1, "")
		f.wantEvents("s1", "reboot.overdue", 0, "")
	})
}

func TestAMissedWindowIsNotMadeUpFor(t *testing.T) {
	withFleet(t, "n1 n2", func(f fleet) {
		f.submit("default", "shop", "services: {web: {<<: *p, count: 2}}")
		f.nightly("")
		f.depose()
		time.Sleep(12 * time.Hour)
		f.elect()
		f.wantEvents("n2", "reboot.skipped", 1, "warning: its reboot is skipped, because the window closed while the cluster had no leader")
		// Nor is one whose drain ends after it.
		time.Sleep(13*time.Hour + time.Second)
		f.want("leaving", f.count(func(i *state.Instance) bool { return i.Leaving }), 1)
		f.depose()
		time.Sleep(time.Hour)
		f.elect()
		f.wantOrdered("")
		f.wantNext("n1", api.NodeUp, "Jan 3 01:00")
	})
}

func TestWhatSkipsAReboot(t *testing.T) {
	for cause, bring := range map[string]func(f fleet){
		"shop/big-0 is pending": func(f fleet) {
			f.submit("default", "shop", "services: {big: {<<: *p, cpu: 3, count: 2}}")
			f.until(1, 0)
		},
		"is a job that is not preemptible": func(f fleet) {
			f.submit("default", "batch", "jobs: {keep: {<<: *p, preemptible: false, on: {node: n1}}}")
			f.until(2, 0)
			f.want("jobs that still run", len(f.at("batch/keep")), 1)
			f.wantEvents("n2", "reboot.skipped", 1, "other nodes had their turns")
			f.until(25, 0)
			f.wantOrdered("n2") // it was left out, and so goes first
		},
		"exit status 3": func(f fleet) {
			f.until(1, 0)
			fail := func(id string) {
				f.must(f.NodeReported(context.Background(), "n1", link.Report{Reboot: &link.RebootFailure{ID: id, Reason: "exit status 3"}}))
			}
			fail("an earlier order")
			f.wantOrdered("n1")
			fail(f.node("n1").Reboot.Order.ID)
			f.wantOrdered("n2")
		},
		"has not restarted within 15m": func(f fleet) {
			f.until(1, 0)
			f.until(1, 16)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			withFleet(t, "n1 n2", func(f fleet) {
				f.nightly("")
				bring(f)
				f.wantEvents("n1", "reboot.skipped", 1, cause)
				if node := f.node("n1"); node.Condition() != api.NodeUp || node.Reboot.At.Day() != 2 {
					t.Fatalf("n1 is %+v", node)
				}
				f.want("leaving", f.count(func(i *state.Instance) bool { return i.Leaving }), 0)
			})
		})
	}
}

func TestANodeThatStaysAwayHoldsUpItsRack(t *testing.T) {
	withFleet(t, "n1@a n2@a n3@b", func(f fleet) {
		f.nightly("")
		f.until(1, 0)
		f.disconnect("n1")
		f.until(1, 14)
		f.wantOrdered("n1")
		f.until(1, 16)
		f.wantEvents("n1", "reboot.overdue", 1, "holds up the reboots of the rack a")
		f.wantOrdered("n1 n3")
		f.reboot("n3")
		f.until(2, 0)
		f.wantEvents("n2", "reboot.skipped", 1, "n1 of the same rack had not come back")
		f.must(f.Restrict(context.Background(), "n1", false))
		f.until(25, 0)
		f.wantOrdered("n2")
	})
}

func TestWhatAnAdminHasSaidOutlastsAReboot(t *testing.T) {
	withFleet(t, "n1 n2 n3 n4", func(f fleet) {
		ctx := context.Background()
		drain := func(node string) {
			_, err := f.Drain(ctx, anyRequest, node)
			f.must(err)
		}
		f.nightly("at_once: 4")
		f.must(f.Restrict(ctx, "n1", true))
		drain("n2")
		f.until(1, 0)
		f.must(f.Restrict(ctx, "n3", true))
		drain("n4")
		if err := f.Restrict(ctx, "n1", false); err == nil || !strings.Contains(err.Error(), "cannot be called off") {
			t.Fatalf("resuming a node that has its order: %v", err)
		}
		f.wantOrdered("n1 n2 n3 n4")
		for node, want := range map[string]api.NodeState{"n1": api.NodeFrozen, "n2": api.NodeDraining, "n3": api.NodeFrozen, "n4": api.NodeDraining} {
			f.reboot(node)
			f.wantNext(node, want, "Jan 2 01:00")
		}
	})
}

func TestAPendingRebootIsCalledOff(t *testing.T) {
	withFleet(t, "n1 n2", func(f fleet) {
		ctx := context.Background()
		f.submit("default", "batch", "jobs: {keep: {<<: *p, preemptible: false, cpu: 3, count: 2}}")
		f.nightly("")
		f.until(1, 0)
		for _, node := range []string{"n2", "n1"} { // one waits, and one is being drained
			f.must(f.Restrict(ctx, node, false))
			f.wantNext(node, api.NodeUp, "Jan 2 01:00")
		}
		f.until(25, 0)
		f.wantEvents("n2", "reboot.draining", 1, "")
		_, err := f.ChangePartition(ctx, "default", api.PartitionChange{NoReboot: true})
		f.must(err)
		f.exit(0, f.at("batch/keep")...)
		if node := f.node("n2"); node.Condition() != api.NodeUp || !node.Reboot.At.IsZero() {
			t.Fatalf("without windows, n2 is %+v", node)
		}
		f.wantOrdered("")
	})
}
