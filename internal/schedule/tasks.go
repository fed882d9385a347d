package schedule

import (
	"cmp"
	"container/heap"
	"reflect"
	"slices"
)

type stage uint8

const (
	pending stage = iota
	promised
	running
	stopping
)

// A seat is where a task is.
type seat struct {
	stage  stage
	node   *node
	grants []grant
}

type task struct {
	Task
	class *class
	seat
	// slot is its position in its node's tasks, or in its class's queue.
	slot int

	// touched is the last pass that moved it, and was its stage before that.
	touched uint64
	was     stage
	// evictor and right say why it is stopping, if a pass has decided so.
	evictor *task
	right   Right
}

// Put adds a task, or changes one. Putting it as it is, or as a pass has left it, changes nothing.
func (c *Cluster) Put(spec Task) {
	t := c.tasks[spec.ID]
	if t != nil {
		if spec.Settled.IsZero() && spec.Node == t.Task.Node {
			spec.Settled = t.Settled
		}
		if spec.Heir = spec.Heir && t.Heir; reflect.DeepEqual(t.Task, spec) && t.Request == spec.Request {
			return
		}
		c.breakPromise(t)
		c.account(t, -1)
		defer c.release(t.class)
		defer c.dropUnused(t.node)
	} else {
		t = &task{}
		c.tasks[spec.ID] = t
	}
	t.Task, t.class, t.seat = spec, c.acquire(spec.Request), seat{}
	if spec.Node != "" {
		n := c.node(spec.Node)
		if t.seat = (seat{running, n, n.resolve(spec.Devices)}); spec.Stopping && !spec.Renewing {
			t.stage = stopping
		}
	}
	c.account(t, 1)
	c.note()
}

// Remove forgets a task, if it is known.
func (c *Cluster) Remove(id string) {
	t := c.tasks[id]
	if t == nil {
		return
	}
	c.breakPromise(t)
	c.account(t, -1)
	delete(c.tasks, id)
	c.release(t.class)
	c.dropUnused(t.node)
	c.note()
}

// breakPromise puts a promised task back in the queue, with the rest of its gang.
func (c *Cluster) breakPromise(t *task) {
	if t.stage != promised {
		return
	}
	for _, member := range t.unit() {
		if member.stage == promised {
			c.reseat(member, seat{})
		}
	}
}

// unit returns the tasks that start and stop with one that has a seat, in order.
func (t *task) unit() []*task {
	if t.Request.Gang == 0 {
		return []*task{t}
	}
	return t.class.seatedInOrder()
}

func (c *Cluster) reseat(t *task, to seat) {
	c.account(t, -1)
	t.seat = to
	c.account(t, 1)
}

// account enters a task in every total and index, or with a sign of -1 takes it out.
func (c *Cluster) account(t *task, sign int64) {
	if t.stage == pending {
		t.class.queueUp(t, sign)
		return
	}
	if sign < 0 {
		c.opened++
	}
	if t.node.account(t, sign); t.Leaving {
		return
	}
	t.class.tenant.account(t, sign)
	if t.stage != stopping {
		t.class.workload.count(t.node, int(sign))
		if t.class.seated[t] = true; sign < 0 {
			delete(t.class.seated, t)
		}
	}
}

func (n *node) account(t *task, sign int64) {
	if sign > 0 {
		t.slot, n.tasks = len(n.tasks), append(n.tasks, t)
	} else {
		last := n.tasks[len(n.tasks)-1]
		n.tasks[t.slot], last.slot = last, t.slot
		n.tasks = n.tasks[:len(n.tasks)-1]
	}
	if t.stage == stopping {
		n.stopping.add(t.Request.Needs, sign)
	} else if n.free.add(t.Request.Needs, -sign); !t.Request.Ends && !t.Request.Warm {
		n.lasting.add(t.Request.Needs, sign)
	}
	if t.stage == promised {
		n.promised.add(t.Request.Needs, sign)
	}
	for _, g := range t.grants {
		switch d := &n.devices[g.device]; t.stage {
		case stopping:
			d.stopping += sign * g.milli
		case promised:
			d.promised += sign * g.milli
			fallthrough
		default:
			d.free -= sign * g.milli
		}
	}
	if p := n.partition; p != nil {
		if p.touch(n); t.stage == stopping {
			if p.emptying[n] += int(sign); p.emptying[n] == 0 {
				delete(p.emptying, n)
			}
		}
	}
}

// A queue is a heap of pending tasks.
type queue []*task

func inQueueOrder(a, b *task) int {
	return cmp.Or(falseFirst(!a.Heir, !b.Heir), cmp.Compare(a.Index, b.Index), cmp.Compare(a.ID, b.ID))
}

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return inQueueOrder(q[i], q[j]) < 0 }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].slot, q[j].slot = i, j
}

func (q *queue) Push(element any) {
	t, _ := element.(*task)
	t.slot, *q = len(*q), append(*q, t)
}

func (q *queue) Pop() any {
	(*q)[len(*q)-1] = nil
	*q = (*q)[:len(*q)-1]
	return nil
}

func (cl *class) queueUp(t *task, sign int64) {
	for a := cl.tenant; a != nil; a = a.parent {
		a.pending += int(sign)
	}
	if sign < 0 {
		heap.Remove(&cl.queue, t.slot)
		return
	}
	heap.Push(&cl.queue, t)
	if a := cl.tenant; !cl.listed {
		cl.listed, a.waiting, a.unsorted = true, append(a.waiting, cl), true
		cl.partition.busy[a] = true
	}
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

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
