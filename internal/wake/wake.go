// Package wake lets goroutines sleep until something has changed.
package wake

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Bell wakes one sleeper. Rings that come before it listens merge into one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// A Broadcast wakes any number of sleepers. The zero value is ready.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Notify closes. Call it before looking at
// the state that it guards, so that no change falls in between.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Notify wakes all sleepers.
func (b *Broadcast) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Until calls done after each Notify, and once at first, until it returns true.
func (b *Broadcast) Until(ctx context.Context, done func() bool) error {
	for {
		next := b.Next()
		if done() {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// A Queue is a set of keys that need another look.
type Queue struct {
	Bell Bell
	mu   sync.Mutex
	keys map[string]struct{}
}

// NewQueue returns an empty queue that rings bell whenever a key is added.
func NewQueue(bell Bell) *Queue { return &Queue{Bell: bell} }

// Add never blocks for long.
func (q *Queue) Add(key string) {
	q.mu.Lock()
	if q.keys == nil {
		q.keys = map[string]struct{}{}
	}
	q.keys[key] = struct{}{}
	q.mu.Unlock()
	q.Bell.Ring()
}

// Take empties the queue and returns its keys in order.
func (q *Queue) Take() []string {
	q.mu.Lock()
	keys := q.keys
	q.keys = nil
	q.mu.Unlock()
	return slices.Sorted(maps.Keys(keys))
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
