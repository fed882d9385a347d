package schedule

import (
	"time"
)

// pass is what the cluster keeps of the pass that is under way.
type pass struct {
	now                               time.Time
	passes, rounds, searches, serials uint64
	// left is how often it may still serve a class.
	left int
	// effort is that of the search that is under way, and wasted that of all that have failed.
	effort, wasted int
	moved          []*task
	journal        []move
	stuck          []*class
	// passedOver holds the classes that have failed, and waited long enough to have room saved. It outlasts the round,
	// for what is inside a reservation overtakes them before their next turn.
	passedOver []*class
	// exposed and offers are kept only for their memory.
	exposed []*task
	offers  []offer
}

func (c *Cluster) begin(now time.Time) {
	c.passes++
	c.now, c.moved, c.journal, c.stuck = now, c.moved[:0], c.journal[:0], nil
	for _, p := range c.partitions {
		p.settle()
	}
}

// Pass starts and evicts what it can, until it has served most tasks or gangs. It costs nothing if nothing has changed.
func (c *Cluster) Pass(now time.Time, most int) Outcome {
	if !c.changed && (c.again.IsZero() || now.Before(c.again)) {
		return Outcome{Again: c.again}
	}
	c.begin(now)
	c.losses.age(now)
	c.left, c.wasted, c.again = most, 0, time.Time{}
	// One task's place can give another a neighbour, a right or room, so rounds go on until one does nothing.
	for partitions := c.partitionsInOrder(); c.left > 0; {
		version := c.version
		for _, p := range partitions {
			c.round(p)
		}
		c.pardon(c.moved)
		if c.journal = c.journal[:0]; version == c.version {
			break
		}
	}
	c.changed = c.left <= 0
	c.edits++
	return c.outcome()
}

func (c *Cluster) outcome() Outcome {
	outcome := Outcome{More: c.changed, Again: c.again}
	for _, t := range c.moved {
		switch {
		case t.stage == running && t.was != running:
			t.Node, t.Devices, t.Since, t.Heir = t.node.Name, t.node.name(t.grants), c.now, false
			outcome.Started = append(outcome.Started, t.Task)
		case t.stage == stopping && t.was == running:
			t.Stopping = true
			c.losses.add(t, c.now)
			outcome.Evicted = append(outcome.Evicted, Eviction{Task: t.Task, For: t.evictor.Task, Right: t.right})
		}
		t.evictor = nil
	}
	for _, cl := range c.stuck {
		if len(cl.queue) > 0 && !cl.stuck {
			cl.stuck, outcome.Stuck = true, append(outcome.Stuck, cl.queue[0].Task)
		}
	}
	clear(c.moved)
	return outcome
}

func (c *Cluster) round(p *partition) {
	c.rounds++
	c.keepPromises(p)
	p.takeTurns(func(cl *class) bool { return cl.failedIn != c.rounds }, func(cl *class) (served, more bool) {
		if c.left <= 0 {
			return false, false
		}
		if served = c.serve(cl); served {
			c.commit()
			cl.stuck = cl.stuck && len(cl.queue) > 0
		} else {
			c.fail(cl)
		}
		return served, true
	})
}

// commit makes the moves of one serving final.
func (c *Cluster) commit() {
	c.left--
	c.version++
	c.journal = c.journal[:0]
}

func (c *Cluster) fail(cl *class) {
	if cl.failedIn = c.rounds; !cl.stuck {
		c.stuck = append(c.stuck, cl)
	}
	for len(cl.queue) > 0 && cl.queue[0].Heir {
		heir := cl.queue[0]
		c.account(heir, -1)
		heir.Heir = false
		c.account(heir, 1)
	}
	c.considerSaving(cl)
}

// serve gives seats to a class's next task, or to its whole gang, unless that would overtake one for whom room must be saved.
func (c *Cluster) serve(cl *class) bool {
	before := c.mark()
	if !c.seatBatch(cl) {
		return false
	}
	if len(c.passedOver) > 0 {
		c.undo(before)
		if c.saveForPassedOver(); !c.seatBatch(cl) {
			return false
		}
	}
	var seated, losers []*task
	for _, m := range c.journal[before.moves:] {
		switch t := m.task; {
		case t.class == cl:
			seated = append(seated, t)
		case t.stage == pending:
			c.losses.add(t, c.now)
			fallthrough
		case t.stage == stopping:
			losers = append(losers, t)
		}
	}
	var settled time.Time
	if len(losers) > 0 && c.losses.of(seated[0]).count >= settleAfter {
		settled = c.now
	}
	for _, t := range seated {
		t.Saved, t.Settled = len(cl.savedOn) > 0, settled
	}
	if cl.Gang > 0 { // a later member's victims may have made room for an earlier one
		c.pardon(losers)
	}
	c.dropSavings(cl)
	if seated[0].stage == promised && !c.start(seated) {
		cl.partition.promises = append(cl.partition.promises, seated[0])
	}
	return true
}
