package server

import (
	"context"
	"time"
)

const (
	// confirmedFor is far less than an election takes, so no other leader can have changed anything meanwhile.
	confirmedFor    = 100 * time.Millisecond
	confirmPatience = 2 * time.Second
)

// isCurrent reports whether the tables hold all that has been acknowledged.
// A leader that was frozen or cut off would otherwise answer from them until it has heard of its successor.
func (l *Leader) isCurrent(ctx context.Context) bool {
	last := l.confirmed.Load()
	return last != nil && time.Since(*last) < confirmedFor || l.stillLeads(ctx)
}

// stillLeads asks etcd whether the term goes on.
func (l *Leader) stillLeads(ctx context.Context) bool {
	if l.Term == nil {
		return true // tables that are not in etcd have no successor
	}
	asked := time.Now()
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	defer context.AfterFunc(l.term, cancel)()
	if l.Term.Confirm(ctx) != nil {
		return false
	}
	l.confirmed.Store(&asked)
	return true
}
