package schedule_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
)

// A yard is a naive twin of a cluster: lists, and rules that count by looking at everything.
type yard struct {
	nodes []schedule.Node
	tasks []schedule.Task
	// fixed holds the IDs of those that may not move.
	fixed map[string]bool
}

var moveTime = time.Unix(0, 0)

func (y *yard) addNode(rack string, cores int) {
	y.nodes = append(y.nodes, schedule.Node{
		Name: fmt.Sprint("n", len(y.nodes)+1), State: api.NodeUp, Capacity: schedule.Resources{int64(cores)}, Labels: map[string]string{"rack": rack},
	})
}

func yardRequest(name string, cores int) *schedule.Request {
	return &schedule.Request{Workload: name, Tenant: api.DefaultTenant, Partition: api.DefaultPartition, Needs: schedule.Resources{int64(cores)}}
}

// put adds a task on each of the nodes with the given numbers.
func (y *yard) put(r *schedule.Request, nodes ...int) {
	for _, n := range nodes {
		name := fmt.Sprint(r.Workload, "-", len(y.tasks))
		y.tasks = append(y.tasks, schedule.Task{ID: name, Name: name, Index: len(y.tasks), Request: r, Node: fmt.Sprint("n", n)})
	}
}

func (y yard) cluster() (c *schedule.Cluster, movable []string) {
	c = schedule.New()
	for _, n := range y.nodes {
		c.SetNode(n)
	}
	for _, t := range y.tasks {
		if c.Put(t); !y.fixed[t.ID] {
			movable = append(movable, t.ID)
		}
	}
	return c, movable
}

func (y yard) rebalance(most int) schedule.Proposal {
	c, movable := y.cluster()
	return c.Rebalance(moveTime, movable, most)
}

func (y yard) free(node string) (schedule.Proposal, string) {
	c, movable := y.cluster()
	return c.Free(moveTime, schedule.Clearance{Node: node, Movable: movable, Most: api.MaxMoves})
}

func (y yard) node(name string) schedule.Node {
	return y.nodes[slices.IndexFunc(y.nodes, func(n schedule.Node) bool { return n.Name == name })]
}

func (y yard) with(i int, node string) yard {
	y.tasks = slices.Clone(y.tasks)
	y.tasks[i].Node = node
	return y
}

// beside counts the other tasks of a workload that share a label's value with task i.
func (y yard) beside(i int, workload, label string) (count int) {
	own := y.tasks[i].Node
	for j, t := range y.tasks {
		if j != i && t.Request.Workload == workload && (t.Node == own || label != api.LabelNode && y.node(t.Node).Labels[label] == y.node(own).Labels[label]) {
			count++
		}
	}
	return count
}

func (y yard) breaks(i int) bool {
	r := y.tasks[i].Request
	for label, most := range r.Spread {
		if y.beside(i, r.Workload, label) >= most {
			return true
		}
	}
	for j, other := range y.tasks {
		if j != i && slices.ContainsFunc(other.Request.Apart, func(n api.Neighbour) bool {
			return n.Workload == r.Workload && y.beside(i, other.Request.Workload, n.By) > 0
		}) {
			return true
		}
	}
	return slices.ContainsFunc(r.Apart, func(n api.Neighbour) bool { return y.beside(i, n.Workload, n.By) > 0 }) || y.lonely(i)
}

// lonely reports that a task lacks one that it must be near. The only task of a workload is near enough to itself.
func (y yard) lonely(i int) bool {
	r := y.tasks[i].Request
	return slices.ContainsFunc(r.Near, func(n api.Neighbour) bool {
		return y.beside(i, n.Workload, n.By) == 0 && (n.Workload != r.Workload || y.beside(i, n.Workload, "any") > 0)
	})
}

func (y yard) broken() (count int) {
	for i := range y.tasks {
		if y.breaks(i) {
			count++
		}
	}
	return count
}

func (y yard) hasRoom(node string, r *schedule.Request) bool {
	left := y.node(node).Capacity[schedule.CPU] - r.Needs[schedule.CPU]
	for _, t := range y.tasks {
		if t.Node == node {
			left -= t.Request.Needs[schedule.CPU]
		}
	}
	return left >= 0
}

func (y yard) admits(i int, node string) bool {
	t := y.tasks[i]
	return !y.fixed[t.ID] && t.Node != node && y.node(node).State == api.NodeUp && y.hasRoom(node, t.Request) && !y.with(i, node).breaks(i)
}

// harms reports whether a task breaks a rule that it kept before. One that broke another rule can still lose its neighbour.
func (y yard) harms(before yard) bool {
	for i := range y.tasks {
		if y.breaks(i) && !before.breaks(i) || y.lonely(i) && !before.lonely(i) {
			return true
		}
	}
	return false
}

// settled reports that no one move would mend a rule or even a workload out.
func (y yard) settled() bool {
	for i, t := range y.tasks {
		for _, n := range y.nodes {
			after := y.with(i, n.Name)
			if y.admits(i, n.Name) && !after.harms(y) && (y.breaks(i) || after.beside(i, t.Request.Workload, api.LabelNode) < y.beside(i, t.Request.Workload, api.LabelNode)) {
				return false
			}
		}
	}
	return true
}

// follow makes the moves in order. With strict, no rule may be broken on the way either.
func (y yard) follow(t rapid.TB, moves []schedule.Move, strict bool) yard {
	t.Helper()
	first := y
	for _, m := range moves {
		i := slices.IndexFunc(y.tasks, func(t schedule.Task) bool { return t.ID == m.Task.ID })
		after := y.with(i, m.To)
		if y.tasks[i].Node != m.Task.Node || !y.admits(i, m.To) || strict && after.harms(y) || m.Reason == "" {
			t.Fatalf("%s cannot go to %s, in %s", m.Task.ID, m.To, spellMoves(moves))
		}
		y = after
	}
	if y.harms(first) {
		t.Fatalf("%s breaks a rule", spellMoves(moves))
	}
	return y
}

func spellMoves(moves []schedule.Move) string {
	var words []string
	for _, m := range moves {
		words = append(words, m.Task.Request.Workload+":"+m.Task.Node+">"+m.To)
	}
	return strings.Join(words, " ")
}

func spellProposal(p schedule.Proposal) string {
	var reasons []string
	for _, m := range p.Moves {
		reasons = append(reasons, m.Reason)
	}
	return fmt.Sprintf("%s for %q, leaving %q", spellMoves(p.Moves), reasons, p.Unmended)
}

// fewest searches breadth first for the fewest moves that reach a goal. It returns -1 if none do.
func (y yard) fewest(may func(y yard, i int, node string) bool, goal func(yard) bool) int {
	seen := map[string]bool{}
	for depth, level := 0, []yard{y}; len(level) > 0; depth++ {
		var next []yard
		for _, at := range level {
			if goal(at) {
				return depth
			}
			for i := range at.tasks {
				for _, n := range at.nodes {
					if !may(at, i, n.Name) {
						continue
					}
					after := at.with(i, n.Name)
					var places []string
					for _, t := range after.tasks {
						places = append(places, fmt.Sprint(t.Request.Workload, t.Node, y.fixed[t.ID]))
					}
					if key := strings.Join(slices.Sorted(slices.Values(places)), " "); !seen[key] {
						seen[key], next = true, append(next, after)
					}
				}
			}
		}
		level = next
	}
	return -1
}

// drawYard seats tasks wherever there is room, whatever their rules.
func drawYard(t *rapid.T, mostNodes, mostWorkloads, mostTasks int, neighbours bool) yard {
	y := yard{fixed: map[string]bool{}}
	for range rapid.IntRange(2, mostNodes).Draw(t, "nodes") {
		y.addNode(rapid.SampledFrom([]string{"r1", "r2", "r3"}).Draw(t, "rack"), rapid.IntRange(2, 10).Draw(t, "cores"))
		if rapid.IntRange(0, 7).Draw(t, "frozen") == 7 {
			y.nodes[len(y.nodes)-1].State = api.NodeFrozen
		}
	}
	names, labels := []string{"a", "b", "c", "d"}[:rapid.IntRange(1, mostWorkloads).Draw(t, "workloads")], rapid.SampledFrom([]string{api.LabelNode, "rack"})
	for w, name := range names {
		r := yardRequest(name, rapid.IntRange(1, 3).Draw(t, "size"))
		r.Spread = rapid.MapOfN(labels, rapid.IntRange(1, 3), 0, 2).Draw(t, "spread")
		switch kind := rapid.IntRange(0, 3).Draw(t, "tie"); {
		case neighbours && kind == 2:
			r.Near = []api.Neighbour{{Workload: rapid.SampledFrom(names[:w+1]).Draw(t, "near"), By: labels.Draw(t, "by")}}
		case neighbours && kind == 3:
			r.Apart = []api.Neighbour{{Workload: rapid.SampledFrom(names).Draw(t, "apart"), By: labels.Draw(t, "by")}}
		}
		for range rapid.IntRange(1, mostTasks).Draw(t, "tasks") {
			if n := rapid.IntRange(1, len(y.nodes)).Draw(t, "on"); y.hasRoom(y.nodes[n-1].Name, r) {
				y.put(r, n)
				y.fixed[y.tasks[len(y.tasks)-1].ID] = rapid.IntRange(0, 9).Draw(t, "fixed") == 9
			}
		}
	}
	return y
}

func TestARebalanceIsValidCompleteAndIdempotent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		y := drawYard(t, 7, 4, 8, true)
		proposal := y.rebalance(api.MaxMoves)
		after := y.follow(t, proposal.Moves, true)
		if again := after.rebalance(api.MaxMoves); proposal.More || len(again.Moves) > 0 || !after.settled() {
			t.Fatalf("after %s there is more to do: %s", spellMoves(proposal.Moves), spellMoves(again.Moves))
		}
		y.nodes, y.tasks = rapid.Permutation(y.nodes).Draw(t, "nodes' order"), rapid.Permutation(y.tasks).Draw(t, "tasks' order")
		if other := y.rebalance(api.MaxMoves); !reflect.DeepEqual(other, proposal) {
			t.Fatalf("in another order: %s, not %s", spellProposal(other), spellProposal(proposal))
		}
		if capped := y.rebalance(1); len(proposal.Moves) > 1 && (len(capped.Moves) != 1 || !capped.More) {
			t.Fatalf("with a limit of 1: %+v", capped)
		}
	})
}

func TestAServiceIsSpreadInTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		y := drawYard(t, 5, 1, 9, false)
		moves := y.rebalance(api.MaxMoves).Moves
		// To take the only room in which a rule could be mended settles a yard too, and does not count.
		left := y.follow(t, moves, true).broken()
		if want := y.fewest(yard.admits, func(y yard) bool { return y.broken() <= left && y.settled() }); len(moves) != want {
			t.Fatalf("%s, where %d would do", spellMoves(moves), want)
		}
	})
}

func (y yard) toMove(node string) (count int) {
	for _, t := range y.tasks {
		if t.Node == node && !y.fixed[t.ID] {
			count++
		}
	}
	return count
}

func TestFreeingBreaksNoRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		y := drawYard(t, 6, 4, 6, true)
		for _, n := range y.nodes {
			proposal, obstacle := y.free(n.Name)
			if left := y.follow(t, proposal.Moves, false).toMove(n.Name); (obstacle == "") != (left == 0) || obstacle != "" && len(proposal.Moves) > 0 {
				t.Fatalf("%d are left on %s after %s, with %q", left, n.Name, spellMoves(proposal.Moves), obstacle)
			}
		}
	})
}

func TestTheNodeThatIsFreedIsTheCheapestThatCanBe(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		y, want := drawYard(t, 4, 3, 4, false), -1
		for _, n := range y.nodes {
			moves := y.fewest(func(y yard, i int, to string) bool { return y.tasks[i].Node == n.Name && y.admits(i, to) }, func(y yard) bool { return y.toMove(n.Name) == 0 })
			if _, obstacle := y.free(n.Name); (obstacle == "") != (moves >= 0) {
				t.Fatalf("%s takes %d moves, and the answer is %q", n.Name, moves, obstacle)
			}
			if moves >= 0 && (want < 0 || moves < want) {
				want = moves
			}
		}
		if proposal, obstacle := y.free(""); (obstacle == "") != (want >= 0) || want >= 0 && len(proposal.Moves) != want {
			t.Fatalf("%s with %q, where the fewest is %d", spellMoves(proposal.Moves), obstacle, want)
		}
	})
}

func TestRebalanceCases(t *testing.T) {
	for name, c := range map[string]struct {
		fill           func(y *yard, web, db *schedule.Request)
		free           string
		want, unmended string
	}{
		"one leaves three, and not three one": {want: "db:n1>n3", fill: func(y *yard, web, db *schedule.Request) {
			web.Apart = []api.Neighbour{{Workload: "db", By: "rack"}}
			y.put(web, 1, 2)
			y.put(db, 1)
		}},
		"a preference that is met outweighs evenness": {fill: func(y *yard, web, db *schedule.Request) {
			web.Near = []api.Neighbour{{Workload: "db", By: api.LabelNode, Preferred: true}}
			y.put(web, 1, 1, 1)
			y.put(db, 1)
		}},
		"only nodes that suit it count": {want: "web:n1>n2 web:n1>n2", fill: func(y *yard, web, _ *schedule.Request) {
			web.On = map[string]string{"rack": "r1"}
			y.put(web, 1, 1, 1, 1)
		}},
		"what cannot be mended is named": {unmended: "stays, for no other node will do, though n1 has the 1 that spread allows", fill: func(y *yard, web, _ *schedule.Request) {
			web.Spread = map[string]int{api.LabelNode: 1}
			y.put(web, 1, 1, 2, 3)
		}},
		"one that cannot join the other is joined by it": {want: "web:n1>n2", fill: func(y *yard, web, _ *schedule.Request) {
			web.Near = []api.Neighbour{{Workload: "web", By: api.LabelNode}}
			y.put(web, 1, 2)
			y.nodes[0].Capacity = schedule.Resources{1}
		}},
		"neighbours leave together, the needed one first": {free: "n1", want: "db:n1>n3 web:n1>n3", fill: func(y *yard, web, db *schedule.Request) {
			web.Near, web.Needs = []api.Neighbour{{Workload: "db", By: api.LabelNode}}, schedule.Resources{3}
			y.put(web, 1)
			y.put(db, 1)
			y.nodes[1].Capacity = schedule.Resources{3}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var y yard
			for _, rack := range []string{"r1", "r1", "r2"} {
				y.addNode(rack, 8)
			}
			c.fill(&y, yardRequest("web", 1), yardRequest("db", 1))
			proposal := y.rebalance(api.MaxMoves)
			if c.free != "" {
				proposal, _ = y.free(c.free)
			}
			if unmended := strings.Join(proposal.Unmended, ""); spellMoves(proposal.Moves) != c.want || !strings.Contains(unmended, c.unmended) || (unmended == "") != (c.unmended == "") {
				t.Fatalf("got %q and %q", spellMoves(proposal.Moves), unmended)
			}
		})
	}
}

// BenchmarkRebalance has racks of 40 return empty, beside a large service that breaks its spread and small ones that are piled up.
func BenchmarkRebalance(b *testing.B) {
	for _, nodes := range []int{1000, 4000, 16000} {
		var y yard
		large := yardRequest("large", 1)
		large.Spread = map[string]int{api.LabelNode: 1}
		for n := 1; n <= nodes; n++ {
			if y.addNode(fmt.Sprint("r", n/40), 5); n > 40 {
				y.put(large, n, n)
				y.put(yardRequest(fmt.Sprint("small", n), 1), n, n, n)
			}
		}
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			for b.Loop() {
				if proposal := y.rebalance(api.MaxMoves); len(proposal.Moves) != 200 {
					b.Fatal(len(proposal.Moves))
				}
			}
		})
	}
}
