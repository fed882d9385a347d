package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// AdminTokens returns the tokens that are, or have lately been, in a server's admin.json. Only the former ones expire.
func AdminTokens(v *store.View) []*state.Token {
	return slices.DeleteFunc(state.Tokens.All(v), func(t *state.Token) bool { return !strings.HasPrefix(t.ID, AdminTokenName("")) })
}

// RotateAdminTokens sets each server's token aside for the overlap. Each server then finds that it has none, and asks for a new one.
func (c *Controller) RotateAdminTokens(ctx context.Context, overlap time.Duration) error {
	if err := c.store.Update(ctx, func(tx *store.Tx) error {
		for _, server := range state.Members(tx.View) {
			if present := state.Tokens.Get(tx.View, AdminTokenName(server.Name)); present != nil {
				former := *present
				former.ID, former.Expires = present.ID+"-old-"+randomHex(4), now().Add(overlap)
				state.Tokens.Delete(tx, present.ID)
				state.Tokens.Put(tx, former)
			}
		}
		state.Rotations.Put(tx, state.Rotation{Kind: api.RotateAdmin, Step: api.StepDone, Started: now(), Finished: now(), OldUntil: now().Add(overlap)})
		c.rotationEvent(tx, api.RotateAdmin, "rotation.done", "has been rotated")
		return nil
	}); err != nil {
		return err
	}
	return c.EndAdminOverlap(ctx, overlap)
}

// EndAdminOverlap has all former admin tokens, of earlier rotations too, expire within the given time.
func (c *Controller) EndAdminOverlap(ctx context.Context, within time.Duration) error {
	end := now().Add(within)
	return c.inSteps(ctx, func(tx *store.Tx) {
		for _, token := range AdminTokens(tx.View) {
			if token.Expires.After(end) && !tx.Full() {
				shortened := *token
				shortened.Expires = end
				state.Tokens.Put(tx, shortened)
			}
		}
		if rotation := state.RotationOf(tx.View, api.RotateAdmin); rotation.OldUntil.After(end) {
			rotation.OldUntil, rotation.Finished = end, now()
			state.Rotations.Put(tx, rotation)
		}
	})
}

// revokeAdminTokens deletes a server's token, and those of its former ones that still work.
func revokeAdminTokens(tx *store.Tx, server string) {
	for _, token := range state.TokensByHolder.Find(tx.View, AdminTokenName(server)) {
		if !token.Expired() && (token.Expires.IsZero() || !tx.HalfFull()) {
			state.Tokens.Delete(tx, token.ID)
		}
	}
}
