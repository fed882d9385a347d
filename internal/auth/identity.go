package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
)

// An Identity is a node's own key, which never leaves it, and its certificate once it has one.
type Identity struct {
	// KeyFile and CertificateFile hold PEM. The certificate is followed by the authority's.
	KeyFile, CertificateFile string
	// PublicKey is in PKIX form.
	PublicKey []byte

	keyPEM      []byte
	certificate atomic.Pointer[tls.Certificate]
}

// OpenIdentity loads the identity in dir, and makes a key if there is none.
func OpenIdentity(dir string) (id *Identity, err error) {
	id = &Identity{KeyFile: filepath.Join(dir, "node.key"), CertificateFile: filepath.Join(dir, "node.crt")}
	if id.keyPEM, err = os.ReadFile(id.KeyFile); errors.Is(err, fs.ErrNotExist) {
		var key *ecdsa.PrivateKey
		if key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err == nil {
			id.keyPEM = keyPEM(key)
			err = atomicfile.Write(id.KeyFile, id.keyPEM, atomicfile.SurvivePowerCut)
		}
	}
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(id.keyPEM); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*ecdsa.PrivateKey); ok {
			id.PublicKey, _ = x509.MarshalPKIXPublicKey(key.Public())
		}
	}
	chain, err := os.ReadFile(id.CertificateFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if id.PublicKey == nil || err == nil && id.use(chain) != nil {
		return nil, fmt.Errorf("%s or node.crt beside it is damaged; restore them, or remove the node with `hostler node rm` and join with a new data directory", id.KeyFile)
	}
	return id, nil
}

// Discard deletes the identity's files.
func (id *Identity) Discard() {
	_ = os.Remove(id.CertificateFile)
	_ = os.Remove(id.KeyFile)
}

func (id *Identity) use(chain []byte) error {
	certificate, err := tls.X509KeyPair(chain, id.keyPEM)
	if err == nil && len(certificate.Certificate) != 2 {
		err = errors.New("it does not come with the authority's")
	}
	if err == nil {
		id.certificate.Store(&certificate)
	}
	return err
}

// Install takes a certificate that Authority.Issue has made for this key.
func (id *Identity) Install(chain string) error {
	if err := id.use([]byte(chain)); err != nil {
		return fmt.Errorf("the new certificate is of no use: %w", err)
	}
	return atomicfile.Write(id.CertificateFile, []byte(chain), atomicfile.SurvivePowerCut)
}

// Enrolled reports whether there is a certificate. The methods below need one.
func (id *Identity) Enrolled() bool { return id.certificate.Load() != nil }

// Expiry returns when the certificate ends.
func (id *Identity) Expiry() time.Time { return id.certificate.Load().Leaf.NotAfter }

// RenewAt returns the middle of the certificate's life.
func (id *Identity) RenewAt() time.Time {
	issued := id.certificate.Load().Leaf.NotBefore.Add(clockSlack)
	return issued.Add(id.Expiry().Sub(issued) / 2)
}

// Fingerprint identifies the authority.
func (id *Identity) Fingerprint() string { return Digest(id.certificate.Load().Certificate[1]) }

// TLS returns the configuration with which the node dials a server.
func (id *Identity) TLS() *tls.Config {
	pool := x509.NewCertPool()
	if root, err := x509.ParseCertificate(id.certificate.Load().Certificate[1]); err == nil {
		pool.AddCert(root)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: pool, ServerName: ServerName,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.certificate.Load(), nil },
	}
}

// Digest identifies a certificate or a public key.
func Digest(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}

// A Peer is a node as its certificate shows it.
type Peer struct {
	Name      string
	PublicKey []byte
	Server    bool
}

// PeerOf returns the node whose certificate the other end has shown.
func PeerOf(connection tls.ConnectionState) (Peer, bool) {
	if len(connection.VerifiedChains) == 0 {
		return Peer{}, false
	}
	leaf := connection.VerifiedChains[0][0]
	roles := leaf.Subject.OrganizationalUnit
	return Peer{leaf.Subject.CommonName, leaf.RawSubjectPublicKeyInfo, slices.Contains(roles, serverRole)}, slices.Contains(roles, nodeRole)
}

// ErrOtherCluster says that a server is not of the cluster that a join token is for.
var ErrOtherCluster = errors.New("its certificate authority is not the one whose fingerprint the token holds, so the token is for another cluster; nothing was sent to it")

// JoinTLS returns the configuration with which a machine that has only a token dials a server.
func JoinTLS(fingerprint string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: ServerName,
		InsecureSkipVerify: true, // in favour of what follows
		VerifyConnection: func(connection tls.ConnectionState) error {
			chain := connection.PeerCertificates
			if len(chain) != 2 || Digest(chain[1].Raw) != fingerprint {
				return ErrOtherCluster
			}
			pool := x509.NewCertPool()
			pool.AddCert(chain[1])
			// Not by our own clock, so that the server can say how far off that is.
			_, err := chain[0].Verify(x509.VerifyOptions{Roots: pool, DNSName: ServerName, CurrentTime: chain[0].NotBefore.Add(clockSlack)})
			return err
		},
	}
}
