package store

import (
	"context"
	"fmt"
	"strings"
	"sync"
)

type pet struct{ Name, Owner, Notes string }

func (p pet) Key() string { return p.Name }

type toy struct{ Name string }

func (t toy) Key() string { return t.Name }

var (
	schema      = &Schema{}
	pets        = NewTable[pet](schema, "pets")
	toys        = NewTable[toy](schema, "toys")
	petsByOwner = pets.Index(func(p *pet) string { return p.Owner })
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// load opens a store that commits nothing.
func load(t tester, backend Backend) *Store {
	t.Helper()
	s, err := Open(t.Context(), schema, backend)
	must(t, err)
	return s
}

// start opens a store and runs it until stop is called or the test ends.
func start(t tester, backend Backend) (s *Store, stop func()) {
	t.Helper()
	s = load(t, backend)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return s, stop
}

func put(rows ...pet) func(*Tx) error {
	return func(tx *Tx) error {
		for _, row := range rows {
			pets.Put(tx, row)
		}
		return nil
	}
}

func litter(prefix string, count int, notes string) (rows []pet) {
	for i := range count {
		rows = append(rows, pet{Name: fmt.Sprint(prefix, i), Notes: notes})
	}
	return rows
}

func get(s *Store, name string) (row pet) {
	s.Read(func(v *View) {
		if found := pets.Get(v, name); found != nil {
			row = *found
		}
	})
	return row
}

func count(s *Store) (rows int) {
	s.Read(func(v *View) { rows = pets.Len(v) })
	return rows
}

func storedKeys(t tester, backend Backend, prefix string) (keys []string) {
	t.Helper()
	stored, err := backend.Load(t.Context())
	must(t, err)
	for key := range stored {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

// A probe is a backend that holds the store to a stock etcd's limits, and counts its commits.
type probe struct {
	Memory
	commits int
	// before, if set, may delay a commit or make it fail.
	before func([]Write) error
}

func (p *probe) Commit(ctx context.Context, writes []Write) error {
	keys, size := map[string]bool{}, 0
	for _, write := range writes {
		keys[write.Key], size = true, size+len(write.Key)+len(write.Value)
	}
	if len(keys) != len(writes) || len(writes) > 128 || size > 3<<19 {
		return fmt.Errorf("etcd would refuse %d writes to %d keys, of %d bytes", len(writes), len(keys), size)
	}
	if p.before != nil {
		if err := p.before(writes); err != nil {
			return err
		}
	}
	p.commits++
	return p.Memory.Commit(ctx, writes)
}
