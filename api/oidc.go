package api

import (
	"cmp"
	"crypto/x509"
	"net/url"
	"strings"
	"time"
	"unicode"
)

// The methods that take an ID token.
const (
	MethodOIDC  = "oidc"
	MethodForge = "forge"
)

// How long the token lasts that is given for an ID token.
const (
	DefaultOIDCTTL  = Duration(12 * time.Hour)
	maxOIDCTTL      = Duration(30 * 24 * time.Hour)
	DefaultForgeTTL = Duration(time.Hour)
	maxForgeTTL     = Duration(24 * time.Hour)
)

// A Naming says how the provider's users and groups relate to those of the directory.
type Naming string

// With neither naming, the provider must be the only source of people.
const (
	// NamesShared makes a name the same person, or group, in both.
	NamesShared Naming = "shared"
	// NamesPrefixed starts the provider's names with OIDCPrefix.
	NamesPrefixed Naming = "prefixed"
)

// OIDCPrefix starts names that no other method can give, as in group:oidc:engineers.
const OIDCPrefix = "oidc:"

// Spell returns the cluster's name for one of the provider's users or groups.
func (n Naming) Spell(name string) string {
	if n == NamesPrefixed {
		return OIDCPrefix + name
	}
	return name
}

// MaxIssuerCA bounds the PEM text of an issuer's authority.
const MaxIssuerCA = 64 << 10

// An IDToken is a JWT that an OpenID provider or a forge has signed.
type IDToken struct {
	Token string `json:"id_token"`
}

// An Issuer signs ID tokens, and publishes its keys by OpenID Connect Discovery.
type Issuer struct {
	URL string `json:"issuer" doc:"Exactly as it stands in the tokens."`
	CA  string `json:"ca,omitempty" doc:"The authority of the issuer's own certificate, as PEM. Default: the system's."`
}

// An OIDCClient is what a client needs to get an ID token. It is shown to anybody who asks.
type OIDCClient struct {
	Issuer
	ClientID     string   `json:"client_id"`
	PublicSecret string   `json:"public_secret,omitempty" doc:"For a provider that gives even a desktop application a secret."`
	Scopes       []string `json:"scopes,omitempty" doc:"Besides openid. Default: email, profile, and groups if the provider has it."`
	RedirectPort int      `json:"redirect_port,omitempty" doc:"The loopback port of the browser flow. Default: any."`
}

// OIDC says how people sign in with OpenID Connect.
type OIDC struct {
	OIDCClient
	UserClaim   string   `json:"user_claim,omitempty" doc:"Default: email."`
	GroupsClaim string   `json:"groups_claim,omitempty" doc:"Default: groups."`
	Names       Naming   `json:"names,omitempty" doc:"Beside a directory: shared, if a name is the same person or group in both, or else prefixed."`
	TTL         Duration `json:"ttl,omitempty" doc:"How long a sign-in lasts. Default: 12h."`
}

// WithDefaults fills in what was left out.
func (o OIDC) WithDefaults() OIDC {
	o.UserClaim, o.GroupsClaim, o.TTL = cmp.Or(o.UserClaim, "email"), cmp.Or(o.GroupsClaim, "groups"), cmp.Or(o.TTL, DefaultOIDCTTL)
	return o
}

// Validate returns every fault in settings that have had their defaults filled in.
func (o OIDC) Validate() []FieldError {
	const mostScopes = 32
	var errs []FieldError
	root := field{errs: &errs}
	o.validate(root)
	root.at("client_id").claimText(o.ClientID, "give the ID under which the provider knows Hostler")
	root.at("user_claim").claimText(o.UserClaim, "name a claim, like email")
	root.at("groups_claim").claimText(o.GroupsClaim, "name a claim, like groups")
	if o.Names != "" {
		oneOf(root.at("names"), o.Names, string(NamesShared), string(NamesPrefixed))
	}
	if o.PublicSecret != "" {
		root.at("public_secret").claimText(o.PublicSecret, "leave it out")
	}
	if len(o.Scopes) > mostScopes {
		root.at("scopes").fail("there are %d; the limit is %d", len(o.Scopes), mostScopes)
	}
	for i, scope := range o.Scopes {
		if at := root.at("scopes").item(i); at.claimText(scope, "remove it") && strings.ContainsAny(scope, ` "\`) {
			at.fail("%.80q is not one scope; write them like [email, groups]", scope)
		}
	}
	if o.RedirectPort != 0 {
		root.at("redirect_port").port(o.RedirectPort)
	}
	root.at("ttl").tokenLife(o.TTL, maxOIDCTTL)
	return errs
}

func (i Issuer) validate(f field) {
	if f.at("issuer").claimText(i.URL, "give its URL, like https://id.example.com") {
		parsed, err := url.Parse(i.URL)
		if err != nil || !strings.HasPrefix(i.URL, "https://") || parsed.Hostname() == "" || parsed.User != nil || strings.ContainsAny(i.URL, "?# ") {
			f.at("issuer").fail("%.80q is not the URL of an issuer; write it like https://id.example.com", i.URL)
		} else if before, _, found := strings.Cut(i.URL, "/.well-known/"); found {
			f.at("issuer").fail("that is the address of its description; the issuer is %q", before)
		}
	}
	switch {
	case len(i.CA) > MaxIssuerCA:
		f.at("ca").fail("it is over 64 KiB; give only the issuer's authority")
	case strings.Contains(i.CA, "PRIVATE KEY"):
		f.at("ca").fail("it holds a private key; give only the certificate")
	case i.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(i.CA)):
		f.at("ca").fail("it holds no PEM certificate")
	}
}

// claimText checks a required word that is sent to an issuer, or compared with what one says.
func (f field) claimText(text, advice string) bool {
	const longest = 512
	switch {
	case text == "":
		f.fail("it is missing; %s", advice)
	case len(text) > longest:
		f.fail("it is %d bytes long; the limit is %d", len(text), longest)
	case strings.ContainsFunc(text, unicode.IsControl) || strings.TrimSpace(text) != text:
		f.fail("%.80q has a control character, or space around it; remove that", text)
	default:
		return true
	}
	return false
}

func (f field) tokenLife(ttl, longest Duration) {
	if ttl.Std() < time.Second || ttl > longest {
		f.fail("%s is out of range; use 1s to %s", ttl, longest)
	}
}
