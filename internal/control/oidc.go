package control

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// SetOIDC sets up OpenID Connect, or with nil turns it off.
func (c *Controller) SetOIDC(ctx context.Context, settings *api.OIDC) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if settings == nil {
			state.OIDCSettings.Delete(tx, api.MethodOIDC)
		} else {
			state.OIDCSettings.Put(tx, state.OIDC{OIDC: *settings})
		}
		return nil
	})
}

// AskForNaming ends the refusal of a second source of people.
const AskForNaming = "the settings of oidc need `names`: shared, if a name is the same person or group in both, or else prefixed"

// keepNamesApart refuses a person whom another method has given a name that may be one of the OpenID provider's.
func keepNamesApart(v *store.View, token state.Token) error {
	if !token.Person || token.By == api.MethodOIDC {
		return nil
	}
	if strings.HasPrefix(token.Name, api.UserPrefix+api.OIDCPrefix) {
		return api.Problemf(http.StatusUnauthorized, "%s is a name that only OpenID Connect can give; sign in that way, or under another name", token.Name)
	}
	if settings := state.OIDCSettings.Get(v, api.MethodOIDC); settings != nil && settings.Names == "" {
		return api.Problemf(http.StatusConflict, "people sign in by oidc too; before they can by %s, %s", token.By, AskForNaming)
	}
	return nil
}

// SetForges replaces the rules for CI jobs, or with nil removes them.
func (c *Controller) SetForges(ctx context.Context, settings *api.Forges) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if settings == nil {
			state.ForgeSettings.Delete(tx, api.MethodForge)
			return nil
		}
		for _, tenant := range settings.Tenants() {
			if !state.TenancyOf(tx.View).HasTenant(tenant) {
				return api.Problemf(http.StatusUnprocessableEntity, "a rule names the tenant %q, which does not exist; make it with `hostler tenant create`", tenant)
			}
		}
		state.ForgeSettings.Put(tx, state.Forges{Forges: *settings})
		return nil
	})
}

// SpendIDToken fails if the token has been spent before. It also forgets some of those that have expired.
func (c *Controller) SpendIDToken(ctx context.Context, token state.SpentIDToken) error {
	const clockSlack, mostForgotten = 10 * time.Minute, 16 // the next leader's clock may be behind
	return c.store.Update(ctx, func(tx *store.Tx) error {
		if state.SpentIDTokens.Get(tx.View, token.Digest) != nil {
			return api.Problemf(http.StatusUnauthorized, "the ID token is refused: it has been used already, and each signs in once; get a new one, as `hostler login` does")
		}
		forgotten := 0
		for _, spent := range state.SpentIDTokens.All(tx.View) {
			if forgotten < mostForgotten && time.Since(spent.Expires) > clockSlack {
				state.SpentIDTokens.Delete(tx, spent.Digest)
				forgotten++
			}
		}
		state.SpentIDTokens.Put(tx, token)
		return nil
	})
}
