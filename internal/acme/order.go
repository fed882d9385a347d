// Package acme orders one certificate from an ACME service, with certmagic. When to order, and where things are kept, is the caller's.
package acme

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"

	"github.com/caddyserver/certmagic"
	protocol "github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// A Client orders certificates under one account, which it makes if there is none. Orders may run side by side.
type Client struct {
	api.ACME
	// Taken is an address on which this process listens. Certmagic answers challenges
	// itself unless it finds its address taken, and here the ingresses answer them.
	Taken netip.AddrPort
	// Load returns a file of the account, or fs.ErrNotExist. Save stores one, or with nil deletes it. They hold a private key.
	Load func(path string) ([]byte, error)
	Save func(ctx context.Context, path string, content []byte) error
	// Present returns once the host answers the challenge.
	Present func(ctx context.Context, host string, challenge link.Challenge) error

	locks locks
}

// A Certificate is a chain and its key, as PEM.
type Certificate struct {
	Chain, Key []byte
	Leaf       *x509.Certificate
}

// Order gets a certificate with a new key, by the HTTP challenge.
func (c *Client) Order(ctx context.Context, host string) (Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Certificate{}, err
	}
	encoded, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{host}}, key)
	if err != nil {
		return Certificate{}, err
	}
	request, err := x509.ParseCertificateRequest(encoded)
	if err != nil {
		return Certificate{}, err
	}
	chain, err := c.issue(ctx, request)
	if problem, ok := errors.AsType[protocol.Problem](err); ok && problem.Detail != "" {
		return Certificate{}, fmt.Errorf("the ACME service says: %s", problem.Detail)
	} else if err != nil {
		return Certificate{}, err
	}
	keyPEM, err := certmagic.PEMEncodePrivateKey(key)
	if err != nil {
		return Certificate{}, err
	}
	pair, err := tls.X509KeyPair(chain, keyPEM)
	if err != nil {
		return Certificate{}, fmt.Errorf("the ACME service gave a certificate that cannot be used: %w", err)
	}
	return Certificate{Chain: chain, Key: keyPEM, Leaf: pair.Leaf}, nil
}

func (c *Client) issue(ctx context.Context, request *x509.CertificateRequest) ([]byte, error) {
	quiet := zap.NewNop()
	// A config needs a cache. This one stays empty, so certmagic renews nothing by itself.
	cache := certmagic.NewCache(certmagic.CacheOptions{Logger: quiet, GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) {
		return nil, errors.ErrUnsupported
	}})
	defer cache.Stop()
	template := certmagic.ACMEIssuer{
		CA: c.Directory, TestCA: c.Directory, Email: c.Email, Agreed: true, Logger: quiet,
		DisableTLSALPNChallenge: true, ListenHost: c.Taken.Addr().String(), AltHTTPPort: int(c.Taken.Port()),
	}
	if c.CA != "" {
		template.TrustedRoots = x509.NewCertPool()
		template.TrustedRoots.AppendCertsFromPEM([]byte(c.CA))
	}
	// The empty list keeps out the default issuer, which is a public service.
	config := certmagic.New(cache, certmagic.Config{Storage: storage{c, &c.locks}, Logger: quiet, Issuers: []certmagic.Issuer{}})
	issuer := certmagic.NewACMEIssuer(config, template)
	if err := issuer.PreCheck(ctx, request.DNSNames, false); err != nil {
		return nil, err
	}
	issued, err := issuer.Issue(ctx, request)
	if err != nil {
		return nil, err
	}
	return issued.Certificate, nil
}
