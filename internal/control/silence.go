package control

import (
	"fmt"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// How long a node may be silent before each thing happens. A new leader counts from its own start.
const (
	suspectAfter = 3 * time.Second
	downAfter    = 30 * time.Second
	// unstartedAfter moves an instance that its node has never spoken of, for nothing is lost by that.
	unstartedAfter = 5 * time.Second
	// massLossAfter applies when most nodes fall silent together, which more likely means that the leader is cut off.
	massLossAfter = 5 * time.Minute
	// fenceMargin is added, with 2% for the drift of clocks, to the time at which a node kills an exclusive instance.
	fenceMargin = 2 * time.Second
)

type silence struct {
	since time.Time
	// old marks a node that was down before this term, and announced that the wait for a mass loss was.
	old, announced bool
	// inherited says that the node has not been heard in this term.
	inherited bool
}

// noteReturn starts the count again for the nodes that have not come to a new leader yet, for as long as others keep coming. It may be the leader that is slow.
func (c *Controller) noteReturn(name string) {
	if waited := time.Since(c.regathered); c.silences[name].inherited && waited > 0 && waited < suspectAfter {
		c.regathered = time.Now()
	}
	delete(c.silences, name)
}

func (c *Controller) silenceOf(name string) silence {
	s := c.silences[name]
	if s.inherited {
		s.since = c.regathered
	}
	return s
}

// judgeNode acts on a node's silence: it marks the node, and gives up on its instances as their grace periods end.
func (c *Controller) judgeNode(tx *store.Tx, name string) error {
	c.nodes.cancelAlarm(name)
	node := state.Nodes.Get(tx.View, name)
	if node == nil {
		delete(c.silences, name)
		delete(c.images, name)
		delete(c.newcomers, name)
		c.Generations.forget(name)
	}
	if node == nil || c.connected[name] {
		return nil
	}
	if c.silenceOf(name).since.IsZero() {
		c.silences[name] = silence{since: time.Now()}
	}
	p := &silencePass{c: c, tx: tx, node: node, silent: time.Since(c.silenceOf(name).since)}
	p.tellLoss, p.sharedPatience = sync.OnceValue(func() bool { return c.announceOutage(tx, name) }), sync.OnceValue(p.weighMassLoss)
	// The loss is told before anything that follows from it, even if an instance is less patient than downAfter.
	if p.mark() == api.NodeDown && !p.tellLoss() {
		return nil
	}
	if state.RestoreOf(tx.View).Holding() && !node.Removed {
		return nil
	}
	if p.passed(downAfter) {
		p.sharedPatience() // a mass loss is told even if no instance is due yet
	}
	p.abandonOverdue()
	if node.Removed && state.InstancesByNode.Count(tx.View, name) == 0 {
		state.Nodes.Delete(tx, name)
	}
	return nil
}

// A silencePass is one look at a node that has no link.
type silencePass struct {
	c    *Controller
	tx   *store.Tx
	node *state.Node
	// silent is for how long it has been, and soonest is when the next look is due.
	silent, soonest time.Duration
	// These do their work when first asked. TellLoss reports whether the outage has been announced in full.
	tellLoss       func() bool
	sharedPatience func() time.Duration
}

// passed reports whether the node has been silent for so long, and otherwise has it looked at again when it will have been.
func (p *silencePass) passed(limit time.Duration) bool {
	if left := limit - p.silent; left > 0 && (p.soonest == 0 || left < p.soonest) {
		p.soonest = left
		p.c.nodes.wakeIn(p.node.Name, left)
	}
	return p.silent >= limit
}

// mark stores the state that the silence has come to, and returns it.
func (p *silencePass) mark() api.NodeState {
	node := *p.node
	switch {
	case node.Removed, node.State == api.NodeDown:
	case p.passed(downAfter):
		node.State = api.NodeDown
	case node.State == api.NodeUp && p.passed(suspectAfter):
		node.State = api.NodeSuspect
		p.c.nodeEvent(p.tx, node.Name, api.EventNodeSuspect, "does not answer")
	}
	state.Nodes.Put(p.tx, node)
	return node.State
}

// weighMassLoss returns how long all the node's instances stay, whatever their own patience. That is no time, unless most nodes fell silent with it.
func (p *silencePass) weighMassLoss() time.Duration {
	c, name := p.c, p.node.Name
	c.overdue.Add(name)
	lost, of := c.lostTogether(p.tx.View, name)
	if 2*lost <= of || p.node.Removed {
		return 0
	}
	if of > 1 && p.passed(downAfter) && !c.silences[name].announced {
		c.silences[name] = silence{since: c.silenceOf(name).since, announced: true}
		c.record(p.tx, api.EventNodeWaiting, "", api.Event{
			Object: "node:" + name, Message: fmt.Sprintf("%d of %d nodes fell silent together, so its instances stay for %s", lost, of, api.Duration(massLossAfter)),
		})
	}
	return massLossAfter
}

// abandonOverdue tries the instances' successors in one trial, so that two do not count on the same room.
func (p *silencePass) abandonOverdue() {
	v := p.tx.View
	p.c.scheduling(v, func(m *mirror) {
		m.Try(now(), func(trial *schedule.Trial) {
			for _, instance := range state.InstancesByNode.Find(v, p.node.Name) {
				if !p.tx.Full() && (instance.Lost || p.passed(patienceFor(v, instance, p.node)) && p.passed(p.sharedPatience())) {
					p.abandon(*instance, func() bool {
						trial.Stop(instance.ID)
						elsewhere, _ := trial.Place(m.requestOf(v, instance))
						return elsewhere != ""
					})
				}
			}
		})
	})
}

// lostTogether counts the nodes that fell silent at about the same time as one, among those that were there then.
func (c *Controller) lostTogether(v *store.View, name string) (lost, of int) {
	own := c.silenceOf(name)
	of = state.Nodes.Len(v) - state.NodesUnlinked.Count(v, state.Yes)
	for node := range state.NodesUnlinked.Each(v, state.Yes) {
		switch other := c.silenceOf(node.Name); {
		case node.Removed:
		case c.connected[node.Name] || other.since.Sub(own.since) > downAfter:
			of++
		case other.old == own.old && own.since.Sub(other.since) <= downAfter:
			lost, of = lost+1, of+1
		}
	}
	return lost, of
}

// patienceFor returns how long an instance's node may be silent before the instance is given up.
func patienceFor(v *store.View, instance *state.Instance, node *state.Node) time.Duration {
	spec := &state.Templates.Get(v, instance.Template).Spec
	switch grace := spec.Grace(); {
	case instance.IsIdle() && !node.Removed:
		return min(grace, unstartedAfter)
	case spec.Exclusive && !node.PoweredOff:
		return grace + grace/50 + fenceMargin
	case node.Removed:
		return 0
	case instance.Status.Generation == 0:
		return min(grace, unstartedAfter)
	case instance.Stop:
		return min(grace, downAfter)
	default:
		return grace
	}
}

// abandon frees an instance's index. Its record stays, so that its address is not used again while it may be running.
func (p *silencePass) abandon(instance state.Instance, hasRoomElsewhere func() bool) {
	c, tx, node := p.c, p.tx, p.node
	inUse := !instance.Stop && !instance.IsIdle() && instance.HoldsRoom() && instance.Status.Generation > 0
	if node.Removed || instance.Attached {
		if instance.Precious && !instance.Stop {
			c.instanceEvent(tx, &instance, api.EventVMDeleted, "is given up with its disks, because "+node.Name+" was removed")
		} else if inUse {
			if !p.tellLoss() {
				return
			}
			c.announceLoss(tx, &instance, "is given up with "+node.Name)
		}
		forget(tx, &instance)
		return
	}
	if instance.Lost {
		return
	}
	if !instance.Stop {
		// Giving up costs the instance its files, so it waits until that gains something.
		if instance.Precious || IsTied(tx.View, &instance) || state.IsAhead(tx.View, &instance) || !instance.HoldsRoom() {
			return
		}
		if instance.Leaving || instance.Heard() && instance.Status.State.Finished() {
			if !keepsOthersWaiting(tx.View, &instance) {
				return
			}
		} else if !instance.Job && !instance.Pooled && !hasRoomElsewhere() {
			return
		}
		if inUse && !p.tellLoss() {
			return
		}
		fate := map[bool]string{false: "is placed elsewhere", true: "is given up"}[instance.Pooled]
		c.announceLoss(tx, &instance, fate+", because "+node.Name+" is silent")
	}
	held := !instance.Stop && !instance.Pooled && !instance.Leaving
	instance.Replaced = instance.Replaced || held
	instance.Stop, instance.Leaving, instance.Lost, instance.Withdrawing = true, true, true, false
	state.Instances.Put(tx, instance)
	if held && !instance.Job { // a large service may be resting
		instance.Leaving = false
		succeed(tx, &instance)
	}
}
