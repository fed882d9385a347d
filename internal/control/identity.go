package control

import (
	"context"
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// maxRetiredKeys keeps the published set within what the clouds read.
const maxRetiredKeys = 16

// FoundIssuer stores the first issuer, unless there is one.
func (c *Controller) FoundIssuer(ctx context.Context, first state.Issuer) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if state.IssuerOf(tx.View) == nil {
			state.Issuers.Put(tx, first)
		}
		return nil
	})
}

// SetIssuer changes the URL of an issuer that exists.
func (c *Controller) SetIssuer(ctx context.Context, url string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if issuer := *state.IssuerOf(tx.View); issuer.URL != url {
			issuer.URL = url
			state.Issuers.Put(tx, issuer)
			c.event(tx, api.EventIdentityChanged, "", "identity", "the issuer is "+url)
		}
		return nil
	})
}

// RotateSigningKey has the next key sign, and gives it a successor. The last stays published for as long as a token can last.
func (c *Controller) RotateSigningKey(ctx context.Context, next state.SigningKey) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		issuer := *state.IssuerOf(tx.View)
		retired := issuer.Signing
		retired.Sealed, retired.Until = nil, now().Add(api.MaxIdentityLifetime.Std()+time.Hour)
		issuer.Retired = append([]state.SigningKey{retired}, issuer.Lingering(now())...)
		if len(issuer.Retired) > maxRetiredKeys {
			return api.Problemf(http.StatusConflict, "%d keys were retired within a day, which is the limit; wait, or withdraw them all with --revoke", maxRetiredKeys)
		}
		issuer.Signing, issuer.Next = issuer.Next, next
		state.Issuers.Put(tx, issuer)
		c.event(tx, api.EventIdentityRotated, "", "identity", "the key "+issuer.Signing.Public.ID+" signs from now on")
		return nil
	})
}

// ReplaceSigningKeys withdraws every key that there has been.
func (c *Controller) ReplaceSigningKeys(ctx context.Context, signing, next state.SigningKey) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		state.Issuers.Put(tx, state.Issuer{URL: state.IssuerOf(tx.View).URL, Signing: signing, Next: next})
		c.event(tx, api.EventIdentityRotated, "", "identity", "the key "+signing.Public.ID+" signs from now on, and all earlier ones are revoked")
		return nil
	})
}
