package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/store"
)

// longestAuditText bounds each field that a client can fill.
const longestAuditText = 1000

// record stores an entry, or its later state. It returns nil if that cannot be, as without a quorum.
func (l *Leader) record(entry *api.AuditEntry) *store.Commit {
	for _, text := range []*string{&entry.Who, &entry.Object, &entry.Detail} {
		if len(*text) > longestAuditText {
			*text = (*text)[:longestAuditText] + "…"
		}
		*text = strings.Clone(strings.ToValidUTF8(*text, "?"))
	}
	var commit *store.Commit
	if l.Control != nil {
		commit, _ = l.Control.Record(entry)
	}
	// The server's own log has what the table has dropped, and is out of the API's reach.
	if entry.Status != 0 {
		l.Log.Info("audit", "sequence", entry.Sequence, "who", entry.Who, "from", entry.From, "action", entry.Action,
			"tenant", entry.Tenant, "object", entry.Object, "outcome", entry.Outcome(), "detail", entry.Detail, "repeats", entry.Repeats)
	}
	return commit
}

// audit records what is not a request to the API.
func (l *Leader) audit(entry api.AuditEntry) {
	entry.Status = cmp.Or(entry.Status, http.StatusOK)
	l.record(&entry)
}

// auditNode records what a node has been given.
func (l *Leader) auditNode(name string, entry api.AuditEntry) {
	entry.Who, entry.From = "node:"+name, l.addressOfNode(name)
	l.audit(entry)
}

// begin records a request before it has any effect. A change in the store is committed after its entry; all else waits for that.
func (v *visit) begin(ctx context.Context, r *http.Request) error {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if v.recorded = v.rule.recorded || !reads && !v.rule.unrecorded; !v.recorded || v.rule.over == overNothing {
		return nil
	}
	commit := v.leader.record(&v.entry)
	if commit == nil {
		return store.ErrStopped
	}
	if reads || v.rule.over == overInstance {
		return commit.Wait(ctx)
	}
	return nil
}

// conclude records the answer.
func (v *visit) conclude(status int) {
	v.entry.Status, v.entry.Refused = status, v.entry.Refused || isRefusal(status)
	switch {
	case v.entry.Sequence == 0 && (v.entry.Refused || v.recorded && status >= http.StatusBadRequest):
		v.entry.Refused = true
		v.leader.refusals.record(v.leader, v.entry)
	case v.recorded:
		v.leader.record(&v.entry)
	}
}

// opened adds a session's command to its entry.
func (v *visit) opened(command []string) {
	if len(command) > 0 && v.entry.Action == "exec" {
		entry := v.entry
		entry.Detail = spellCommand(command)
		v.leader.record(&entry)
	}
}

func spellCommand(command []string) string {
	words := slices.Clone(command)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'") {
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, " ")
}

// describeResult adds to a request's entry what the request has made.
func describeResult[T any](entry *api.AuditEntry, result T) {
	switch made := any(result).(type) {
	case api.Operation:
		entry.Object, entry.Detail = cmp.Or(made.Target, entry.Object), strings.TrimPrefix(entry.Detail+", "+made.ID, ", ")
		if made.Version > 0 {
			entry.Detail += fmt.Sprintf(", version %d", made.Version)
		}
	case api.Lease:
		entry.Object = made.ID
	case api.Instance:
		entry.Object = made.Name
	case api.TenancyChanges:
		entry.Detail = strings.Join(made.Changes, "; ")
	case api.JoinToken:
		entry.Object = made.ID
	}
}

// refusals keeps a flood of them from becoming a flood of writes: past a budget, they are counted in their caller's last entry.
type refusals struct {
	mu      sync.Mutex
	callers map[string]*refused
	// strangers is the budget of all addresses together.
	strangers *rate.Limiter
	swept     time.Time
}

type refused struct {
	budget *rate.Limiter
	last   api.AuditEntry
	// due says that a count is about to be stored.
	due bool
}

const refusalsPerSecond, refusalsAtOnce = 2, 200

func (s *refusals) record(l *Leader, entry api.AuditEntry) {
	const perSecond, burst = refusalsPerSecond, refusalsAtOnce
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.callers == nil {
		s.callers, s.strangers = map[string]*refused{}, rate.NewLimiter(10*perSecond, 10*burst)
	}
	if time.Since(s.swept) > time.Minute {
		s.swept = time.Now()
		maps.DeleteFunc(s.callers, func(_ string, r *refused) bool { return r.budget.Tokens() >= burst })
	}
	key := cmp.Or(entry.TokenID, entry.From)
	if entry.TokenID == "" && !s.strangers.Allow() {
		key = "any"
	}
	if s.callers[key] == nil {
		s.callers[key] = &refused{budget: rate.NewLimiter(perSecond, burst)}
	}
	r := s.callers[key]
	if r.budget.Allow() {
		if r.due {
			l.record(&r.last)
		}
		r.last, r.due = entry, false
		l.record(&r.last)
		return
	}
	if r.last.Repeats++; !r.due {
		r.due = true
		time.AfterFunc(time.Second/perSecond, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if r.due {
				r.due = false
				l.record(&r.last)
			}
		})
	}
}
