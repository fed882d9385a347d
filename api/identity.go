package api

import (
	"fmt"
	"net/url"
	"strings"
	"time"
)

// The public documents by which a workload's token is verified, below the issuer's URL.
const (
	IssuerDiscoveryPath = "/.well-known/openid-configuration"
	IssuerKeysPath      = "/v1/identity/jwks"
)

// A WorkloadIssuer is the cluster as the signer of its workloads' tokens.
type WorkloadIssuer struct {
	URL  string       `json:"issuer"`
	Keys []SigningKey `json:"keys"`
}

// A SigningKey is all that an admin is shown of one.
type SigningKey struct {
	ID      string    `json:"id"`
	Use     string    `json:"use" enum:"next,signing,retired"`
	Created time.Time `json:"created"`
	Until   time.Time `json:"until,omitzero" doc:"When a retired key ceases to be published."`
}

// An IssuerChange sets the URL that tokens name as their issuer.
type IssuerChange struct {
	URL string `json:"issuer"`
}

// A SigningKeyRotation asks for another key to sign.
type SigningKeyRotation struct {
	Revoke bool `json:"revoke,omitempty" doc:"Withdraw all earlier keys at once, and with them the tokens that they have signed."`
}

// An IssuerDiscovery is the issuer's OpenID Connect discovery document.
type IssuerDiscovery struct {
	Issuer        string   `json:"issuer"`
	Keys          string   `json:"jwks_uri"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	Claims        []string `json:"claims_supported"`
}

// IssuerKeys is a JSON Web Key Set.
type IssuerKeys struct {
	Keys []IssuerKey `json:"keys"`
}

// An IssuerKey is a public RSA key, as RFC 7517 writes it.
type IssuerKey struct {
	ID        string `json:"kid"`
	Type      string `json:"kty"`
	Use       string `json:"use"`
	Algorithm string `json:"alg"`
	Modulus   string `json:"n"`
	Exponent  string `json:"e"`
}

// WorkloadClaims is what a workload's token says. Times are in seconds since 1970.
type WorkloadClaims struct {
	Issuer     string   `json:"iss"`
	Subject    string   `json:"sub"`
	Audience   []string `json:"aud"`
	IssuedAt   int64    `json:"iat"`
	NotBefore  int64    `json:"nbf"`
	Expires    int64    `json:"exp"`
	ID         string   `json:"jti"`
	Tenant     string   `json:"tenant"`
	Blueprint  string   `json:"blueprint"`
	Workload   string   `json:"workload"`
	Instance   string   `json:"instance"`
	InstanceID string   `json:"instance_id"`
}

// CheckIssuer returns an error unless verifiers would take the URL as an issuer.
func CheckIssuer(issuer string) error {
	parsed, err := url.Parse(issuer)
	if err != nil || len(issuer) > 255 || !strings.HasPrefix(issuer, "https://") || parsed.Hostname() == "" || parsed.User != nil ||
		strings.ContainsAny(issuer, "?#") || strings.ContainsFunc(issuer, isBlank) || strings.HasSuffix(issuer, "/") {
		return fmt.Errorf("%.80q is not an issuer; write an https URL with no query and no final slash, like https://id.example.com", issuer)
	}
	return nil
}
