package control

import (
	"context"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// ChangeRotation stores what change makes of the latest rotation of a kind, with all that goes with its step. Change may be called more than once.
func (c *Controller) ChangeRotation(ctx context.Context, kind api.RotationKind, change func(*store.View, *state.Rotation) error) (err error) {
	for again := true; again && err == nil; {
		err = c.store.Update(ctx, func(tx *store.Tx) error {
			was := state.RotationOf(tx.View, kind)
			next := was
			if err := change(tx.View, &next); err != nil {
				return err
			}
			// They have a joiner trust the key that is about to be retired.
			if again = kind == api.RotateCA && was.Step == api.StepSwitch && next.Step == api.StepRetire && !revokeJoinTokens(tx); again {
				return nil
			}
			if next.Running() && !was.Running() {
				next.Started = now()
				c.rotationEvent(tx, kind, "rotation.started", "is being rotated")
			} else if was.Running() && !next.Running() {
				next.Finished = now()
				c.rotationEvent(tx, kind, "rotation.done", "has been rotated")
			}
			next.Without = slices.Compact(slices.Sorted(slices.Values(next.Without)))
			state.Rotations.Put(tx, next)
			return nil
		})
	}
	return err
}

func (c *Controller) rotationEvent(tx *store.Tx, kind api.RotationKind, code, message string) {
	c.event(tx, api.Event{Code: code, Object: "key:" + string(kind), Message: message})
}

// revokeJoinTokens reports whether the transaction had room for all.
func revokeJoinTokens(tx *store.Tx) bool {
	for _, token := range state.JoinTokens.All(tx.View) {
		if tx.Full() {
			return false
		}
		revoked := *token
		revoked.Revoked = true
		state.JoinTokens.Put(tx, revoked)
	}
	return true
}
