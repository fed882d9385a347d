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
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
)

// ServerName is in every server's certificate, so that a client can verify a
// server by whatever address it reaches it. Only this cluster's CA is trusted for it.
const ServerName = "hostler"

const (
	authorityLife   = 20 * 365 * 24 * time.Hour
	certificateLife = 90 * 24 * time.Hour
	// clockSlack lets a machine whose clock is behind accept a new certificate.
	clockSlack = 24 * time.Hour
	nodeRole   = "node"
)

// An Authority is the cluster's certificate authority.
type Authority struct{ root tls.Certificate }

// OpenAuthority loads the authority's key and certificate from path, and creates them if it does not exist.
func OpenAuthority(path string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = newRoot(); err == nil {
			err = atomicfile.Write(path, data, atomicfile.SurvivePowerCut)
		}
	}
	if err != nil {
		return nil, err
	}
	root, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; restore it, or remove it to make a new authority, which clients must then be given", path, err)
	}
	return &Authority{root: root}, nil
}

func newRoot() ([]byte, error) {
	root, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Hostler cluster " + rand.Text()[:8]},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, authorityLife, nil)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(root.PrivateKey)
	if err != nil {
		return nil, err
	}
	return append(certificatePEM(root), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), nil
}

func certificatePEM(certificate *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})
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

// PEM returns the certificate that clients must trust.
func (a *Authority) PEM() string { return string(certificatePEM(&a.root)) }

func (a *Authority) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.root.Leaf)
	return pool
}

// renewing returns a source of certificates that replaces each half way through its life.
func (a *Authority) renewing(template x509.Certificate) func() (*tls.Certificate, error) {
	var mu sync.Mutex
	var current *tls.Certificate
	template.KeyUsage = x509.KeyUsageDigitalSignature
	return func() (_ *tls.Certificate, err error) {
		mu.Lock()
		defer mu.Unlock()
		if current == nil || time.Until(current.Leaf.NotAfter) < certificateLife/2 || time.Now().Before(current.Leaf.NotBefore) {
			current, err = sign(new(template), certificateLife, &a.root)
		}
		return current, err
	}
}

// ServerTLS returns the configuration of a server that is known by the given
// names and addresses. A peer that asks for nodeProtocol must show a certificate of this authority.
func (a *Authority) ServerTLS(names []string, addresses []net.IP, nodeProtocol string) *tls.Config {
	certificate := a.renewing(x509.Certificate{
		Subject:  pkix.Name{CommonName: ServerName},
		DNSNames: append([]string{ServerName}, names...), IPAddresses: addresses,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	public := &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
	}
	mutual := public.Clone()
	mutual.MinVersion, mutual.NextProtos = tls.VersionTLS13, []string{nodeProtocol}
	mutual.ClientAuth, mutual.ClientCAs = tls.RequireAndVerifyClientCert, a.pool()
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if slices.Contains(hello.SupportedProtos, nodeProtocol) {
				return mutual, nil
			}
			return public, nil
		},
	}
}

// NodeTLS returns the configuration with which the named node dials a server.
func (a *Authority) NodeTLS(node string) *tls.Config {
	certificate := a.renewing(x509.Certificate{
		Subject:     pkix.Name{CommonName: node, OrganizationalUnit: []string{nodeRole}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: a.pool(), ServerName: ServerName,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() },
	}
}

// NodeName returns the node whose certificate the peer has shown.
func NodeName(connection tls.ConnectionState) (string, bool) {
	if len(connection.VerifiedChains) == 0 {
		return "", false
	}
	subject := connection.VerifiedChains[0][0].Subject
	return subject.CommonName, slices.Contains(subject.OrganizationalUnit, nodeRole)
}
