package state

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// An Event is something that happened. It never changes.
type Event struct {
	api.Event
	// Story is what the first of several like events has in common with the others, and Repeat marks those.
	Story  string `json:"story,omitempty"`
	Repeat bool   `json:"repeat,omitempty"`
}

// Key implements store.Row.
func (e Event) Key() string { return EventKey(e.Sequence) }

// EventKey returns the key of the event with a sequence number.
func EventKey(sequence uint64) string { return fmt.Sprintf("%016d", sequence) }

// An EventGap holds the highest sequence number that has been pruned. Above it there are no gaps.
type EventGap struct {
	Sequence uint64 `json:"sequence"`
}

// Key implements store.Row.
func (EventGap) Key() string { return "last" }

// EventGaps has at most one row.
var EventGaps = store.NewTable[EventGap](Schema, "event-gaps")

// LastEventGap returns the highest sequence number that has been pruned, or 0.
func LastEventGap(v *store.View) uint64 {
	return cmp.Or(EventGaps.Get(v, EventGap{}.Key()), &EventGap{}).Sequence
}

var (
	// EventsByShelf is by tenant and weight, with a space between. A flood fills only its own shelf.
	EventsByShelf = Events.Index(func(e *Event) string {
		switch {
		case e.Echo:
			return e.Tenant + " echoes"
		case e.Severity == api.SeverityInfo:
			return e.Tenant + " news"
		}
		return e.Tenant + " troubles"
	})
	// EventShares holds, by the EventKey of one of the cluster's own events, those that tell tenants their part of it.
	EventShares = Events.Index(func(e *Event) string { return e.causeIf(!e.Echo) })

	eventRepeats  = Events.Index(func(e *Event) string { return e.causeIf(e.Repeat) })
	eventsByStory = Events.Index(func(e *Event) string { return when(e.Story != "", storyAt(e.Story, e.Time)) })
)

func (e *Event) causeIf(condition bool) string {
	if !condition || e.Cause == 0 {
		return ""
	}
	return EventKey(e.Cause)
}

// storyAt parts a story by time, so that a long one is as quick to look up as a short one.
func storyAt(story string, at time.Time) string {
	return story + "@" + strconv.FormatInt(at.Truncate(api.EventFoldWindow).Unix(), 10)
}

// OpeningOf returns the event that has lately begun a story, or nil.
func OpeningOf(v *store.View, story string, now time.Time) *Event {
	for _, at := range []time.Time{now, now.Add(-api.EventFoldWindow)} {
		for _, event := range eventsByStory.Find(v, storyAt(story, at)) {
			if now.Sub(event.Time) < api.EventFoldWindow {
				return event
			}
		}
	}
	return nil
}

// EventsAfter yields the events that follow a sequence number, in order.
func EventsAfter(v *store.View, sequence uint64) iter.Seq[*Event] {
	if sequence < LastEventGap(v) || Events.Get(v, EventKey(sequence)) == nil {
		var later []*Event
		for event := range Events.Each(v) {
			if event.Sequence > sequence {
				later = append(later, event)
			}
		}
		slices.SortFunc(later, func(a, b *Event) int { return cmp.Compare(a.Sequence, b.Sequence) })
		return slices.Values(later)
	}
	return func(yield func(*Event) bool) {
		for next := sequence + 1; ; next++ {
			if event := Events.Get(v, EventKey(next)); event == nil || !yield(event) {
				return
			}
		}
	}
}

// An EventSieve decides what one reader is shown.
type EventSieve struct {
	api.EventChoice
	Ref   string
	Since time.Time
	// Covers picks the tenants, and Sees those that Ref may name instead. The cluster's own events have the empty one.
	Covers, Sees api.Sight
}

// Concerns reports whether an event is about what the sieve's reference names, and whether about that itself and not some workload of a blueprint.
// It goes by names, so that it works for objects that are gone.
func (s EventSieve) Concerns(event *Event) (concerns, closely bool) {
	if s.Ref == "" {
		return s.Covers(event.Tenant), false
	}
	ref, isNamed := strings.CutPrefix(s.Ref, event.Tenant+":")
	if isNamed && !s.Sees(event.Tenant) || !isNamed && !s.Covers(event.Tenant) {
		return false, false
	}
	if ref == "" || strings.HasPrefix(event.Object, ref+"/") {
		return true, false
	}
	closely = ref == event.Object || ref == event.Instance
	if !closely && event.Instance != "" && strings.HasPrefix(event.Object, ref) {
		workload, _, _ := api.SplitInstanceName(event.Object)
		closely = ref == workload
	}
	return closely, closely
}

// Shows reports whether an event is listed. One with a cause is left out only if the same list has that, so no reader misses both.
func (s EventSieve) Shows(v *store.View, event *Event) bool {
	concerns, closely := s.Concerns(event)
	switch {
	case !concerns || !s.Matches(&event.Event) || event.Time.Before(s.Since):
		return false
	case s.Echoes, event.Echo && closely:
		return true
	case event.Cause == 0:
		return !event.Echo || s.NamesRoutine(event.Code)
	}
	cause := Events.Get(v, EventKey(event.Cause))
	if cause == nil {
		return true
	}
	concerns, _ = s.Concerns(cause)
	return !concerns || !s.Matches(&cause.Event)
}

// Counted returns an event with the number of its repeats that the sieve leaves out.
func (s EventSieve) Counted(v *store.View, event *Event) api.Event {
	shown := event.Event
	if _, closely := s.Concerns(event); event.Story != "" && !closely && !s.Echoes {
		shown.Repeats = eventRepeats.Count(v, event.Key())
	}
	return shown
}
