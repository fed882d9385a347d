package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
)

// stalled returns a backend whose every commit waits for its result, and succeeds once results is closed.
func stalled() (backend *probe, results chan error) {
	results = make(chan error)
	return &probe{before: func([]Write) error { return <-results }}, results
}

func TestNothingShowsBeforeItIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, results := stalled()
		s, _ := start(t, backend)
		watched, changed, answers := 0, s.Changed.Next(), make(chan error, 3)
		s.Watch(func(_ *View, changes Changes) { watched += len(changes) })
		taken := errors.New("the name is taken")
		refuse := func(tx *Tx) error {
			if pets.Get(tx.View, "rex") == nil {
				t.Error("a transaction does not see the one before it")
			}
			return taken
		}
		for _, update := range []func(*Tx) error{put(pet{Name: "rex"}), put(pet{Name: "rex"}), refuse} {
			go func() { answers <- s.Update(t.Context(), update) }()
			synctest.Wait()
		}
		state := func() string {
			synctest.Wait()
			return fmt.Sprintf("rows %d, watched %d, woken %v, answers %d", count(s), watched, closed(changed), len(answers))
		}
		before := state()
		close(results)
		equal(t, "before the commit", before, "rows 0, watched 0, woken false, answers 0")
		equal(t, "after it", state(), "rows 1, watched 1, woken true, answers 3")
		equal(t, "errors", errors.Join(<-answers, <-answers, <-answers).Error(), taken.Error())
	})
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestWaitingTransactionsShareCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, results := stalled()
		s, _ := start(t, backend)
		var last *Commit
		for _, row := range litter("p", 1+2*maxTxRows, "") {
			last, _ = s.Begin(put(row))
			synctest.Wait()
		}
		close(results)
		must(t, last.Wait(t.Context()))
		equal(t, "commits", backend.commits, 3)
		equal(t, "rows", count(load(t, backend)), 1+2*maxTxRows)
	})
}

func TestUnchangedRowsWakeNobody(t *testing.T) {
	backend, rex := &probe{}, pet{Name: "rex"}
	s, _ := start(t, backend)
	must(t, s.Update(t.Context(), put(rex)))
	changed := s.Changed.Next()
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		pets.Put(tx, rex)
		pets.Delete(tx, "rex")
		pets.Put(tx, rex)
		pets.Delete(tx, "absent")
		pets.Put(tx, pet{Name: "fleeting"})
		pets.Delete(tx, "fleeting")
		return nil
	}))
	equal(t, "commits", backend.commits, 1)
	equal(t, "woken", closed(changed), false)
}

func TestFailedTransactionIsUndone(t *testing.T) {
	for want, fail := range map[string]func(*Tx) error{
		"refused":                               func(*Tx) error { return errors.New("refused") },
		"internal error at store/store_test.go": func(*Tx) error { panic("oops") },
		"over the limit":                        put(litter("p", maxTxRows, "")...),
	} {
		backend, rex := &probe{}, pet{Name: "rex", Owner: "ann"}
		s, _ := start(t, backend)
		must(t, s.Update(t.Context(), put(rex)))
		err := s.Update(t.Context(), func(tx *Tx) error {
			pets.Delete(tx, "rex")
			pets.Put(tx, pet{Name: "tom", Owner: "bob"})
			return fail(tx)
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		must(t, s.Update(t.Context(), func(tx *Tx) error {
			model{"rex": rex}.check(t, tx.View)
			return nil
		}))
		equal(t, "commits", backend.commits, 1)
	}
}

func TestLoopThatStopsWhenFullFits(t *testing.T) {
	s, _ := start(t, &probe{})
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		for i := 0; !tx.Full(); i++ {
			_ = put(litter(fmt.Sprint(i, "-"), 9, "")...)(tx)
		}
		return nil
	}))
	equal(t, "rows", count(s), 108)
}

func TestFailedCommitStopsTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, results := stalled()
		s, _ := start(t, backend)
		inFlight, _ := s.Begin(put(pet{Name: "a"}))
		synctest.Wait()
		queued, _ := s.Begin(put(pet{Name: "b"}))
		full := errors.New("the disk is full")
		results <- full
		for _, err := range []error{inFlight.Wait(t.Context()), queued.Wait(t.Context()), s.Update(t.Context(), put(pet{Name: "c"}))} {
			if !errors.Is(err, ErrStopped) || !errors.Is(err, full) {
				t.Errorf("got %v, want ErrStopped with its cause", err)
			}
		}
		equal(t, "rows", count(s), 0)
	})
}

func TestUpdateGivesUpWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	equal(t, "error", load(t, &probe{}).Update(ctx, put(pet{Name: "rex"})), context.Canceled)
}

func TestWatchSeesItsTableFromThePresentUntilStopped(t *testing.T) {
	s, _ := start(t, &probe{})
	must(t, s.Update(t.Context(), put(pet{Name: "rex", Owner: "ann"})))
	var seen []string
	stop := s.Watch(func(_ *View, changes Changes) {
		for before, after := range pets.Changed(changes) {
			seen = append(seen, fmt.Sprint(before, after))
		}
	})
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		toys.Put(tx, toy{Name: "rex"})
		return put(pet{Name: "rex", Owner: "nobody"}, pet{Name: "rex", Owner: "bob"})(tx)
	}))
	stop()
	must(t, s.Update(t.Context(), put(pet{Name: "tom"})))
	equal(t, "changes", strings.Join(seen, "; "), "<nil> &{rex ann }; &{rex ann } &{rex bob }")
}
