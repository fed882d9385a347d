package schedule

import (
	"reflect"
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
	// alone holds the task itself, so that a unit of one needs no allocation.
	alone [1]*task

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
		if spec.Settled.IsZero() && spec.Node == t.Node {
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
		t.alone[0] = t
		return t.alone[:]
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
		c.open(t.node, t.class.workload)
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
		t.slot, n.tasks, n.lots = len(n.tasks), append(n.tasks, t), append(n.lots, lotOf(t))
	} else {
		end := len(n.tasks) - 1
		last := n.tasks[end]
		n.tasks[t.slot], n.lots[t.slot], last.slot = last, n.lots[end], t.slot
		n.tasks[end] = nil
		n.tasks, n.lots = n.tasks[:end], n.lots[:end]
	}
	if t.stage == stopping {
		n.stopping.add(t.Request.Needs, sign)
	} else if n.free.add(t.Request.Needs, -sign); !t.Request.Ends && !t.Request.Warm {
		n.lasting.add(t.Request.Needs, sign)
	}
	if t.stage != stopping && (t.Request.Preemptible || t.Request.Warm) {
		n.yielding.add(t.Request.Needs, sign)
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
