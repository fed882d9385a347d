package schedule

import (
	"cmp"
	"slices"
	"time"
)

// A search that looks at more than costlyEffort nodes and tasks in vain is not repeated for restAfterEffort.
const (
	costlyEffort    = 20_000
	restAfterEffort = time.Second
)

// pass is what the cluster keeps of the pass that is under way.
type pass struct {
	now                     time.Time
	passes, rounds, serials uint64
	// left is how often it may still serve a class.
	left    int
	effort  int
	moved   []*task
	journal []move
	stuck   []*class
	// passedOver holds the classes that have failed in this round, and have waited long enough to have room saved.
	passedOver []*class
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
	c.left, c.again = most, time.Time{}
	// One task's place can give another a neighbour, a right or room, so rounds go on until one does nothing.
	for partitions := c.partitionsInOrder(); c.left > 0; {
		left, opened := c.left, c.opened
		for _, p := range partitions {
			c.round(p)
		}
		c.pardon(c.moved)
		if c.journal = c.journal[:0]; left == c.left && opened == c.opened {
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
	c.passedOver = c.passedOver[:0]
	c.keepPromises(p)
	p.takeTurns(func(cl *class) bool { return cl.failedIn != c.rounds }, func(cl *class) (served, more bool) {
		if c.left <= 0 {
			return false, false
		}
		if served = c.serve(cl); served {
			c.left--
			c.journal, cl.stuck = c.journal[:0], cl.stuck && len(cl.queue) > 0
		} else {
			c.fail(cl)
		}
		return served, true
	})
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

// seatBatch changes nothing if it fails.
func (c *Cluster) seatBatch(cl *class) bool {
	k := c.claimOf(cl)
	k.mayEvict = !cl.Warm && !c.resting(cl)
	c.effort = 0
	var seated bool
	if cl.Gang == 0 {
		seated = c.seat(cl.queue[0], &k)
	} else {
		if seated = cl.fullAt != c.opened && c.seatGang(&k, false); !seated {
			c.noteFull(cl)
			seated = k.mayEvict && k.hasPrey() && c.seatGang(&k, true)
		}
	}
	if !seated && c.effort > costlyEffort && k.mayEvict {
		cl.restUntil = c.now.Add(restAfterEffort)
	}
	return seated
}

// resting reports whether a class's costly searches are put off, and sees to it that they are made up for.
func (c *Cluster) resting(cl *class) bool {
	if lost := c.losses.of(cl.queue[0]); lost.count >= pauseAfter && lost.last.Add(pause).After(cl.restUntil) {
		cl.restUntil = lost.last.Add(pause)
	}
	if !c.now.Before(cl.restUntil) {
		return false
	}
	if c.again.IsZero() || cl.restUntil.Before(c.again) {
		c.again = cl.restUntil
	}
	return true
}

// seat finds a task room that is free, or is about to be, or else takes it.
func (c *Cluster) seat(t *task, k *claim) bool {
	cl := t.class
	if cl.tenant.limiting(cl.Needs) == nil && (cl.fullAt != c.opened || cl.Gang > 0) {
		if c.takeFreeRoom(t, k.query) {
			return true
		}
		if cl.Gang == 0 {
			c.noteFull(cl)
		}
	}
	return k.mayEvict && k.hasPrey() && c.never(cl) == "" && c.takeRoom(t, k)
}

// noteFull spares a class that has found no free room the search, until some may have appeared.
func (c *Cluster) noteFull(cl *class) {
	if !cl.drawn && len(cl.partition.savers) == 0 && len(c.journal) == 0 {
		cl.fullAt = c.opened
	}
}

func (c *Cluster) takeFreeRoom(t *task, q query) bool {
	n := c.choose(t, q)
	if n == nil {
		n, q.soon = c.chooseSoon(q), true
	}
	if n == nil {
		return false
	}
	to := seat{promised, n, n.grant(&q)}
	if !q.soon && q.Gang == 0 && q.tenant.mayHold(q.Needs) {
		to.stage = running
	}
	c.move(t, to)
	return true
}

// seatGang seats all of a class's pending tasks, or none.
func (c *Cluster) seatGang(k *claim, evicting bool) bool {
	cl, before := k.class, c.mark()
	if !evicting && cl.tenant.limiting(k.demand) != nil || c.never(cl) != "" {
		return false
	}
	attempt, needs := *k, cl.needs
	attempt.mayEvict = evicting
	defer func() { cl.needs = needs }()
	for {
		first := cl.queue[0]
		for len(cl.queue) > 0 && c.seat(cl.queue[0], &attempt) {
		}
		if len(cl.queue) == 0 {
			return true
		}
		founded := first.node
		c.undo(before)
		// A gang that keeps together is bound by its first member's place, so another is worth a try.
		at := slices.IndexFunc(needs, func(f filter) bool { near, ok := f.(isNear); return ok && near.workload == cl.workload })
		if founded == nil || at < 0 || len(cl.seated) > 0 {
			return false
		}
		near, _ := needs[at].(isNear)
		var tried isNotAvoided
		for _, n := range cl.partition.byLabel(near.label)[founded.label(near.label)] {
			tried = append(tried, n.Name)
		}
		cl.needs = append(slices.Clip(cl.needs), tried)
	}
}

// start starts promised tasks, all or none, if what they have waited for has gone.
func (c *Cluster) start(unit []*task) bool {
	before := c.mark()
	for _, t := range unit {
		if t.stage != promised {
			continue
		}
		if !t.hasRoomNow() {
			c.undo(before)
			return false
		}
		c.move(t, seat{running, t.node, t.grants})
	}
	c.opened = before.opened
	return true
}

func (t *task) hasRoomNow() bool {
	n := t.node
	return n.room(false).plus(n.promised, 1).covers(t.Request.Needs) && t.class.tenant.mayHold(t.Request.Needs) &&
		!slices.ContainsFunc(t.grants, func(g grant) bool { d := &n.devices[g.device]; return d.room(false)+d.promised < g.milli }) &&
		!slices.ContainsFunc(t.class.needs, func(f filter) bool {
			port, ok := f.(hasPort)
			return ok && port.holder(n, func(other *task) bool { return other != t }) != nil
		})
}

// keepPromises starts the tasks whose room has come free, there or elsewhere.
func (c *Cluster) keepPromises(p *partition) {
	p.promises = slices.DeleteFunc(p.promises, func(t *task) bool {
		if t.stage != promised || c.tasks[t.ID] != t {
			return true
		}
		before, cl := c.mark(), t.class
		switch {
		case slices.ContainsFunc(t.unit(), func(member *task) bool { return member.stage == promised && !c.stillWelcome(member) }):
			for _, member := range t.unit() {
				if member.stage == promised {
					c.move(member, seat{})
				}
			}
		case c.start(t.unit()):
		case cl.Gang > 0:
			return false
		default:
			c.move(t, seat{})
			if !c.takeFreeRoom(t, c.claimOf(cl).query) || t.stage != running {
				c.undo(before)
				return false
			}
		}
		c.left--
		c.journal = c.journal[:0]
		return true
	})
}

// stillWelcome checks what may have changed while a promised task waited, other than room: the time, and its neighbours.
func (c *Cluster) stillWelcome(t *task) bool {
	q := query{class: t.class, now: c.now}
	return !slices.ContainsFunc(t.class.needs, func(f filter) bool {
		switch f.(type) {
		case staysUp, isNear:
			return !f.admits(t.node, &q)
		}
		return false
	})
}

// A Trial tries changes out, and leaves no trace.
type Trial struct {
	c     *Cluster
	added []*task
}

// Try calls try with a trial. The cluster itself must not be used meanwhile.
func (c *Cluster) Try(now time.Time, try func(*Trial)) {
	c.begin(now)
	trial, before := &Trial{c: c}, c.mark()
	try(trial)
	c.undo(before)
	for _, t := range trial.added {
		c.account(t, -1)
		c.release(t.class)
	}
	clear(c.moved)
}

// Stop has a task stop, so that its room can be had.
func (t *Trial) Stop(id string) {
	if stopped := t.c.tasks[id]; stopped != nil && stopped.stage == running {
		t.c.move(stopped, seat{stopping, stopped.node, stopped.grants})
	}
}

// Place seats one more task, with the evictions that it has a right to. It returns its node, or else why it has none.
func (t *Trial) Place(request *Request) (node, misfit string) {
	c := t.c
	alone := *request // a class of its own keeps what it learns from the real one
	alone.Gang = 0
	added := &task{Task: Task{Request: &alone, Heir: true}, class: c.acquire(&alone)}
	t.added = append(t.added, added)
	c.account(added, 1)
	k := c.claimOf(added.class)
	if k.mayEvict = !request.Warm; c.seat(added, &k) {
		return added.node.Name, ""
	}
	return "", cmp.Or(c.overLimit(added.class), c.survey(added.class).summary())
}
