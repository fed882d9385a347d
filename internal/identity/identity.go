// Package identity makes the keys and the tokens by which workloads say who they are.
package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"

	"github.com/go-jose/go-jose/v4"

	"github.com/hostler/hostler/api"
)

// algorithm is the one that every cloud accepts.
const algorithm = jose.RS256

// NewKey returns a new key, whose private part is in PKCS #1.
func NewKey() (public api.IssuerKey, private []byte, err error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return public, nil, err
	}
	described := jose.JSONWebKey{Key: key.Public(), Algorithm: string(algorithm), Use: "sig"}
	thumbprint, err := described.Thumbprint(crypto.SHA256)
	if err != nil {
		return public, nil, err
	}
	described.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	encoded, err := described.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(encoded, &public)
	}
	return public, x509.MarshalPKCS1PrivateKey(key), err
}

// Sign returns a JWT.
func Sign(keyID string, private []byte, claims api.WorkloadClaims) (string, error) {
	key, err := x509.ParsePKCS1PrivateKey(private)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: key, KeyID: keyID}}, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	payload, _ := json.Marshal(claims)
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

// Discovery returns the document that leads a verifier from an issuer's URL to its keys.
func Discovery(issuer string) api.IssuerDiscovery {
	return api.IssuerDiscovery{
		Issuer: issuer, Keys: issuer + api.IssuerKeysPath, ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"}, Algorithms: []string{string(algorithm)},
		Claims: []string{"iss", "sub", "aud", "iat", "nbf", "exp", "jti", "tenant", "blueprint", "workload", "instance", "instance_id"},
	}
}
