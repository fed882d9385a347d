package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// assessMachines adds to a blueprint's progress a step for each group that it declares, or still has machines of. The blueprint may be nil.
func assessMachines(v *store.View, operation *state.Operation, blueprint *state.Blueprint, p *progress) {
	if state.Providers.Len(v) == 0 || !slices.Contains([]api.OperationKind{"", api.OperationApply, api.OperationRollback, api.OperationDestroy}, operation.Kind) {
		return
	}
	groups := groupsOf(v, blueprint)
	for _, m := range state.MachinesByBlueprint.Find(v, operation.Subject()) {
		if !slices.ContainsFunc(groups, func(g *group) bool { return g.Workload == m.Group }) {
			groups = append(groups, &group{Workload: m.Group, v: v})
		}
	}
	var stuck string
	for _, g := range groups {
		waiting, hopeless := g.obstacle()
		if waiting != "" && state.RestoreOf(v).Open() {
			waiting, hopeless = restoreIsOpen, true
		}
		step := api.Step{Workload: g.Workload.Workload, Ready: min(len(g.machines(serves)), g.least), Count: g.least, Done: waiting == "", Waiting: waiting}
		p.steps = append(slices.DeleteFunc(p.steps, func(other api.Step) bool { return other.Workload == step.Workload && blueprint == nil }), step)
		if hopeless {
			stuck = cmp.Or(stuck, waiting)
		} else {
			p.waiting.cause = cmp.Or(p.waiting.cause, waiting)
		}
	}
	// A blueprint that is being destroyed may yet take its volumes along.
	if p.waiting.cause == "" && (blueprint == nil || !blueprint.Deleting) {
		p.failure.cause = cmp.Or(p.failure.cause, stuck)
	}
	p.waiting.cause = cmp.Or(p.waiting.cause, stuck)
}

// obstacle says why the group is not yet as it is declared, or "", and whether waiting is of no use.
func (g *group) obstacle() (why string, hopeless bool) {
	all, ready := g.machines(func(*state.Machine) bool { return true }), len(g.machines(serves))
	old := g.machines(g.awaitsReplacement)
	if len(g.machines(counts)) > g.most {
		return g.Name() + " has too many machines", false
	}
	for _, m := range all {
		if m.OnItsWay() && (ready < g.least || m.Replaces != "") {
			return fmt.Sprintf("%s is %s%s", m.Name, m.State, because(true, m.Reason)), false
		}
	}
	if ready < g.least {
		hindrance, hopeless := g.hindrance()
		return fmt.Sprintf("%s has %d of %d machines%s", g.Name(), ready, g.least, because(true, hindrance)), hopeless
	}
	for _, m := range all {
		// What a group lets go of in its daily work is not waited for, nor is a dead machine that it has done without.
		if leaving := m.State == api.MachineDraining || isDeleting(m); leaving && (g.shape == "" || m.Joined && !m.Dead && (g.isOutdated(m) || len(all) > g.most)) {
			why = fmt.Sprintf("%s is %s%s", m.Name, m.State, because(true, MachineStatus(g.v, m, false).Reason))
			if hopeless = m.Failures >= hopelessLaunches || !isDeleting(m) && dataOn(g.v, m.Name) != ""; !hopeless {
				return why, false
			}
		}
	}
	if len(old) > 0 {
		hindrance, hopeless := g.hindrance()
		return old[0].Name + " waits for its replacement" + because(true, hindrance), hopeless
	}
	return why, hopeless
}
