package schedule

import (
	"cmp"
	"fmt"
	"slices"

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
