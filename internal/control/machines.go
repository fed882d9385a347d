package control

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A machinePass is one transaction's look at all machines. It decides, and the keeper then calls the providers.
type machinePass struct {
	*keeper
	tx *store.Tx
	alarm
	// wanted is as from wantedMachines.
	wanted   map[string]int
	launches []Launch
	welcomed bool
}

func (r *machinePass) run() {
	v := r.tx.View
	for _, name := range r.worked.Take() {
		delete(r.idleSince, name)
	}
	groups, byKey := allGroups(v, nil), map[string]*group{}
	for _, g := range groups {
		byKey[g.WorkloadKey()] = g
	}
	for _, listed := range state.Machines.All(v) {
		if m := state.Machines.Get(v, listed.Name); !r.tx.Full() && m.State != api.MachineDeleting {
			r.follow(*m, byKey[m.Group.WorkloadKey()])
		}
	}
	for _, g := range groups {
		if !r.tx.Full() {
			r.shrink(g)
			r.renew(g)
			r.fill(g)
		}
	}
	for p := range state.Providers.Each(v) {
		r.due(p.RetryAt())
	}
}

// follow takes a machine as far as its node has come. Its group is nil if no blueprint declares that any more.
func (r *machinePass) follow(m state.Machine, g *group) {
	v := r.tx.View
	node := state.Nodes.Get(v, m.Name)
	member := node != nil && !node.Removed
	switch {
	case m.OnItsWay() && hasCome(v, &m):
		r.welcome(m, node)
	case m.OnItsWay() && g == nil:
		r.dismiss(m, "its group is gone")
	case m.OnItsWay() && r.due(m.Deadline):
		late := fmt.Sprintf("it has not joined within %s%s", api.Duration(m.Deadline.Sub(m.Created)), because(true, m.Reason))
		r.c.failLaunch(r.tx, m, late, cmp.Or(m.Problem, late))
	case m.State == api.MachineLaunching && !r.isCalling(m.Name) && !member:
		// Nobody will hear how that call has ended. If it makes the machine after all, a sweep finds it.
		r.c.machineEvent(r.tx, &m, api.EventMachineFailed, "is given up, because the leader has changed during its launch")
		r.c.condemn(r.tx, m, "the leader has changed during its launch")
	case m.OnItsWay():
	case !member:
		r.c.condemn(r.tx, m, "its node has been removed")
	default:
		r.tend(m, node, g)
	}
}

// hasCome reports whether a machine's node can take work, or has.
func hasCome(v *store.View, m *state.Machine) bool {
	node := state.Nodes.Get(v, m.Name)
	return node != nil && !node.Removed && (node.Linked || state.InstancesByNode.Count(v, m.Name)+state.VolumesByNode.Count(v, m.Name) > 0)
}

func (r *machinePass) welcome(m state.Machine, node *state.Node) {
	r.welcomed = true
	p, is := *state.Providers.Get(r.tx.View, m.Provider), node.Machine
	if p.Failures > 0 {
		r.c.event(r.tx, api.EventProviderRecovered, "", p.Object(), m.Name+" has joined")
	}
	p.Failures, p.Failed, p.Problem, p.Measured = 0, time.Time{}, "", cloned(p.Measured)
	p.Measured[m.Size] = state.Hardware{MilliCPU: is.MilliCPU, Memory: is.Memory, Disk: is.Disk, Architecture: is.Architecture, Traits: is.Traits, Devices: is.Devices}
	state.Providers.Put(r.tx, p)
	if old := state.Machines.Get(r.tx.View, m.Replaces); old != nil && old.State == api.MachineReady {
		r.dismiss(*old, m.Name+" replaces it")
	}
	state.JoinTokens.Delete(r.tx, m.Token)
	m.State, m.Joined, m.Deadline = api.MachineReady, true, time.Time{}
	m.Reason, m.Problem, m.Replaces, m.Token = "", "", "", ""
	state.Machines.Put(r.tx, m)
	r.c.machineEvent(r.tx, &m, api.EventMachineReady, fmt.Sprint("has joined after ", api.Duration(time.Since(m.Created).Round(time.Second))))
}

// tend looks after a machine that is a node. Only its node's silence counts as its death, and nothing that a provider says.
func (r *machinePass) tend(m state.Machine, node *state.Node, g *group) {
	v, patience := r.tx.View, api.DefaultDeadAfter
	if g != nil {
		patience = g.spec.DeadAfter
	}
	if r.c.silences[m.Name].announced { // most nodes have fallen silent with it
		patience = max(patience, api.Duration(massLossAfter))
	}
	if !node.Reboot.Ordered.IsZero() {
		patience = max(patience, api.Duration(link.RebootPatience))
	}
	// An admin who has frozen or drained it may have shut it down on purpose.
	down := node.State == api.NodeDown && (m.State != api.MachineReady || node.Reboot.Resume || !node.Frozen && !node.Draining)
	if !down {
		delete(r.downSince, m.Name)
	} else if r.downSince[m.Name].IsZero() {
		r.downSince[m.Name] = time.Now()
	}
	dead := down && (m.Dead || r.due(r.downSince[m.Name].Add(patience.Std())))
	if dead && !m.Dead {
		r.c.machineEvent(r.tx, &m, api.EventMachineFailed, fmt.Sprint("is taken for dead, because its node has been down for ", patience))
	}
	m.Dead = dead
	state.Machines.Put(r.tx, m)
	busy := workOn(v, m.Name) > 0
	deletable := (dead || !busy) && holdOn(v, m.Name) == ""
	if busy || !deletable || node.Condition() != api.NodeUp {
		delete(r.idleSince, m.Name)
	} else if r.idleSince[m.Name].IsZero() {
		r.idleSince[m.Name] = time.Now()
	}
	switch draining := m.State == api.MachineDraining; {
	case dead && deletable && r.isPastGrace(m.Name) && (g == nil || !g.awaitsSuccessor(&m)):
		r.c.condemn(r.tx, m, "it is dead")
	case draining && deletable && !busy:
		r.c.condemn(r.tx, m, m.Reason)
	case draining:
		setDraining(r.tx, m.Name, true) // even if somebody has resumed it
	case g == nil:
		r.dismiss(m, "its group is gone")
	case node.Spent && !busy:
		r.dismiss(m, "its one instance has ended")
	case m.Whole && g.isOutdated(&m):
		r.dismiss(m, "its group has changed")
	}
}

// isPastGrace reports whether every instance of a node that is down has had its reschedule_after.
func (r *machinePass) isPastGrace(node string) bool {
	for instance := range state.InstancesByNode.Each(r.tx.View, node) {
		if instance.HoldsRoom() && !instance.Stop && !r.due(r.downSince[node].Add(state.Templates.Get(r.tx.View, instance.Template).Spec.Grace()-downAfter)) {
			return false
		}
	}
	return true
}

// awaitsSuccessor reports whether a dead machine had better stay: none of its provider's is heard, so it may be we who are cut off, and it may
// still run a service that has no other place. That service has a new machine asked for, so this one goes if its room is needed for that.
func (g *group) awaitsSuccessor(m *state.Machine) bool {
	for other := range state.MachinesByProvider.Each(g.v, m.Provider) {
		if node := state.Nodes.Get(g.v, other.Name); node != nil && node.Linked {
			return false
		}
	}
	s := supplyOf(g.v, state.Providers.Get(g.v, m.Provider), m.Size)
	return g.most > 0 && s.room+s.returning+s.unjoined > 0 && len(strandedOn(g.v, state.Nodes.Get(g.v, m.Name))) > 0
}

// dismiss has a machine drained, and so deleted.
func (r *machinePass) dismiss(m state.Machine, reason string) {
	if m.OnItsWay() {
		if state.InstancesByNode.Count(r.tx.View, m.Name) == 0 {
			r.c.condemn(r.tx, m, reason)
		}
		return
	}
	m.State, m.Reason = api.MachineDraining, reason
	state.Machines.Put(r.tx, m)
	setDraining(r.tx, m.Name, true)
	r.c.machineEvent(r.tx, &m, api.EventMachineDraining, "is drained, because "+reason)
}

func setDraining(tx *store.Tx, name string, draining bool) {
	if node, err := state.FindNode(tx.View, name); err == nil {
		node.Draining, node.Reboot.Resume = draining, false
		state.Nodes.Put(tx, node)
	}
}

// condemn locks a machine out, and has its provider delete it. That is never taken back.
func (c *Controller) condemn(tx *store.Tx, m state.Machine, reason string) {
	if node := state.Nodes.Get(tx.View, m.Name); node != nil && !node.Removed {
		c.lockOut(tx, *node, false)
	}
	state.JoinTokens.Delete(tx, m.Token)
	m.State, m.Reason, m.Token, m.Replaces = api.MachineDeleting, reason, "", ""
	state.Machines.Put(tx, m)
}

// failLaunch gives a machine up. The reason is for its tenant, and the cause only for a cluster admin.
func (c *Controller) failLaunch(tx *store.Tx, m state.Machine, reason, cause string) {
	c.machineEvent(tx, &m, api.EventMachineFailed, "is given up: "+reason)
	c.backOff(tx, &m, cause)
	c.condemn(tx, m, reason)
}

// backOff counts the launches that were under way together as one failure.
func (c *Controller) backOff(tx *store.Tx, m *state.Machine, cause string) {
	p := *state.Providers.Get(tx.View, m.Provider)
	if m.Created.After(p.Failed) {
		p.Failures++
	}
	p.Failed, p.Problem = now(), clipped(cause)
	state.Providers.Put(tx, p)
	c.event(tx, api.EventProviderFailing, "", p.Object(), m.Name+": "+cause)
}

func (c *Controller) machineEvent(tx *store.Tx, m *state.Machine, kind api.EventKind, message string) {
	if m.Group.Blueprint == "" {
		c.event(tx, kind, "", "provider:"+m.Provider, m.Name+" "+message)
		return
	}
	c.event(tx, kind, m.Group.Tenant, m.Group.Name(), m.Name+" "+message)
}
