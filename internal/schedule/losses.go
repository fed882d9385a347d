package schedule

import "time"

// Rights can form a circle. A tenant's small task takes back its reservation, gives way to a large one of a higher
// priority, which is beyond the reservation, and so gives way to the other tenant again. No rule for a single eviction
// sees that, so the cluster remembers who has lost a seat, and ends the circle where it comes round.
const (
	// A task that takes room after settleAfter losses is Settled.
	settleAfter = 2
	// A reservation may evict even a settled task. After pauseAfter losses, a task waits for a pause before it evicts.
	pauseAfter = 8
	pause      = time.Minute
	// Losses are forgotten when there has been none for between one and two of these.
	lossMemory = time.Hour
)

// An identity is what a task has in common with the one that is queued in its place.
type identity struct {
	workload string
	index    int
}

func (t *Task) identity() identity { return identity{t.Request.Workload, t.Index} }

type loss struct {
	count int
	last  time.Time
}

// losses has two generations, so that forgetting needs no sweep.
type losses struct {
	recent, earlier map[identity]loss
	since           time.Time
}

func (l *losses) of(t *task) loss {
	if found, ok := l.recent[t.identity()]; ok {
		return found
	}
	return l.earlier[t.identity()]
}

func (l *losses) add(t *task, now time.Time) { l.recent[t.identity()] = loss{l.of(t).count + 1, now} }

func (l *losses) age(now time.Time) {
	switch passed := now.Sub(l.since); {
	case passed >= 2*lossMemory || l.recent == nil:
		*l = losses{recent: map[identity]loss{}, since: now}
	case passed >= lossMemory:
		*l = losses{recent: map[identity]loss{}, earlier: l.recent, since: now}
	}
}
