//go:build linux && soak

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/hostler/hostler/api"
)

type verb string

const (
	applied   verb = "applied"
	read      verb = "read"
	granted   verb = "granted"
	inspected verb = "inspected"
	released  verb = "released"
)

// A step is what one answer says of one object: a blueprint, an instance, or the key of a request for a lease.
type step struct {
	verb   verb
	object string
	// value is a blueprint's content, or a lease's ID.
	value   string
	version int
	ended   bool
}

func stepsOf(verb verb, key string, lease api.Lease) []step {
	steps := []step{{verb: verb, object: key, value: lease.ID, ended: lease.State.Ended()}}
	for _, instance := range lease.Instances {
		steps = append(steps, step{verb: verb, object: instance.ID, value: lease.ID, ended: lease.State.Ended()})
	}
	return steps
}

type objectState struct {
	value   string
	version int
	ended   bool
}

// follow is the specification: whether a single machine that never fails could give an answer, and its state afterwards.
func (was objectState) follow(s step) (bool, objectState) {
	is := objectState{s.value, s.version, s.ended}
	switch s.verb {
	case applied:
		return is.version == was.version+1, is
	case read:
		return is == was, is
	case granted:
		if was.value == "" {
			return true, is
		}
	case released:
		return is.value == was.value && is.ended, is
	}
	// A lease may fail at any moment, but never comes back.
	return is.value == was.value && (is.ended || !was.ended), is
}

var model = porcupine.Model{
	Init: func() any { return objectState{} },
	Step: func(state, input, _ any) (bool, any) { return state.(objectState).follow(input.(step)) },
}

// A history holds every acknowledged answer, with when it was asked for and when it came.
type history struct {
	began time.Time
	// era counts how often the blueprints have been made anew.
	era int

	mu       sync.Mutex
	byObject map[string][]porcupine.Operation
	answers  int
}

// begin is called before a request, and record after its answer.
func (h *history) begin() (record func(...step)) {
	call := time.Since(h.began)
	return func(steps ...step) { h.add(call, time.Since(h.began), steps...) }
}

func (h *history) add(call, answer time.Duration, steps ...step) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.answers++; h.byObject == nil {
		h.byObject = map[string][]porcupine.Operation{}
	}
	for _, s := range steps {
		object := s.object
		if s.verb == applied || s.verb == read {
			object = fmt.Sprint(object, " in era ", h.era)
		}
		h.byObject[object] = append(h.byObject[object], porcupine.Operation{Input: s, Call: int64(call), Return: int64(answer)})
	}
}

// faults describes, for each object whose answers fit no order, those around the first that does not fit.
func (h *history) faults() (faults []string) {
	for _, object := range slices.Sorted(maps.Keys(h.byObject)) {
		operations := h.byObject[object]
		if porcupine.CheckOperations(model, operations) {
			continue
		}
		_, info := porcupine.CheckOperationsVerbose(model, operations, 0)
		fitting := 0
		for _, order := range info.PartialLinearizations()[0] {
			fitting = max(fitting, len(order))
		}
		var text strings.Builder
		for _, o := range operations[max(fitting-10, 0):min(fitting+20, len(operations))] {
			fmt.Fprintf(&text, "\n%s to %s: %+v", h.began.Add(time.Duration(o.Call)).Format(time.StampMilli), h.began.Add(time.Duration(o.Return)).Format(time.StampMilli), o.Input)
		}
		faults = append(faults, "the history of "+object+" is not linearizable:"+text.String())
	}
	return faults
}

func (h *history) check(t *testing.T) {
	for _, fault := range h.faults() {
		t.Error(fault)
	}
}

func (h *history) String() string {
	return fmt.Sprintf("%d answers on %d objects", h.answers, len(h.byObject))
}

func TestSoakModelTellsBrokenHistories(t *testing.T) {
	first, second := step{verb: applied, value: "a", version: 1}, step{verb: applied, value: "b", version: 2}
	grant, release := step{verb: granted, value: "a"}, step{verb: released, value: "a", ended: true}
	for name, c := range map[string]struct {
		steps  []step
		faults int
	}{
		"applies":                {[]step{first, second, {verb: read, value: "b", version: 2}}, 0},
		"a lease":                {[]step{grant, grant, release, {verb: inspected, value: "a", ended: true}}, 0},
		"a lost apply":           {[]step{first, second, {verb: applied, value: "c", version: 2}}, 1},
		"an apply made twice":    {[]step{first, {verb: applied, value: "b", version: 3}}, 1},
		"a stale read":           {[]step{first, second, {verb: read, value: "a", version: 1}}, 1},
		"a second lease":         {[]step{grant, release, {verb: granted, value: "b"}}, 1},
		"a lease that came back": {[]step{grant, release, {verb: inspected, value: "a"}}, 1},
	} {
		var h history
		for i, s := range c.steps {
			h.add(time.Duration(2*i), time.Duration(2*i+1), s)
		}
		if faults := h.faults(); len(faults) != c.faults {
			t.Errorf("%s has the faults %q", name, faults)
		}
	}
}
