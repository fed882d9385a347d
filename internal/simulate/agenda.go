package simulate

import (
	"cmp"
	"container/heap"
	"time"
)

// A phase orders the events of one moment, so that what ends as its node reboots has finished, and what arrives finds the node as it now is.
type phase uint8

const (
	forRenewals phase = iota
	forEnds
	forNodes
	forArrivals
)

type event struct {
	at     time.Time
	phase  phase
	serial int
	// happen is nil once the event is called off.
	happen func()
}

// An agenda is a heap of what is yet to happen.
type agenda struct {
	events  []*event
	serials int
}

func (a *agenda) add(at time.Time, phase phase, happen func()) *event {
	a.serials++
	e := &event{at, phase, a.serials, happen}
	heap.Push(a, e)
	return e
}

// next returns the time of the first event, if there is one.
func (a *agenda) next() (at time.Time, found bool) {
	for ; len(a.events) > 0; heap.Pop(a) {
		if first := a.events[0]; first.happen != nil {
			return first.at, true
		}
	}
	return at, false
}

// play has all happen that is due, and reports whether there was any.
func (a *agenda) play(now time.Time) (played bool) {
	for at, found := a.next(); found && !at.After(now); at, found = a.next() {
		happen := a.events[0].happen
		heap.Pop(a)
		happen()
		played = true
	}
	return played
}

func (a *agenda) Len() int      { return len(a.events) }
func (a *agenda) Swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }

func (a *agenda) Less(i, j int) bool {
	x, y := a.events[i], a.events[j]
	return cmp.Or(x.at.Compare(y.at), cmp.Compare(x.phase, y.phase), cmp.Compare(x.serial, y.serial)) < 0
}

func (a *agenda) Push(element any) {
	e, _ := element.(*event)
	a.events = append(a.events, e)
}

func (a *agenda) Pop() any {
	a.events = a.events[:len(a.events)-1]
	return nil
}
