package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// How much of the events is kept, and for how long one hides those like it.
const (
	KeptEvents      = 10_000
	EventLife       = 30 * 24 * time.Hour
	MaxEventMessage = 2000
	EventFoldWindow = 10 * time.Minute
)

// An Event is something that happened to an object.
type Event struct {
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"time"`
	Code     string    `json:"code" doc:"A stable name, such as instance.exited."`
	Severity Severity  `json:"severity" enum:"info,warning,error"`
	Tenant   string    `json:"tenant,omitempty"`
	Object   string    `json:"object" doc:"Such as shop, shop/web-0 or node:n1."`
	Instance string    `json:"instance,omitempty" doc:"The instance's ID, if the object is one."`
	Message  string    `json:"message"`
	Echo     bool      `json:"echo,omitempty" doc:"It is routine, or follows from another event, so general lists leave it out."`
	Cause    uint64    `json:"cause,omitempty" doc:"The sequence number of the event that it follows from or repeats."`
	Repeats  int       `json:"repeats,omitempty" doc:"How many events like it the list leaves out."`
}

// Severity grades an event.
type Severity string

// The severities.
const (
	SeverityInfo    Severity = "info"
	SeverityWarning Severity = "warning"
	SeverityError   Severity = "error"
)

var severities = []Severity{SeverityInfo, SeverityWarning, SeverityError}

// AtLeast reports whether s is as grave as another. Every severity is at least the empty one.
func (s Severity) AtLeast(other Severity) bool {
	return slices.Index(severities, s) >= slices.Index(severities, other)
}

// An EventChoice picks events by their kind. What is left out matches all.
type EventChoice struct {
	Codes    []string `json:"codes,omitempty" doc:"Codes, or patterns like node.*."`
	Severity Severity `json:"severity,omitempty" enum:"info,warning,error" doc:"The least that is wanted."`
	Echoes   bool     `json:"echoes,omitempty" doc:"Include the events that are routine or follow from others."`
}

func codeMatches(pattern, code string) bool {
	prefix, open := strings.CutSuffix(pattern, "*")
	return code == pattern || open && strings.HasPrefix(code, prefix)
}

// Matches reports whether an event has a code and a severity that are chosen.
func (c EventChoice) Matches(event *Event) bool {
	return event.Severity.AtLeast(c.Severity) &&
		(len(c.Codes) == 0 || slices.ContainsFunc(c.Codes, func(pattern string) bool { return codeMatches(pattern, event.Code) }))
}

// NamesRoutine reports whether a code is routine and is chosen by its full name, which would be of no use if all its events were left out.
func (c EventChoice) NamesRoutine(code string) bool {
	return slices.Contains(c.Codes, code) && eventKinds[code].manner == MannerRoutine
}

// Check refuses what could match no event, for that is a slip of the pen.
func (c EventChoice) Check() error {
	const mostCodes, longestCode = 128, 80
	if c.Severity != "" && !slices.Contains(severities, c.Severity) {
		return fmt.Errorf("%.80q is not a severity; choose from info, warning, error", c.Severity)
	}
	if len(c.Codes) > mostCodes {
		return fmt.Errorf("%d codes is over the limit of %d; use patterns like node.*", len(c.Codes), mostCodes)
	}
	known := slices.Sorted(maps.Keys(eventKinds))
	for _, pattern := range c.Codes {
		if strings.HasPrefix(pattern, consolePrefix) && len(pattern) <= longestCode || slices.ContainsFunc(known, func(code string) bool { return codeMatches(pattern, code) }) {
			continue
		}
		if meant := Nearest(pattern, known); meant != "" {
			return fmt.Errorf("no event has the code %.80q; did you mean %q?", pattern, meant)
		}
		return fmt.Errorf("no event has the code %.80q; write one like node.down, or a pattern like node.*", pattern)
	}
	return nil
}

// An EventFilter picks events. What is left out matches all.
type EventFilter struct {
	EventChoice
	// Ref names an object, which may be gone by now.
	Ref string
	// Within is a tenant, for its events and those below it, or * for all that the caller may see.
	Within string
	Since  time.Time
}
