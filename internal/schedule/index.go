package schedule

import (
	"cmp"
	"hash/fnv"
	"strings"

	"github.com/hostler/hostler/api"
)

// An index holds a partition's nodes in order of their room, once for each set of nodes that requests select.
// A change to a node is only logged, and each view catches up when it is next used.
type index struct {
	views map[selection]*view
	log   []*node
	// read says that a view has seen the end of the log.
	read bool
}

func (p *partition) touch(n *node) {
	if last := len(p.log) - 1; len(p.views) == 0 || last >= 0 && p.log[last] == n && !p.read {
		return
	}
	p.log, p.read = append(p.log, n), false
	// A view that lags by more than there are nodes is quicker to build again than to catch up.
	if keep := len(p.nodes) + 64; len(p.log) > 2*keep {
		cut := len(p.log) - keep
		for selector, v := range p.views {
			if v.seen -= cut; v.seen < 0 {
				delete(p.views, selector)
			}
		}
		p.log = append(p.log[:0], p.log[cut:]...)
	}
}

// A view is a treap of the nodes that are up and pass some filters.
type view struct {
	// suits is that of the class which first needed it.
	suits   []filter
	among   sort
	root    *entry
	entries map[*node]*entry
	seen    int
}

type selection struct {
	selector string
	among    sort
}

func (cl *class) view(among sort) *view {
	p, selector := cl.partition, selection{cl.selector, among}
	v := p.views[selector]
	if v == nil {
		v = &view{suits: cl.suits, among: among, entries: map[*node]*entry{}, seen: len(p.log)}
		p.views[selector] = v
		for n := range p.nodes {
			v.refresh(p, n)
		}
	}
	for _, n := range p.log[v.seen:] {
		v.refresh(p, n)
	}
	v.seen, p.read = len(p.log), true
	return v
}

func (v *view) refresh(p *partition, n *node) {
	e := v.entries[n]
	if e != nil && e.layout == p.layout {
		if now := n.state(); now != e.state || v.among.reach(n, now) != e.reach {
			v.root = v.root.remove(e)
			e.state, e.reach = now, v.among.reach(n, now)
			v.root = v.root.insert(e)
		}
		return
	}
	if e != nil {
		v.root = v.root.remove(e)
		delete(v.entries, n)
	}
	if n.partition == p && n.State == api.NodeUp && v.among.includes(n) && admitted(v.suits, n, nil) {
		e = &entry{position: position{n.state(), n.order, n}, layout: p.layout, weight: mixed(n.order ^ hashText(n.Name))}
		e.reach = v.among.reach(n, e.state)
		v.entries[n], v.root = e, v.root.insert(e)
	}
}

// A state is all of a node that bears on how well a request packs there.
type state struct {
	// room has the largest request for GPUs that would fit, in place of their sum.
	room Resources
	// shape stands for the capacity, and for what is left of each device.
	shape uint64
}

func (n *node) state() state {
	s := state{room: n.room(false), shape: mixed(uint64(n.Capacity[CPU])) ^ mixed(^uint64(n.Capacity[Memory]))}
	s.room[GPU] = n.largestGPU()
	for i := range n.devices {
		s.shape += mixed(uint64(n.devices[i].room(false)) + hashText(n.devices[i].Model)) // a sum, for their order does not matter
	}
	return s
}

func hashText(text string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text)) // a hash takes every write
	return hash.Sum64()
}

// mixed is the last step of SplitMix64.
func mixed(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// A position orders nodes from the fullest to the emptiest. Nodes in one state follow each other.
type position struct {
	state
	order uint64
	node  *node
}

func (n *node) position() position { return position{n.state(), n.order, n} }

func (a *position) compare(b *position) int {
	for r := range a.room {
		if a.room[r] != b.room[r] {
			return cmp.Compare(a.room[r], b.room[r])
		}
	}
	if a.shape != b.shape {
		return cmp.Compare(a.shape, b.shape)
	}
	if a.order != b.order {
		return cmp.Compare(b.order, a.order)
	}
	return strings.Compare(b.node.Name, a.node.Name)
}

type entry struct {
	position
	// reach is the most that a request could get on the node, and most the greatest of each kind in this subtree.
	reach, most Resources
	below       [2]*entry
	weight      uint64
	layout      uint64
}

func (e *entry) total() *entry {
	e.most = e.reach
	for _, child := range e.below {
		if child != nil {
			for r := range e.most {
				e.most[r] = max(e.most[r], child.most[r])
			}
		}
	}
	return e
}

func (e *entry) sideOf(other *entry) int {
	if other.compare(&e.position) < 0 {
		return 0
	}
	return 1
}

func (e *entry) insert(added *entry) *entry {
	if e == nil {
		added.below = [2]*entry{}
		return added.total()
	}
	side := e.sideOf(added)
	child := e.below[side].insert(added)
	if child.weight > e.weight {
		e.below[side] = child.below[1-side]
		child.below[1-side] = e.total()
		return child.total()
	}
	e.below[side] = child
	for r := range e.most {
		e.most[r] = max(e.most[r], added.reach[r])
	}
	return e
}

func (e *entry) remove(removed *entry) *entry {
	if e == removed {
		return join(e.below[0], e.below[1])
	}
	side := e.sideOf(removed)
	e.below[side] = e.below[side].remove(removed)
	for r := range e.most {
		if e.most[r] == removed.reach[r] && e.reach[r] != e.most[r] {
			return e.total()
		}
	}
	return e
}

func join(low, high *entry) *entry {
	switch {
	case low == nil || high == nil:
		return cmp.Or(low, high)
	case low.weight > high.weight:
		low.below[1] = join(low.below[1], high)
		return low.total()
	}
	high.below[0] = join(low, high.below[0])
	return high.total()
}

// A walk visits the nodes that have room for a need, until visit returns false.
type walk struct {
	need Resources
	// from is 0 to start at the fullest, and 1 at the emptiest.
	from  int
	visit func(*position) bool
	// skip, which visit may set, passes over the other nodes in one state.
	skip *state
}

func (w *walk) skips(e *entry) bool { return w.skip != nil && *w.skip == e.state }

func (w *walk) through(e *entry) (more bool) {
	for ; e != nil && e.most.covers(w.need); e = e.below[1-w.from] {
		if w.skips(e) {
			continue // and so would all that comes before it here
		}
		if !w.through(e.below[w.from]) || !w.skips(e) && e.reach.covers(w.need) && !w.visit(&e.position) {
			return false
		}
	}
	return true
}
