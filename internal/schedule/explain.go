package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// A survey sorts a partition's nodes by the first filter that rules each out.
type survey struct {
	q       *query
	filters []filter
	nodes   []*node
	refused [][]*node
	fitting int
}

func (c *Cluster) survey(cl *class) survey {
	q := c.claimOf(cl).query
	q.soon = true
	if n := c.nodes[cl.Node]; n != nil && n.partition == cl.partition {
		return surveyOf(&q, []*node{n}, slices.Concat(cl.suits, []filter{isUp{}}, cl.needs))
	}
	return surveyOf(&q, cl.partition.inOrder(), slices.Concat(cl.suits, availability, cl.needs))
}

func surveyOf(q *query, nodes []*node, filters []filter) survey {
	s := survey{q: q, filters: filters, nodes: nodes, refused: make([][]*node, len(filters))}
	for _, n := range nodes {
		if at := slices.IndexFunc(filters, func(f filter) bool { return !f.admits(n, q) }); at >= 0 {
			s.refused[at] = append(s.refused[at], n)
		} else {
			s.fitting++
		}
	}
	return s
}

// ruledOut has the constraint that rules out most nodes first.
func (s survey) ruledOut() (all []api.RuledOut) {
	for at, nodes := range s.refused {
		if len(nodes) > 0 {
			why := s.filters[at].explain(nodes, s.q)
			all = append(all, api.RuledOut{Constraint: why.constraint, Nodes: len(nodes), Detail: why.detail})
		}
	}
	slices.SortStableFunc(all, func(a, b api.RuledOut) int { return cmp.Compare(b.Nodes, a.Nodes) })
	return all
}

func (s survey) summary() string {
	if len(s.nodes) == 0 {
		return "the partition " + s.q.Partition + " has no nodes"
	}
	text := fmt.Sprintf("%d of %d %s", s.fitting, len(s.nodes), agree(s.nodes, "node fits", "nodes fit"))
	for i, out := range s.ruledOut() {
		text += map[bool]string{true: ". ", false: ", "}[i == 0] + fmt.Sprintf("%d %s", out.Nodes, out.Detail)
	}
	return text
}

// nearestMiss returns the node that would be easiest to make fit, and all that is wrong with it.
func (s survey) nearestMiss() (nearest *node, refusals []refusal) {
	var least [3]float64
	for _, n := range slices.Concat(s.refused...) {
		distance := [3]float64{2: n.lack(s.q, nil)}
		for _, f := range s.filters {
			if !isOfRoom(f) && !f.admits(n, s.q) {
				distance[1]++
			}
		}
		if !n.Capacity.covers(s.q.Needs) {
			distance[0]++
		}
		if nearest == nil || slices.Compare(distance[:], least[:]) < 0 {
			nearest, least = n, distance
		}
	}
	for _, f := range s.filters {
		if nearest != nil && !f.admits(nearest, s.q) {
			if why := f.explain([]*node{nearest}, s.q); !slices.ContainsFunc(refusals, func(r refusal) bool { return r.constraint == why.constraint }) {
				refusals = append(refusals, why)
			}
		}
	}
	return nearest, refusals
}

// Never says why a request could not be met even if the cluster were empty and all its nodes up, or "".
func (c *Cluster) Never(request *Request) string {
	cl := c.acquire(request)
	defer c.release(cl)
	return c.never(cl)
}

func (c *Cluster) never(cl *class) string {
	return cl.never.of(cl.partition.layout, func() string {
		size := max(cl.Gang, 1)
		for a := cl.tenant; a.parent != nil; a = a.parent {
			for r, limit := range a.limit {
				if need := cl.Needs[r] * int64(size); need > limit {
					return fmt.Sprintf("it needs %s %s, and the limit of the tenant %s is %s", api.SpellAmount(r, need), resourceNouns[r], a.name, api.SpellAmount(r, limit))
				}
			}
		}
		if room := cl.roomIfEmpty(size); room >= size {
			return ""
		} else if room > 0 {
			return fmt.Sprintf("the gang has %d instances, and the nodes could hold only %d of them if they were empty", size, room)
		}
		var empty []*node
		for _, n := range cl.partition.inOrder() {
			blank := &node{Node: n.Node, supply: supply[Resources]{free: n.Capacity}}
			for _, d := range n.Devices {
				blank.devices = append(blank.devices, device{d, supply[int64]{free: whole}})
			}
			empty = append(empty, blank)
		}
		filters := slices.Concat(cl.suits, slices.DeleteFunc(slices.Clone(cl.needs), func(f filter) bool { return !isOfRoom(f) }))
		return strings.ReplaceAll(surveyOf(&query{class: cl}, empty, filters).summary(), "most free is", "the largest has")
	})
}

// roomIfEmpty counts how many of the class's tasks its partition could hold, but not much past enough.
func (cl *class) roomIfEmpty(enough int) (total int) {
	byValue := map[string]map[string]int{}
	for n := range cl.partition.nodes {
		if !admitted(cl.suits, n, nil) {
			continue
		}
		most := cl.mostOn(n, n.Capacity)
		if total += most; total >= enough && (enough == 1 || len(cl.Spread) == 0) {
			return total
		}
		for label := range cl.Spread {
			if byValue[label] == nil {
				byValue[label] = map[string]int{}
			}
			byValue[label][n.label(label)] += most
		}
	}
	for label, counts := range byValue {
		allowed := 0
		for _, count := range counts {
			allowed += min(count, cl.Spread[label])
		}
		total = min(total, allowed)
	}
	return total
}

func (c *Cluster) overLimit(cl *class) string {
	demand := cl.demand()
	a := cl.tenant.limiting(demand)
	for r := 0; a != nil; r++ {
		if demand[r] > 0 && a.charged[r]+demand[r] > a.limit[r] {
			return fmt.Sprintf("the tenant %s is at its limit of %s %s (it uses %s, and this needs %s)",
				a.name, api.SpellAmount(r, a.limit[r]), resourceNouns[r], api.SpellAmount(r, a.charged[r]), api.SpellAmount(r, demand[r]))
		}
	}
	return ""
}

// A Reason says in a line why a task has not started.
type Reason struct {
	Text string
	// Blocked says that it will not start until something else changes, and Never that no end of other work would do.
	Blocked, Never bool
}

// Waits reports whether a task has no seat, not even a promised one.
func (c *Cluster) Waits(id string) bool { return c.tasks[id] != nil && c.tasks[id].stage == pending }

// Reason returns the zero Reason for a task that is not pending. Asking again, or for an identical task, costs nothing until the cluster changes.
func (c *Cluster) Reason(id string, now time.Time) Reason {
	t := c.tasks[id]
	if t == nil || t.stage > promised {
		return Reason{}
	}
	if t.stage == promised {
		return Reason{Text: "it has its place on " + t.node.Name + ", and waits for others to stop"}
	}
	cl := t.class
	if why := c.never(cl); why != "" {
		return Reason{Text: "it could not run even on an empty cluster: " + why, Blocked: true, Never: true}
	}
	if cl.batch() == 0 {
		return Reason{Text: "it waits for the rest of its gang"}
	}
	c.now = now
	cl.partition.settle()
	return Reason{Blocked: !c.changed && !now.Before(cl.restUntil), Text: cl.misfit.of(c.edits, func() string {
		if why := c.overLimit(cl); why != "" {
			return why
		}
		if cl.Gang > 0 {
			return c.explainGang(cl)
		}
		return c.survey(cl).summary()
	})}
}

// withGangSeated calls look when as much of a gang has a seat as there is free room for.
func (c *Cluster) withGangSeated(cl *class, look func(seated int)) {
	c.Try(c.now, func(*Trial) {
		seated, q := 0, c.claimOf(cl).query
		for cl.Gang > 0 && len(cl.queue) > 1 && c.takeFreeRoom(cl.queue[0], q) {
			seated++
		}
		look(seated)
	})
}

func (c *Cluster) explainGang(cl *class) (text string) {
	size := cl.batch()
	c.withGangSeated(cl, func(seated int) {
		text = fmt.Sprintf("there is room for %d of the gang's %d; for the next, %s", seated, size, c.survey(cl).summary())
	})
	return text
}

// Explain says all that is known of why a task is pending, or returns nil if it is not.
func (c *Cluster) Explain(id string, now time.Time) *api.Wait {
	t := c.tasks[id]
	if t == nil || t.stage != pending {
		return nil
	}
	cl := t.class
	c.now = now
	cl.partition.settle()
	wait := &api.Wait{Queued: cl.partition.root.pending}
	if c.never(cl) == "" {
		wait.Place = c.placeOf(t) + 1
	}
	if a := cl.tenant.limiting(cl.demand()); a != nil {
		wait.Remedies = append(wait.Remedies, fmt.Sprintf("a higher limit (`hostler tenant set %s --limit …`), or the end of some of that tenant's work", a.name))
	}
	c.withGangSeated(cl, func(int) {
		s := c.survey(cl)
		wait.Nodes, wait.Fitting, wait.RuledOut = len(s.nodes), s.fitting, s.ruledOut()
		if nearest, refusals := s.nearestMiss(); nearest != nil && s.fitting == 0 {
			var details, remedies []string
			for _, why := range refusals {
				details, remedies = append(details, strings.Replace(strings.Replace(why.detail, "most free", "free", 1), " on "+nearest.Name+")", ")", 1)), append(remedies, why.remedy)
			}
			wait.NearestMiss = nearest.Name + ", which " + strings.Join(details, " and ")
			wait.Remedies = append(wait.Remedies, strings.Join(remedies, ", and "))
		}
	})
	if wait.Nodes == 0 {
		wait.Remedies = append(wait.Remedies, "a node in the partition (`hostler node set NODE --partition "+cl.Partition+"`)")
	}
	if wait.Place > 0 && !cl.Warm {
		wait.Remedies = append(wait.Remedies, c.rightsThatWouldDo(cl, wait.Fitting == 0 || cl.Gang > 0)...)
	}
	if len(cl.savedOn) > 0 {
		wait.Remedies = append(wait.Remedies, fmt.Sprintf("waiting: room is being saved up for it on %d %s, such as %s", len(cl.savedOn), agree(cl.savedOn, "node", "nodes"), cl.savedOn[0].Name))
	}
	return wait
}

// rightsThatWouldDo tries whether a higher priority, or a reservation, would let the class evict enough.
func (c *Cluster) rightsThatWouldDo(cl *class, lacksRoom bool) (remedies []string) {
	would := func(change func(*claim)) (seated bool) {
		c.Try(c.now, func(*Trial) {
			k := c.claimOf(cl)
			k.mayEvict = true
			if change(&k); cl.Gang > 0 {
				seated = c.seatGang(&k, true)
			} else {
				seated = k.hasPrey() && c.takeRoom(cl.queue[0], &k)
			}
		})
		return seated
	}
	for _, l := range slices.Clone(cl.tenant.levels) {
		if l.priority >= cl.Priority && would(func(k *claim) { k.priority = l.priority + 1 }) {
			remedies = append(remedies, fmt.Sprintf("a priority of %d, which would evict other work of %s", l.priority+1, cl.Tenant))
			break
		}
	}
	if lacksRoom && cl.tenant.reserving(cl.demand()) != cl.tenant && would(func(k *claim) { k.reserving, k.entitled = cl.tenant, true }) {
		total := cl.tenant.used.plus(cl.demand(), 1).API()
		quota := api.Quota{CPU: &total.CPU, Memory: &total.Memory}
		if total.GPU > 0 {
			quota.GPU = &total.GPU
		}
		remedies = append(remedies, fmt.Sprintf("a reservation of %s for %s, which would take back what others have borrowed", quota, cl.Tenant))
	}
	return remedies
}

// Extend says why a running task cannot stay until a time, or "".
func (c *Cluster) Extend(id string, until time.Time) string {
	if t := c.tasks[id]; t != nil && t.node != nil && !t.node.RebootAt.IsZero() && until.After(t.node.RebootAt) {
		return fmt.Sprintf("%s reboots %s", t.node.Name, SpellTime(t.node.RebootAt))
	}
	return ""
}
