package wake_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/internal/wake"
)

func TestQueueMergesKeysAndRings(t *testing.T) {
	queue := wake.NewQueue(wake.NewBell())
	for _, key := range []string{"b", "a", "b"} {
		queue.Add(key)
	}
	if rings := len(queue.Bell); rings != 1 {
		t.Errorf("%d rings wait, want 1", rings)
	}
	if first, second := queue.Take(), queue.Take(); !slices.Equal(first, []string{"a", "b"}) || len(second) > 0 {
		t.Errorf("took %v, then %v", first, second)
	}
}

func TestUntilWakesEverySleeper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changed wake.Broadcast
		var level, woken atomic.Int32
		for range 3 {
			go func() {
				if changed.Until(t.Context(), func() bool { return level.Load() == 2 }) == nil {
					woken.Add(1)
				}
			}()
		}
		for _, want := range []int32{0, 0, 3} {
			synctest.Wait()
			if got := woken.Load(); got != want {
				t.Fatalf("at level %d, %d woke, want %d", level.Load(), got, want)
			}
			level.Add(1)
			changed.Notify()
		}
	})
}

func TestUntilMissesNoChangeWhileItLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changed wake.Broadcast
		looks := 0
		err := changed.Until(t.Context(), func() bool {
			changed.Notify()
			looks++
			return looks == 2
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestWaitsEndWithTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("too late")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, cause)
		defer cancel()
		if !wake.Sleep(ctx, time.Second) || wake.Sleep(ctx, time.Hour) {
			t.Error("only the short sleep should finish")
		}
		for range 100 { // select picks at random among what is ready
			if wake.Sleep(ctx, 0) {
				t.Fatal("a sleep finished after its context")
			}
		}
		if err := new(wake.Broadcast).Until(ctx, func() bool { return false }); !errors.Is(err, cause) {
			t.Errorf("got %v, want the cause", err)
		}
	})
}
