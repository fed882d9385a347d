package control

import (
	"maps"
	"slices"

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
	// sequences is by tenant and then by who, oldest first. sizes is by tenant.
	sequences map[string]map[string][]uint64
	sizes     map[string]int
}

func newTrail(v *store.View, kept int) *trail {
	t := &trail{kept: kept, sequences: map[string]map[string][]uint64{}, sizes: map[string]int{}}
	for _, entry := range state.Audit.All(v) {
		t.note(entry.AuditEntry)
	}
	return t
}

func (t *trail) note(entry api.AuditEntry) {
	tenant, who := entry.Tenant, entry.Who
	if entry.Refused && entry.TokenID == "" { // a stranger can claim any number of names
		tenant, who = "?", ""
	}
	if t.sequences[tenant] == nil {
		t.sequences[tenant] = map[string][]uint64{}
	}
	t.sequences[tenant][who], t.last = append(t.sequences[tenant][who], entry.Sequence), entry.Sequence
	t.sizes[tenant]++
}

// prune deletes the oldest entries of the caller that has most, in the tenant that has most. The newest of all stays, for its number.
func (t *trail) prune(tx *store.Tx) {
	for state.Audit.Len(tx.View) > t.kept {
		tenant := slices.MaxFunc(slices.Collect(maps.Keys(t.sizes)), func(a, b string) int { return t.sizes[a] - t.sizes[b] })
		callers := t.sequences[tenant]
		who := slices.MaxFunc(slices.Collect(maps.Keys(callers)), func(a, b string) int {
			if more := len(callers[a]) - len(callers[b]); more != 0 {
				return more
			}
			return int(callers[b][0]) - int(callers[a][0])
		})
		count := min(len(callers[who]), state.Audit.Len(tx.View)-t.kept)
		for _, sequence := range callers[who][:count] {
			state.Audit.Delete(tx, state.EventKey(sequence))
		}
		if callers[who] = callers[who][count:]; len(callers[who]) == 0 {
			delete(callers, who)
		}
		if t.sizes[tenant] -= count; t.sizes[tenant] == 0 {
			delete(t.sizes, tenant)
			delete(t.sequences, tenant)
		}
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
