package client

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// trust is the authorities that a client accepts. In each handshake a server shows those that the cluster
// trusts, each signed by the one before it too. So the client follows a rotation, and stops accepting a retired key.
type trust struct {
	// memory is the file that holds what a server showed last, or "".
	memory string

	mu    sync.Mutex
	roots []*x509.Certificate
}

func newTrust(config Config) (*trust, error) {
	t := &trust{roots: parseCertificates([]byte(config.CA))}
	if len(t.roots) == 0 {
		return nil, errors.New(`the configuration's "ca" holds no PEM certificate; copy admin.json from the server again`)
	}
	if config.Memory != "" {
		t.memory = filepath.Join(config.Memory, fmt.Sprintf("ca-%.16x", sha256.Sum256([]byte(config.CA))))
		shown, _ := os.ReadFile(t.memory)
		t.follow(parseCertificates(shown))
	}
	return t, nil
}

func parseCertificates(text []byte) (certificates []*x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}

func encodeCertificates(certificates []*x509.Certificate) (text []byte) {
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

func (t *trust) tls() *tls.Config {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: poolOf(t.roots), ServerName: serverName}
}

// follow moves to the roots among shown for whose keys the present ones vouch, and reports whether that is a change.
func (t *trust) follow(shown []*x509.Certificate) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	roots := slices.DeleteFunc(slices.Clone(shown), func(c *x509.Certificate) bool { return !c.IsCA || !bytes.Equal(c.RawIssuer, c.RawSubject) })
	if slices.EqualFunc(roots, t.roots, (*x509.Certificate).Equal) {
		return false
	}
	options := x509.VerifyOptions{Roots: poolOf(t.roots), Intermediates: poolOf(shown)}
	roots = slices.DeleteFunc(roots, func(root *x509.Certificate) bool {
		return !slices.ContainsFunc(shown, func(c *x509.Certificate) bool {
			if !c.IsCA || !bytes.Equal(c.RawSubjectPublicKeyInfo, root.RawSubjectPublicKeyInfo) {
				return false
			}
			_, err := c.Verify(options)
			return err == nil
		})
	})
	if len(roots) == 0 || slices.EqualFunc(roots, t.roots, (*x509.Certificate).Equal) {
		return false
	}
	t.roots = roots
	return true
}

func (t *trust) replace(ca string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.roots = parseCertificates([]byte(ca))
}

// learn takes what a server has shown in a handshake that succeeded.
func (t *trust) learn(connection tls.ConnectionState) {
	if shown := connection.PeerCertificates[1:]; t.follow(shown) && t.memory != "" && os.MkdirAll(filepath.Dir(t.memory), 0o700) == nil {
		_ = os.WriteFile(t.memory, encodeCertificates(shown), 0o600) // without it, the next run learns the same again
	}
}

// CA returns the authorities that the client trusts now, as PEM. After a rotation they are no longer those of
// its Config, in which a program that keeps one should replace them.
func (c *Client) CA() string {
	c.servers.trust.mu.Lock()
	defer c.servers.trust.mu.Unlock()
	return string(encodeCertificates(c.servers.trust.roots))
}
