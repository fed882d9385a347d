package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// auditPass checks what a pass has decided. If it served only one, before is just what that one saw, and more can be checked.
func auditPass(before, after ledger, outcome Outcome, single bool) error {
	for _, t := range outcome.Started {
		if why := wrongStart(before, after, t, single); why != "" {
			return fmt.Errorf("%s starts on %s despite: %s", t.ID, t.Node, why)
		}
	}
	for id, t := range after.promised {
		others := except(after.planned(), t)
		if why := cmp.Or(after.crowded(t, others), after.repelled(t, others), after.overLimit(t.Request, others)); why != "" {
			return fmt.Errorf("%s is promised %s despite: %s", id, t.Node, why)
		}
	}
	for _, e := range outcome.Evicted {
		why := wrongEviction(before, after, e)
		if why == "" && single {
			why = wrongStanding(before, after, e)
		}
		if why != "" {
			return fmt.Errorf("%s is evicted for %s, but %s", e.Task.ID, e.For.ID, why)
		}
	}
	return nil
}

func ofRequest(tasks []Task, r *Request) []Task {
	return only(tasks, func(t Task) bool { return t.Request == r && !t.Leaving })
}

// unitOf returns those of some tasks that start and stop with one.
func unitOf(t Task, tasks []Task) []Task {
	return only(tasks, func(o Task) bool { return o.ID == t.ID || t.Request.Gang > 0 && o.Request == t.Request && !o.Leaving })
}

func wrongStart(before, after ledger, t Task, single bool) string {
	r, present, planned := t.Request, except(after.present(), t), except(after.planned(), t)
	switch {
	case before.tasks[t.ID].Node != "":
		return "it had started before"
	case r.Gang > 0 && len(ofRequest(planned, r))+1 < r.Gang:
		return "its gang is not whole"
	case r.Gang > 0 && len(ofRequest(slices.Collect(maps.Values(after.promised)), r)) > 0:
		return "some of its gang are only promised"
	case single && before.promised[t.ID].ID == "" && after.lonely(t, planned) && after.lonely(t, before.planned()):
		return "near"
	}
	return cmp.Or(after.unsuited(r, after.nodes[t.Node]), after.crowded(t, present), after.crowded(t, planned), after.repelled(t, planned), after.overLimit(r, present))
}

func wrongEviction(before, after ledger, e Eviction) string {
	victim, claimant := e.Task.Request, e.For.Request
	was, planned := before.tasks[e.Task.ID], after.planned()
	switch {
	case was.Node == "" || was.Stopping || was.Renewing || was.Leaving:
		return "it was not simply running"
	case !before.answers(was.Node):
		return "its node does not answer"
	case victim.Gang > 0 && len(only(ofRequest(planned, victim), func(t Task) bool { return before.tasks[t.ID].Node != "" })) > 0:
		return "the rest of its gang stays"
	case e.Right != ByReservation && !was.Settled.IsZero() && !claimant.Arrival.After(was.Settled):
		return "it was settled"
	case claimant.Warm || claimant.Partition != victim.Partition:
		return "that can have no claim on it"
	}
	if !slices.ContainsFunc(unitOf(was, before.planned()), func(t Task) bool {
		blocked := cmp.Or(after.crowded(t, planned), after.repelled(t, planned), after.overLimit(victim, planned)) != ""
		planned = append(planned, t)
		return blocked
	}) {
		return "it could have stayed"
	}
	var right bool
	if victim.Tenant == claimant.Tenant || victim.Warm {
		right = victim.Warm && e.Right == OverIdle || !victim.Warm && e.Right == ByPriority && victim.Priority < claimant.Priority
	} else {
		ours, theirs := before.fork(claimant, victim)
		order := cmp.Compare(before.shareOf(ours[0]).RankOrDefault(), before.shareOf(theirs[0]).RankOrDefault())
		right = e.Right == ByReservation || victim.Preemptible && (e.Right == ByRank && order < 0 || e.Right == ByShare && order == 0 && !was.Saved)
	}
	if !right {
		return "not by the right that is stated"
	}
	return ""
}

// wrongStanding checks the rights that depend on what the tenants use.
func wrongStanding(before, after ledger, e Eviction) string {
	victim, claimant := e.Task.Request, e.For.Request
	if len(unitOf(e.For, after.planned())) == 0 {
		return "that has no seat"
	} else if e.Right == OverIdle || e.Right == ByPriority {
		return ""
	}
	ours, theirs := before.fork(claimant, victim)
	planned := before.planned()
	gone := only(except(planned, after.planned()...), func(t Task) bool { return t.Request.Tenant == victim.Tenant && !t.Request.Warm })
	newcomers := len(except(unitOf(e.For, after.planned()), planned...))
	// Whichever of the tenant's victims went last must still have deserved it without the others.
	last := func(deserves func(t Task, without []Task) bool) bool {
		return deserves(e.Task, except(planned, unitOf(e.Task, planned)...)) && slices.ContainsFunc(gone, func(t Task) bool { return deserves(t, except(planned, gone...)) })
	}
	switch {
	case !last(func(t Task, without []Task) bool {
		return before.borrows(theirs, t.Request, append(without, unitOf(t, planned)...))
	}):
		return "it was inside a reservation"
	case e.Right == ByReservation && !before.reserves(ours, claimant, newcomers, planned) && !before.outranks(claimant, newcomers, planned):
		return "that is not inside a reservation"
	case e.Right == ByShare && !last(func(_ Task, without []Task) bool {
		return before.excessOf(theirs[0], without) >= before.excessOf(ours[0], planned)-1e-9
	}):
		return "it would have been started first"
	}
	return ""
}

// auditRest checks that nothing waits which should not, when all has come to rest. Saving holds the partitions, and the tenants in them, where room is being saved up.
func (l ledger) auditRest(saving map[string]bool) error {
	planned, waiting := l.planned(), l.waiting()
	if len(l.promised) > 0 {
		return fmt.Errorf("%v wait for nobody", slices.Collect(maps.Keys(l.promised)))
	}
	seen := map[*Request]bool{}
	for _, t := range waiting {
		r, batch := t.Request, unitOf(t, waiting)
		if seen[r] || len(batch)+len(ofRequest(planned, r)) < r.Gang {
			continue
		}
		seen[r] = true
		if !saving[r.Partition] && l.roomFor(batch, planned) {
			return fmt.Errorf("%s waits, though there is room", t.ID)
		}
		if !saving[r.Partition+" "+r.Tenant] && l.outranks(r, len(batch), planned) && len(r.Near) == 0 && l.roomByReservation(batch, planned) {
			return fmt.Errorf("%s waits, though its reservation could be met", t.ID)
		}
	}
	return nil
}

// roomFor tries every node for the first task, and then the first that will do for each other.
func (l ledger) roomFor(batch, others []Task) bool {
	names := slices.Sorted(maps.Keys(l.nodes))
	return slices.ContainsFunc(names, func(first string) bool {
		seated, among := slices.Clone(others), []string{first}
		for _, t := range batch {
			at := slices.IndexFunc(among, func(node string) bool { return l.fits(l.seatOn(t, node, seated), seated) })
			if at < 0 {
				return false
			}
			seated, among = append(seated, l.seatOn(t, among[at], seated)), names
		}
		return true
	})
}

// roomByReservation reports whether a batch would fit on one node without the tasks there that are borrowers, whichever go first.
func (l ledger) roomByReservation(batch, planned []Task) bool {
	r := batch[0].Request
	for name, n := range l.nodes {
		takeable := func(t Task, among []Task) bool {
			if t.Request.Partition != r.Partition || slices.ContainsFunc(unitOf(t, planned), func(t Task) bool { return t.Renewing || t.Leaving || !l.answers(t.Node) }) {
				return false
			} else if t.Request.Warm || t.Request.Tenant == r.Tenant {
				return t.Request.Warm
			}
			_, theirs := l.fork(r, t.Request)
			return l.borrows(theirs, t.Request, among)
		}
		var loose []Task
		for _, t := range planned {
			if (t.Node == name || len(batch) > 1) && takeable(t, planned) {
				loose = append(loose, unitOf(t, planned)...)
			}
		}
		gone := only(loose, func(t Task) bool {
			return t.Node == name && takeable(t, append(except(planned, loose...), unitOf(t, planned)...))
		})
		alone := l
		alone.nodes = map[string]Node{}
		for other, spec := range l.nodes {
			if other != n.Name {
				spec.Partition = "elsewhere"
			}
			alone.nodes[other] = spec
		}
		if l.overLimit(&Request{Tenant: r.Tenant, Partition: r.Partition, Needs: Resources{}.plus(r.Needs, int64(len(batch)))}, planned) == "" && alone.roomFor(batch, except(planned, gone...)) {
			return true
		}
	}
	return false
}
