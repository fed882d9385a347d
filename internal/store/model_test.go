package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// A model is what the table of pets should hold.
type model map[string]pet

// check compares the table and its index with the model.
func (m model) check(t tester, v *View) {
	t.Helper()
	spell := func(rows []*pet) (text string) {
		for _, row := range rows {
			text += fmt.Sprint(*row)
		}
		return text
	}
	all, byOwner := "", map[string][]*pet{}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		all += fmt.Sprint(m[name])
		if row := m[name]; row.Owner != "" {
			byOwner[row.Owner] = append(byOwner[row.Owner], &row)
		}
	}
	equal(t, "rows", spell(pets.All(v)), all)
	equal(t, "owners", fmt.Sprint(petsByOwner.Values(v)), fmt.Sprint(slices.Sorted(maps.Keys(byOwner))))
	for owner, rows := range byOwner {
		equal(t, "rows of "+owner, spell(petsByOwner.Find(v, owner)), spell(rows))
		equal(t, "count of "+owner, petsByOwner.Count(v, owner), len(rows))
	}
}

// follow keeps a model up to date by a watch, and notes each change that does not start from it.
func (m model) follow(s *Store, faults *[]string) {
	s.Watch(func(_ *View, changes Changes) {
		for before, after := range pets.Changed(changes) {
			if before != nil && m[before.Name] != *before || before == nil && m[after.Name] != (pet{}) {
				*faults = append(*faults, fmt.Sprint(before, after))
			}
			if after == nil {
				delete(m, before.Name)
			} else {
				m[after.Name] = *after
			}
		}
	})
}

func TestAgreesWithModel(t *testing.T) {
	type edit struct {
		row    pet
		delete bool
	}
	edits := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) edit {
		return edit{delete: rapid.Bool().Draw(t, "delete"), row: pet{
			Name:  rapid.SampledFrom([]string{"a", "b", "a/b", "é"}).Draw(t, "name"),
			Owner: rapid.SampledFrom([]string{"", "ann", "bob"}).Draw(t, "owner"),
		}}
	}), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		backend, want, watched, last := &probe{}, model{}, model{}, finished(nil)
		var faults []string
		s, stop := start(t, backend)
		watched.follow(s, &faults)
		settle := func(t *rapid.T) {
			must(t, last.Wait(t.Context()))
			s.Read(func(v *View) { want.check(t, v); watched.check(t, v) })
			equal(t, "changes out of order", fmt.Sprint(faults), "[]")
		}
		t.Repeat(map[string]func(*rapid.T){
			"transact": func(t *rapid.T) {
				edits, next := edits.Draw(t, "edits"), maps.Clone(want)
				verdict := rapid.SampledFrom([]error{nil, nil, errors.New("refused")}).Draw(t, "verdict")
				var err error
				last, err = s.Begin(func(tx *Tx) error {
					want.check(t, tx.View)
					for _, e := range edits {
						if e.delete {
							pets.Delete(tx, e.row.Name)
							delete(next, e.row.Name)
						} else {
							pets.Put(tx, e.row)
							next[e.row.Name] = e.row
						}
						next.check(t, tx.View)
					}
					return verdict
				})
				if equal(t, "verdict", err, verdict); err == nil {
					want = next
				}
			},
			"settle": settle,
			"reopen": func(step *rapid.T) {
				settle(step)
				stop()
				s, stop = start(t, backend)
				clear(watched)
				watched.follow(s, &faults)
			},
		})
		settle(t)
	})
}
