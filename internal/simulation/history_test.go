//go:build linux

package simulation

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
)

// A history is all that has happened in a world.
type history struct {
	began time.Time

	mu       sync.Mutex
	entries  []entry
	breaches []api.Breach
}

type entry struct {
	at    time.Duration
	text  string
	fault bool
}

func (h *history) add(text string, fault bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.entries = append(h.entries, entry{time.Since(h.began), text, fault})
}

func (h *history) fail(breaches []api.Breach) {
	h.add("a promise is broken", true)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.breaches = append(h.breaches, breaches...)
}

func lines(entries []entry) (all []string) {
	for _, e := range entries {
		all = append(all, fmt.Sprintf("%9.3f  %s", e.at.Seconds(), e.text))
	}
	return all
}

func (h *history) whole() string { return strings.Join(lines(h.entries), "\n") }

// digest is the same for two runs in which the same things happened at the same times.
func (h *history) digest() string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(lines(h.entries))), "\n"))))
}

// subject matches IDs, and names such as shop/web-0.
var subject = regexp.MustCompile(`[0-9a-f]{12,}|\w+/[\w-]+`)

// short returns the last faults, and the last that has happened to what the first breach names.
func (h *history) short() string {
	const mostFaults, mostOthers = 12, 24
	subjects := subject.FindAllString(h.breaches[0].Detail, -1)
	var told []entry
	faults, others := 0, 0
	for _, e := range slices.Backward(h.entries) {
		if e.fault && faults < mostFaults {
			told, faults = append(told, e), faults+1
		} else if others < mostOthers && (subjects == nil || slices.ContainsFunc(subjects, func(s string) bool { return strings.Contains(e.text, s) })) {
			told, others = append(told, e), others+1
		}
	}
	slices.Reverse(told)
	return strings.Join(lines(told), "\n")
}

// A logbook takes the log of a server or an agent.
type logbook struct {
	*world
	name string
}

func (w *world) logOf(name string) *slog.Logger {
	return slog.New(slog.NewTextHandler(logbook{w, name}, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (l logbook) Write(line []byte) (int, error) {
	_, message, _ := bytes.Cut(bytes.TrimSpace(line), []byte("msg="))
	if l.note("%s logs %s", l.name, message); bytes.Contains(message, []byte("cannot reconcile")) || bytes.Contains(message, []byte("internal error")) {
		l.breach(api.PromiseConverges, "%s logs %s", l.name, message)
	}
	return len(line), nil
}
