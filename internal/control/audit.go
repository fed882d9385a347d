package control

import (
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// keptAuditEntries bounds the table. Pruning waits for a surplus, to write in batches.
const keptAuditEntries = 50_000

// A trail knows whose the audit entries are, so that one who floods the table loses only their own.
type trail struct {
	kept int
	last uint64
	all  branch
}

// A branch counts the entries of a tenant, of one kind of caller in it, or of one caller. It is a tree,
// because an owner can make any number of tenants and tokens, and together they must weigh as one.
type branch struct {
	size  int
	forks map[string]*branch
	// sequences is a caller's, oldest first.
	sequences []uint64
}

func newTrail(v *store.View, kept int) *trail {
	t := &trail{kept: kept}
	for _, entry := range state.Audit.All(v) {
		t.note(entry.AuditEntry)
	}
	return t
}

// branchesOf returns the way to an entry's caller.
func branchesOf(entry api.AuditEntry) []string {
	if entry.Refused && entry.TokenID == "" { // a stranger can claim any number of names
		return []string{"stranger"}
	}
	kind, name, _ := strings.Cut(entry.Who, ":")
	if kind+":" == api.JobPrefix { // each job has a name of its own, and its rule is what lasts
		name, _, _ = strings.Cut(name, "/")
	}
	return append(strings.SplitAfter(entry.Tenant+"/", "/"), kind, name) // the empty name after the last slash parts callers from tenants
}

func (t *trail) note(entry api.AuditEntry) {
	b := &t.all
	for _, name := range branchesOf(entry) {
		if b.forks == nil {
			b.forks = map[string]*branch{}
		}
		if b.forks[name] == nil {
			b.forks[name] = &branch{}
		}
		b = b.forks[name]
		b.size++
	}
	b.sequences, t.last = append(b.sequences, entry.Sequence), entry.Sequence
}

// take removes the oldest entry of the caller that is reached by always following the fork with most, and returns its number.
func (b *branch) take() (sequence uint64) {
	if b.forks == nil {
		sequence, b.sequences = b.sequences[0], b.sequences[1:]
		return sequence
	}
	most, busiest := &branch{}, ""
	for name, fork := range b.forks {
		if fork.size > most.size || fork.size == most.size && fork.sequences != nil && most.sequences != nil && fork.sequences[0] < most.sequences[0] {
			most, busiest = fork, name
		}
	}
	if most.size--; most.size == 0 {
		delete(b.forks, busiest)
	}
	return most.take()
}

func (t *trail) prune(tx *store.Tx) {
	for state.Audit.Len(tx.View) > t.kept {
		state.Audit.Delete(tx, state.EventKey(t.all.take()))
	}
}

// Record stores an audit entry and gives it its number, or replaces the one that has its number.
// It does not wait: whatever is committed after it is durable only with it.
func (c *Controller) Record(entry *api.AuditEntry) (*store.Commit, error) {
	return c.store.Begin(func(tx *store.Tx) error {
		if entry.Sequence == 0 {
			if state.Audit.Len(tx.View) >= c.trail.kept+pruneSurplus {
				c.trail.prune(tx)
			}
			entry.Sequence, entry.Time = c.trail.last+1, now()
			c.trail.note(*entry)
		} else if state.Audit.Get(tx.View, state.EventKey(entry.Sequence)) == nil {
			return nil
		}
		state.Audit.Put(tx, state.AuditEntry{AuditEntry: *entry})
		return nil
	})
}
