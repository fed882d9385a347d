// Package auth makes and checks the cluster's certificates and tokens.
package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
)

// ServerName is in every server's certificate, so that a client can verify a
// server by whatever address it reaches it. Only this cluster's CA is trusted for it.
const ServerName = "hostler"

// MemberName is what one etcd member asks for when it dials another's server.
const MemberName = "etcd.hostler"

// DefaultLife is how long a certificate lasts. Each is renewed half way.
const DefaultLife = 90 * 24 * time.Hour

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	// clockSlack lets a machine whose clock is behind accept a new certificate.
	clockSlack = 24 * time.Hour
	nodeRole   = "node"
	serverRole = "server"
)

// An Authority is the cluster's certificate authority. Its keys may be rotated while it is in use.
type Authority struct {
	path     string
	keys     atomic.Pointer[keySet]
	changing sync.Mutex
}

// OpenAuthority loads the authority's key and certificate from path, and creates them if it does not exist.
func OpenAuthority(path string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		var secret string
		if secret, err = NewAuthoritySecret(); err == nil {
			data = []byte(secret)
			err = atomicfile.Write(path, data, atomicfile.SurvivePowerCut)
		}
	}
	if err != nil {
		return nil, err
	}
	keys, err := parseKeySet(string(data))
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; restore it, or copy it from another server", path, err)
	}
	a := &Authority{path: path}
	a.keys.Store(keys)
	return a, nil
}

// NewAuthoritySecret returns what the file of a new authority holds.
func NewAuthoritySecret() (string, error) {
	root, err := newRoot()
	if err != nil {
		return "", err
	}
	return (&keySet{roots: []*tls.Certificate{root}}).secret(), nil
}

func newRoot() (*tls.Certificate, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Hostler cluster " + rand.Text()[:8]},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, authorityLife, nil)
}

func keyPEM(key crypto.PrivateKey) []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(key) // it takes every key that we make
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// sign makes a key and a certificate for it, signed by parent or else by itself.
func sign(template *x509.Certificate, life time.Duration, parent *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSlack), time.Now().Add(life)
	issuer, issuerKey := template, crypto.PrivateKey(key)
	if parent != nil {
		issuer, issuerKey = parent.Leaf, parent.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// PEM returns the certificates that clients must trust: one, or during a rotation two.
func (a *Authority) PEM() string { return certificatesPEM(a.keys.Load().trusted()...) }

// Secret returns the authority with its keys, for another server.
func (a *Authority) Secret() string { return a.keys.Load().secret() }

// Roots returns the fingerprints of the keys that are trusted. The first is the one that signs.
func (a *Authority) Roots() []string { return fingerprints(a.keys.Load().trusted()) }

// Fingerprint identifies the key that signs.
func (a *Authority) Fingerprint() string { return a.Roots()[0] }

// renewing returns a source of certificates that replaces each half way through its life, and when the authority changes.
func (a *Authority) renewing(template x509.Certificate) func() (*tls.Certificate, error) {
	var mu sync.Mutex
	var current *tls.Certificate
	var signedBy *keySet
	template.KeyUsage = x509.KeyUsageDigitalSignature
	return func() (_ *tls.Certificate, err error) {
		mu.Lock()
		defer mu.Unlock()
		if keys := a.keys.Load(); current == nil || keys != signedBy || time.Until(current.Leaf.NotAfter) < DefaultLife/2 || time.Now().Before(current.Leaf.NotBefore) {
			if current, err = sign(new(template), DefaultLife, keys.roots[0]); err != nil {
				return nil, err
			}
			// The roots are for a joiner, which has only a fingerprint, and for clients to follow. OpenSSL takes the first issuer that fits, so they come last.
			for _, certificate := range slices.Concat(keys.bridges, keys.trusted()) {
				current.Certificate = append(current.Certificate, certificate.Raw)
			}
			signedBy = keys
		}
		return current, nil
	}
}

// ServerTLS returns the configuration of a server that is known by the given
// names and addresses. A peer that asks for nodeProtocol or MemberName must show a certificate of this authority.
func (a *Authority) ServerTLS(names []string, addresses []net.IP, nodeProtocol string) *tls.Config {
	certificate := a.renewing(x509.Certificate{
		Subject:  pkix.Name{CommonName: ServerName},
		DNSNames: append([]string{ServerName, MemberName}, names...), IPAddresses: addresses,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	public := &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
	}
	mutual := func(protocol string) *tls.Config {
		config := public.Clone()
		config.MinVersion, config.NextProtos = tls.VersionTLS13, []string{protocol}
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, poolOf(a.keys.Load().trusted())
		config.SessionTicketsDisabled = true // a ticket would outlive the authority that it was earned under
		return config
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if slices.Contains(hello.SupportedProtos, nodeProtocol) {
				return mutual(nodeProtocol), nil
			}
			if hello.ServerName == MemberName {
				return mutual(public.NextProtos[0]), nil
			}
			return public, nil
		},
	}
}

// Issue returns a certificate for a node's key, and after it those that the node is to trust, as PEM.
func (a *Authority) Issue(node Peer, life time.Duration) (string, error) {
	key, err := x509.ParsePKIXPublicKey(node.PublicKey)
	if err != nil {
		return "", fmt.Errorf("read the node's key: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: node.Name, OrganizationalUnit: []string{nodeRole}},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if node.Server {
		template.Subject.OrganizationalUnit = append(template.Subject.OrganizationalUnit, serverRole)
	}
	keys := a.keys.Load()
	der, err := x509.CreateCertificate(rand.Reader, template, keys.roots[0].Leaf, key, keys.roots[0].PrivateKey)
	chain := append([]*x509.Certificate{{Raw: der}}, keys.trusted()...)
	if len(keys.roots) > 1 && len(keys.bridges) > 0 {
		chain = append(chain, keys.bridges[0]) // for a server that was down, and knows only the old root
	}
	return certificatesPEM(chain...), err
}
