package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"
)

// ParseAuthority returns the authority with a Secret. It has no file, so its keys cannot be changed.
func ParseAuthority(secret string) (*Authority, error) {
	keys, err := parseKeySet(secret)
	if err != nil {
		return nil, fmt.Errorf("the certificate authority is damaged: %w", err)
	}
	a := &Authority{}
	a.keys.Store(keys)
	return a, nil
}

// Borrow returns the fingerprints of the authority with a Secret, and a configuration with which to dial its servers as one of them. Nothing of it is stored.
func Borrow(secret string) (roots []string, config *tls.Config, err error) {
	authority, err := ParseAuthority(secret)
	if err != nil {
		return nil, nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	id := &Identity{keyPEM: keyPEM(key)}
	id.PublicKey, _ = x509.MarshalPKIXPublicKey(key.Public()) // it takes every key that we make
	chain, err := authority.Issue(Peer{Name: "restore", PublicKey: id.PublicKey, Server: true}, time.Hour)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := id.parse([]byte(chain))
	id.certificate.Store(certificate)
	return authority.Roots(), id.TLS(), err
}
