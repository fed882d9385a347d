// Package history keeps a day of measures in memory, in a size that is fixed for each thing and bounded for all.
package history

import (
	"maps"
	"math"
	"sync"
	"time"
)

// A Span is a length of the past, in steps.
type Span struct {
	Name  string
	Step  time.Duration
	Steps int
}

// Spans holds those that are kept, the finest first.
var Spans = [...]Span{{"10m", 5 * time.Second, 120}, {"1h", 30 * time.Second, 120}, {"24h", 10 * time.Minute, 144}}

func (s Span) stepAt(at time.Time) int64 { return at.Unix() / int64(s.Step.Seconds()) }

// A Table holds the same measures of many things, by key.
type Table struct {
	most, levels, width int

	mu     sync.Mutex
	tracks map[string]*track
	wishes uint64
}

// A track is one thing's history. Values holds a ring of steps for each span, and in each step its measures, of which the first is NaN if it is empty.
type track struct {
	values []float32
	// latest is the number of the step that each ring is at, and samples how many have gone into that.
	latest  [len(Spans)]int64
	samples [len(Spans)]int32
	// wanted is higher the more recently somebody has asked for it.
	wanted uint64
}

// NewTable returns a table for up to most things. Each has levels, of which a step keeps the mean, and after those counts, of which it keeps the sum.
func NewTable(most, levels, counts int) *Table {
	return &Table{most: most, levels: levels, width: levels + counts, tracks: map[string]*track{}}
}

func (t *Table) add(key string) *track {
	steps := 0
	for _, span := range Spans {
		steps += span.Steps
	}
	t.tracks[key] = &track{values: make([]float32, steps*t.width)}
	return t.tracks[key]
}

func (t *Table) cells(k *track, span int, step int64) []float32 {
	at := int(step % int64(Spans[span].Steps))
	for _, finer := range Spans[:span] {
		at += finer.Steps
	}
	return k.values[at*t.width:][:t.width]
}

// Record adds a sample of each measure. A new thing gets no history while the table is full.
func (t *Table) Record(key string, at time.Time, sample ...float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := t.tracks[key]
	if k == nil && len(t.tracks) >= t.most {
		return
	} else if k == nil {
		k = t.add(key)
	}
	for span := range Spans {
		step := Spans[span].stepAt(at)
		t.advance(k, span, step)
		k.samples[span]++
		for i, cells := 0, t.cells(k, span, step); i < t.width; i++ {
			switch value := float32(sample[i]); {
			case k.samples[span] == 1:
				cells[i] = value
			case i < t.levels:
				cells[i] += (value - cells[i]) / float32(k.samples[span])
			default:
				cells[i] += value
			}
		}
	}
}

// advance empties the steps between a ring's latest and another, which is earlier if the clock has been set back.
func (t *Table) advance(k *track, span int, step int64) {
	if step == k.latest[span] {
		return
	}
	from, to := min(step, k.latest[span]), max(step, k.latest[span])
	for passed := max(from, to-int64(Spans[span].Steps)) + 1; passed <= to; passed++ {
		t.cells(k, span, passed)[0] = float32(math.NaN())
	}
	k.latest[span], k.samples[span] = step, 0
}

// Want makes sure that a thing is recorded from now on. In a full table, it takes the place of the one that has not been wanted for longest.
func (t *Table) Want(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.tracks[key] == nil {
		if len(t.tracks) >= t.most {
			victim, least := "", uint64(math.MaxUint64)
			for other, k := range t.tracks {
				if k.wanted < least {
					victim, least = other, k.wanted
				}
			}
			delete(t.tracks, victim)
		}
		t.add(key)
	}
	t.wishes++
	t.tracks[key].wanted = t.wishes
}

// Keep forgets the things that no longer exist.
func (t *Table) Keep(exists func(key string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.tracks, func(key string, _ *track) bool { return !exists(key) })
}

// A Step holds the measures from its Time on, or nil.
type Step struct {
	Time   int64
	Values []float64
}

// Read returns every step of one of Spans, up to now.
func (t *Table) Read(key string, span int, now time.Time) []Step {
	t.mu.Lock()
	defer t.mu.Unlock()
	k, s := t.tracks[key], Spans[span]
	steps := make([]Step, s.Steps)
	for i := range steps {
		step := s.stepAt(now) - int64(s.Steps-1-i)
		steps[i].Time = step * int64(s.Step.Seconds())
		if k == nil || step > k.latest[span] || step <= k.latest[span]-int64(s.Steps) {
			continue
		}
		if cells := t.cells(k, span, step); !math.IsNaN(float64(cells[0])) {
			steps[i].Values = make([]float64, t.width)
			for at, cell := range cells {
				steps[i].Values[at] = float64(cell)
			}
		}
	}
	return steps
}
