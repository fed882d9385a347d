package control

import (
	"context"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// EnsureToken returns known if that is still the token with the given name. Otherwise it
// makes a new one, and so revokes the old.
func (c *Controller) EnsureToken(ctx context.Context, name, known string) (token string, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		if token = known; known == "" || !holdsToken(tx.View, name, known) {
			token = auth.NewToken()
			state.Tokens.Put(tx, state.Token{Name: name, Hash: auth.HashToken(token)})
		}
		return nil
	})
	return token, err
}

func holdsToken(v *store.View, name, token string) bool {
	stored := state.Tokens.Get(v, name)
	return stored != nil && stored.Hash == auth.HashToken(token)
}
