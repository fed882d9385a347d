package control

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// maxTokenBrowsers bounds those of one token. The one that would end first gives way.
const maxTokenBrowsers = 50

// LinkBrowser returns the code of a link that signs a browser in with the token that has a hash.
func (c *Controller) LinkBrowser(ctx context.Context, token string, ttl time.Duration) (string, error) {
	code := auth.NewToken()
	return code, c.store.Update(ctx, func(tx *store.Tx) error {
		if state.TokensByHash.Count(tx.View, token) == 0 { // or it could stay signed in for ever
			return api.Problemf(http.StatusForbidden, "a browser cannot make a link; run `hostler dashboard`")
		}
		for _, old := range state.Browsers.All(tx.View) {
			if (old.Over() || state.TokensByHash.Count(tx.View, old.Token) == 0) && !tx.HalfFull() {
				state.Browsers.Delete(tx, old.Hash)
			}
		}
		if others := state.BrowsersByToken.Find(tx.View, token); len(others) >= maxTokenBrowsers {
			state.Browsers.Delete(tx, slices.MinFunc(others, func(a, b *state.Browser) int { return a.Expires.Compare(b.Expires) }).Hash)
		}
		state.Browsers.Put(tx, state.Browser{Hash: auth.HashToken(code), Token: token, Expires: now().Add(ttl), OpenBy: now().Add(api.BrowserLinkTTL)})
		return nil
	})
}

// OpenBrowserLink uses a link up, and lets secret stand for its caller.
func (c *Controller) OpenBrowserLink(ctx context.Context, code, secret string) (caller api.Caller, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		link := state.Browsers.Get(tx.View, auth.HashToken(code))
		if link == nil || link.OpenBy.IsZero() || link.Over() {
			return api.Problemf(http.StatusUnauthorized, "the link has been used, or is too old; `hostler dashboard` makes another")
		}
		state.Browsers.Delete(tx, link.Hash)
		state.Browsers.Put(tx, state.Browser{Hash: auth.HashToken(secret), Token: link.Token, Expires: link.Expires})
		caller, err = state.CallerOf(tx.View, auth.HashToken(secret))
		return err
	})
	return caller, err
}

// SignBrowserOut forgets the browser whose secret has a hash.
func (c *Controller) SignBrowserOut(ctx context.Context, hash string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		state.Browsers.Delete(tx, hash)
		return nil
	})
}
