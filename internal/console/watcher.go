// Package console turns what a VM writes to its serial port into named events. It is pure,
// and what it finds does not depend on how the text is cut into pieces.
package console

import (
	"fmt"
	"maps"
	"slices"
)

// A Match is an event, and the cleaned line that showed it.
type Match struct{ Name, Line string }

// A Watcher follows one boot. It is for one goroutine at a time.
type Watcher struct {
	signs   []*watched
	seen    map[string]bool
	cleaner cleaner
	line    line
	// found holds what the current piece has completed.
	found []Match
}

type watched struct {
	sign
	*matcher
}

// NewWatcher returns a watcher for the built-in events and for patterns, which are RE2 expressions by name.
// A pattern is tried on each line as it grows, and its $ matches only when the line has ended.
func NewWatcher(patterns map[string]string) (*Watcher, error) {
	signs := slices.Clone(builtIn)
	for _, name := range slices.Sorted(maps.Keys(patterns)) {
		if slices.ContainsFunc(builtIn, func(s sign) bool { return s.name == name }) {
			return nil, fmt.Errorf("the console pattern %q has the name of a built-in event; give it another", name)
		}
		signs = append(signs, sign{name: name, pattern: patterns[name], prompt: true})
	}
	w := &Watcher{seen: map[string]bool{}}
	for _, s := range signs {
		m, err := compile(s.pattern)
		if err != nil {
			return nil, fmt.Errorf("the console pattern %q: %w", s.name, err)
		}
		w.signs = append(w.signs, &watched{s, m})
	}
	return w, nil
}

// Seen tells the watcher what an earlier one had matched.
func (w *Watcher) Seen(names ...string) {
	for _, name := range names {
		w.seen[name] = true
	}
	w.signs = slices.DeleteFunc(w.signs, func(s *watched) bool { return w.seen[s.name] })
}

// Feed returns the events that a piece completes. No name is ever returned twice.
func (w *Watcher) Feed(piece []byte) []Match {
	w.found = nil
	for _, b := range piece {
		w.cleaner.feed(b, w.take)
	}
	return w.found
}

func (w *Watcher) take(r rune) {
	if r == endOfLine && w.line.empty() {
		return
	}
	if r != endOfLine {
		w.line.add(r)
	}
	before := len(w.found)
	for _, s := range w.signs {
		switch matched := s.step(r); {
		case matched && s.prompt:
			w.report(s, w.line.end())
			s.dismiss()
		case matched && r == endOfLine:
			w.report(s, w.line.start())
		}
	}
	if len(w.found) > before {
		w.Seen()
	}
	if r == endOfLine {
		w.endLine()
	}
}

func (w *Watcher) report(s *watched, text string) {
	if w.seen[s.name] || s.name == CloudInitFinished && w.seen[CloudInitFailed] || s.unless != nil && s.unless.MatchString(text) {
		return
	}
	w.seen[s.name], w.found = true, append(w.found, Match{s.name, text})
}

func (w *Watcher) endLine() {
	w.line.clear()
	for _, s := range w.signs {
		s.reset()
	}
}
