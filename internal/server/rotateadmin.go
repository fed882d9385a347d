package server

import (
	"context"
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// adminFileWait is how long the servers have to write their new tokens, before the old ones end all the same.
const adminFileWait = 5 * time.Second

// rotateAdmin ends the old tokens only when the servers that are up have new ones, so that no admin.json is ever useless.
// It goes by the term and not by the request, whose own token it may end.
func (l *Leader) rotateAdmin(overlap api.Duration) error {
	if overlap > api.MaxAdminOverlap {
		return api.Problemf(http.StatusUnprocessableEntity, "an overlap of %s is over the limit of %s", overlap, api.MaxAdminOverlap)
	}
	if err := l.Control.RotateAdminTokens(l.term, max(overlap.Std(), adminFileWait)); err != nil {
		return err
	}
	writing, cancel := context.WithTimeout(l.term, adminFileWait)
	defer cancel()
	_ = l.keys.heard.Until(writing, func() (written bool) { // the answer names those that have not
		l.Store.Read(func(v *store.View) { written = len(l.awaited(v, state.RotationOf(v, api.RotateAdmin))) == 0 })
		return written
	})
	return l.Control.EndAdminOverlap(l.term, overlap.Std())
}

// withoutAdminToken returns the servers that have not got a token since the last rotation.
func withoutAdminToken(v *store.View) (servers []string) {
	for _, node := range state.Members(v) {
		if node.Machine.Server != "" && state.Tokens.Get(v, control.AdminTokenName(node.Name)) == nil {
			servers = append(servers, node.Name)
		}
	}
	return servers
}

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
