package schedule

import (
	"fmt"
	"slices"

	"github.com/hostler/hostler/api"
)

// where completes "on a node" or "in a rack".
func (t tie) where(refused []*node) string {
	switch {
	case t.label == api.LabelNode:
		return ""
	case slices.ContainsFunc(refused, func(n *node) bool { return n.label(t.label) == "" }):
		return " in the same " + t.label + " (the nodes without that label count as one)"
	}
	return " in the same " + t.label
}

type spreads struct {
	tie
	most int
}

func (f spreads) admits(n *node, _ *query) bool { return f.beside(n) < f.most }

// exhausted reports, without looking at any node, that every value of the label has all that it may.
func (f spreads) exhausted(p *partition) bool {
	if f.workload.total < f.most || f.label == api.LabelNode {
		return false
	}
	values, counts := p.byLabel(f.label), f.workload.tally(f.label)
	if len(counts) < len(values) {
		return false
	}
	for value := range values {
		if counts[value] < f.most {
			return false
		}
	}
	return true
}

func (f spreads) explain(refused []*node, _ *query) refusal {
	return refusal{
		"spread", fmt.Sprintf("%s the %d that spread allows%s", agree(refused, "has", "have"), f.most, f.where(refused)),
		fmt.Sprintf("another %s, or a higher spread than {%[1]s: %d}", f.label, f.most),
	}
}

type isNear tie

// founds reports that somebody has to go first: the neighbour has no task yet, and is the class's own workload or waits for it in turn.
func (f isNear) founds(q *query) bool {
	return f.workload.total == 0 && (f.workload == q.workload || slices.ContainsFunc(q.workload.soughtBy, func(t tie) bool { return t.workload == f.workload }))
}

func (f isNear) admits(n *node, q *query) bool { return tie(f).beside(n) > 0 || f.founds(q) }

func (f isNear) explain(refused []*node, _ *query) refusal {
	remedy := fmt.Sprintf("room near %s, or preferred: true", f.workload.spell())
	if f.workload.total == 0 {
		remedy = "an instance of " + f.workload.spell()
	}
	return refusal{"near", fmt.Sprintf("%s no %s%s to be near", agree(refused, "has", "have"), f.workload.spell(), tie(f).where(refused)), remedy}
}

// together returns the filter that keeps a class near its own workload, or the zero one.
func (cl *class) together() isNear {
	for _, f := range cl.needs {
		if near, ok := f.(isNear); ok && near.workload == cl.workload {
			return near
		}
	}
	return isNear{}
}

// isUntried rules out the values of a label at which a gang that keeps together has failed.
type isUntried struct {
	isNear
	tried map[string]bool
}

func (f isUntried) admits(n *node, _ *query) bool { return !f.tried[n.label(f.label)] }

type isApart tie

func (f isApart) admits(n *node, _ *query) bool { return tie(f).beside(n) == 0 }

func (f isApart) explain(refused []*node, _ *query) refusal {
	return refusal{
		"apart", fmt.Sprintf("%s %s%s, from which it must be apart", agree(refused, "has", "have"), f.workload.spell(), tie(f).where(refused)),
		fmt.Sprintf("a %s without %s", f.label, f.workload.spell()),
	}
}

// isNotShunned keeps the apart of other workloads.
type isNotShunned struct{}

func (isNotShunned) shunner(n *node, q *query) int {
	return slices.IndexFunc(q.workload.shunnedBy, func(t tie) bool { return t.beside(n) > 0 })
}

func (f isNotShunned) admits(n *node, q *query) bool { return f.shunner(n, q) < 0 }

func (f isNotShunned) explain(refused []*node, q *query) refusal {
	return isApart(q.workload.shunnedBy[f.shunner(refused[0], q)]).explain(refused, q)
}
