package schedule

import "slices"

// A move is an entry of the journal, by which a search takes back what it has tried.
type move struct {
	task *task
	from seat
}

// A mark is a point in the journal.
type mark struct {
	moves  int
	opened uint64
}

func (c *Cluster) move(t *task, to seat) {
	if t.touched != c.passes {
		t.touched, t.was = c.passes, t.stage
		c.moved = append(c.moved, t)
	}
	c.journal = append(c.journal, move{t, t.seat})
	c.reseat(t, to)
}

func (c *Cluster) mark() mark { return mark{len(c.journal), c.opened} }

func (c *Cluster) undo(to mark) {
	for _, m := range slices.Backward(c.journal[to.moves:]) {
		c.reseat(m.task, m.from)
	}
	c.journal, c.opened = c.journal[:to.moves], to.opened
}
