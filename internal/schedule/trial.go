package schedule

import (
	"cmp"
	"time"
)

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

func (t *Trial) add(request *Request) *task {
	alone := *request // a class of its own keeps what it learns from the real one
	alone.Gang = 0
	added := &task{Task: Task{Request: &alone, Heir: true}, class: t.c.acquire(&alone)}
	t.added = append(t.added, added)
	t.c.account(added, 1)
	return added
}

// Place seats one more task, with the evictions that it has a right to. It returns its node, or else why it has none.
func (t *Trial) Place(request *Request) (node, misfit string) { return t.place(request, !request.Warm) }

// PlaceInFreeRoom is Place with no evictions.
func (t *Trial) PlaceInFreeRoom(request *Request) (node, misfit string) {
	return t.place(request, false)
}

func (t *Trial) place(request *Request, mayEvict bool) (node, misfit string) {
	c, added := t.c, t.add(request)
	k := c.claimOf(added.class)
	if k.mayEvict = mayEvict; c.seat(added, &k) {
		return added.node.Name, ""
	}
	return "", cmp.Or(c.overLimit(added.class), c.survey(added.class).summary())
}
