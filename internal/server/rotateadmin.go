package server

import (
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// endAdminOverlaps ends the open requests of former admin tokens as those expire. They began when their tokens had no end.
func (l *Leader) endAdminOverlaps() {
	changed := wake.NewBell()
	defer l.Store.Watch(func(_ *store.View, changes store.Changes) {
		for _, after := range state.Rotations.Changed(changes) {
			if after.Kind == api.RotateAdmin {
				changed.Ring()
			}
		}
	})()
	for next := (<-chan time.Time)(nil); ; {
		select {
		case <-l.term.Done():
			return
		case <-changed:
		case <-next:
		}
		l.Store.Read(func(v *store.View) {
			var soonest time.Time
			for _, token := range control.AdminTokens(v) {
				if token.Expires.After(time.Now()) && (soonest.IsZero() || token.Expires.Before(soonest)) {
					soonest = token.Expires
				}
			}
			if next = nil; !soonest.IsZero() {
				next = time.After(time.Until(soonest))
			}
			l.visits.review(v, "")
		})
	}
}
