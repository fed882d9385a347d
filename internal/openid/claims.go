package openid

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/hostler/hostler/api"
)

// Claims is what an ID token says.
type Claims map[string]json.RawMessage

// Values returns a claim as text: a list's items, or one string, number or boolean.
// A name with dots that is no claim itself leads into objects, as realm_access.roles does.
func (c Claims) Values(name string) (values []string) {
	raw, found := c[name]
	if outer, rest, dotted := strings.Cut(name, "."); !found && dotted {
		var inner Claims
		_ = json.Unmarshal(c[outer], &inner) // what is no object has no claims
		return inner.Values(rest)
	}
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		items = []json.RawMessage{raw}
	}
	for _, item := range items {
		if len(item) == 0 || strings.IndexByte("[{n", item[0]) >= 0 {
			continue
		}
		text := string(item)
		_ = json.Unmarshal(item, &text) // a number or a boolean stays as it is written
		values = append(values, text)
	}
	return values
}

// Value returns a claim that has exactly one value, and otherwise nothing.
func (c Claims) Value(name string) string {
	if values := c.Values(name); len(values) == 1 {
		return values[0]
	}
	return ""
}

// algorithms has none that is unsigned, or keyed with a shared secret.
func algorithms() []string {
	return []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.EdDSA}
}

// Unverified returns what a token says, which anybody may have written.
func Unverified(raw string) (claims Claims, err error) {
	var accepted []jose.SignatureAlgorithm
	for _, name := range algorithms() {
		accepted = append(accepted, jose.SignatureAlgorithm(name))
	}
	signed, err := jose.ParseSignedCompact(raw, accepted)
	if _, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return nil, errors.New("it is not signed with a public key")
	}
	if err != nil || json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &claims) != nil {
		return nil, errors.New("it is not a JWT")
	}
	return claims, nil
}

// A Token is an ID token that has been verified.
type Token struct {
	Claims
	// Digest is of the claims alone, because one signature can be written in several ways.
	Digest          string
	Issued, Expires time.Time
}

// freshFor is how long after its issue a person's ID token signs in. `hostler login` sends it at once.
const freshFor = 10 * time.Minute

// ForPerson applies the further checks of a person's token. It returns who that is, and the token with the earlier end that it has here.
func (t Token) ForPerson(settings api.OIDC) (user string, _ Token, err error) {
	if stale := t.Issued.Add(freshFor); stale.Before(t.Expires) {
		t.Expires = stale
	}
	switch user = t.Value(settings.UserClaim); {
	case t.Claims["azp"] != nil && t.Value("azp") != settings.ClientID:
		err = fmt.Errorf("it was given to the client %.80q", t.Value("azp"))
	case t.Claims["run_id"] != nil || t.Claims["pipeline_id"] != nil:
		// A GitLab signs for people and for jobs alike, and a job chooses its own audience.
		err = errors.New("it is a CI job's, and not a person's")
	case time.Now().After(t.Expires):
		err = errors.New("it was issued more than 10 minutes ago, or a clock is wrong")
	case user == "":
		err = fmt.Errorf("it has no claim %q to name you by; an admin can set user_claim or scopes", settings.UserClaim)
	case settings.UserClaim == "email" && t.Value("email_verified") != "true":
		err = fmt.Errorf("the provider has not verified the address %.80q; verify it there, or have an admin set user_claim", user)
	}
	return user, t, err
}

// Job tells a CI job from all others of its forge: by the forge's ID for it, or else at random.
// Unique is false if two jobs may have been given the very same token, as those of one matrix are if it has no ID.
func (t Token) Job() (id string, unique bool) {
	for _, claim := range []string{"job_id", "check_run_id"} {
		if id := t.Value(claim); api.CheckLabel(id) == nil {
			return id, true
		}
	}
	return strings.ToLower(rand.Text()[:20]), t.Value("jti") != ""
}
