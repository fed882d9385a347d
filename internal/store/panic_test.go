package store

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/hostler/hostler/internal/panics"
)

type parcel struct {
	Name   string
	Stops  []string
	Weight float64
}

func (p parcel) Key() string { return p.Name }

func TestABugOverOneRowCostsOnlyThatRow(t *testing.T) {
	depot, backend := &Schema{}, &Memory{}
	parcels := NewTable[parcel](depot, "parcels")
	byName, byStop := parcels.Index(func(p *parcel) string { return p.Name }), parcels.Index(func(p *parcel) string { return p.Stops[0] })
	must(t, backend.Commit(t.Context(), []Write{{rowPrefix + "parcels/old", []byte(`{"format":1,"row":{"Name":"old"}}`)}}))
	s, err := Open(t.Context(), depot, backend)
	must(t, err)
	go func() { _ = s.Run(t.Context()) }()
	send := func(all ...parcel) error {
		return s.Update(t.Context(), func(tx *Tx) error {
			for _, p := range all {
				parcels.Put(tx, p)
			}
			return nil
		})
	}
	var seen []string
	s.Watch(func(_ *View, changes Changes) {
		for _, after := range parcels.Changed(changes) {
			seen = append(seen, after.Stops[1])
		}
	})
	for what, bad := range map[string]parcel{"an index panics": {Name: "bad"}, "JSON cannot hold it": {"bad", []string{"a"}, math.NaN()}} {
		if err := send(bad); !errors.Is(err, panics.ErrInternal) || errors.Is(err, ErrStopped) {
			t.Errorf("%s: %v", what, err)
		}
	}
	must(t, send(parcel{Name: "short", Stops: []string{"a"}}, parcel{Name: "sound", Stops: []string{"a", "b"}}))
	equal(t, "the watcher has seen the sound row", slices.Equal(seen, []string{"b"}), true)
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		equal(t, "the indexes hold the rest", slices.Equal(byName.Values(tx.View), []string{"old", "short", "sound"}) && byStop.Count(tx.View, "a") == 2, true)
		return nil
	}))
}
