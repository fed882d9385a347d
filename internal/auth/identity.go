package auth

import (
	"bytes"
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
	// KeyFile and CertificateFile hold PEM. The certificate is followed by those of the authorities that the node trusts.
	KeyFile, CertificateFile string
	// PublicKey is in PKIX form.
	PublicKey []byte

	keyPEM      []byte
	certificate atomic.Pointer[certified]
}

type certified struct {
	tls.Certificate
	roots []*x509.Certificate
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
	enrolled := err == nil
	certificate, err := id.parse(chain)
	if id.certificate.Store(certificate); id.PublicKey == nil || enrolled && err != nil {
		return nil, fmt.Errorf("%s or node.crt beside it is damaged; restore them, or remove the node with `hostler node rm` and join with a new data directory", id.KeyFile)
	}
	return id, nil
}

// Discard deletes the identity's files.
func (id *Identity) Discard() {
	_ = os.Remove(id.CertificateFile)
	_ = os.Remove(id.KeyFile)
}

func (id *Identity) parse(chain []byte) (*certified, error) {
	certificate, err := tls.X509KeyPair(chain, id.keyPEM)
	if err != nil {
		return nil, err
	}
	parsed := &certified{Certificate: certificate}
	for _, der := range certificate.Certificate[1:] {
		if root, err := x509.ParseCertificate(der); err == nil && isRoot(root) {
			parsed.roots = append(parsed.roots, root)
		}
	}
	if len(parsed.roots) == 0 {
		return nil, errors.New("it does not come with the authority's")
	}
	return parsed, nil
}

// Install takes a certificate that Authority.Issue has made for this key.
func (id *Identity) Install(chain string) error {
	certificate, err := id.parse([]byte(chain))
	if err != nil {
		return fmt.Errorf("the new certificate is of no use: %w", err)
	}
	err = atomicfile.Write(id.CertificateFile, []byte(chain), atomicfile.SurvivePowerCut)
	// A full disk must not let the node expire, nor have it say that it holds an authority which it would forget.
	if err == nil || id.Enrolled() && slices.Equal(id.Roots(), fingerprints(certificate.roots)) {
		id.certificate.Store(certificate)
	}
	return err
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

// Roots returns the fingerprints of the authorities that the node trusts. The first has issued its certificate.
func (id *Identity) Roots() []string { return fingerprints(id.certificate.Load().roots) }

// TLS returns the configuration with which the node dials a server. It follows what is installed later.
func (id *Identity) TLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: ServerName,
		InsecureSkipVerify: true, // in favour of what follows, since RootCAs cannot change
		VerifyConnection: func(connection tls.ConnectionState) error {
			own := id.certificate.Load()
			if err := verifyServer(connection.PeerCertificates, own.roots, time.Now()); err != nil {
				return err
			}
			return own.checkAgainst(connection.PeerCertificates)
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &id.certificate.Load().Certificate, nil
		},
	}
}

// ErrRetired says that a node has missed a rotation of the authority.
var ErrRetired = errors.New("this node's certificate is from before `hostler rotate ca`; start it with --join and a new token, which keeps its instances")

// checkAgainst returns ErrRetired if a server that shows a chain would refuse the certificate. Its own refusal names no cause.
func (c *certified) checkAgainst(shown []*x509.Certificate) error {
	if slices.ContainsFunc(shown, c.roots[0].Equal) {
		return nil
	}
	// During a rotation the server may know only the root before ours.
	for _, der := range c.Certificate.Certificate[1:] {
		bridge, err := x509.ParseCertificate(der)
		if err == nil && bytes.Equal(bridge.RawSubject, c.roots[0].RawSubject) && slices.ContainsFunc(shown, func(root *x509.Certificate) bool {
			return isRoot(root) && bytes.Equal(root.RawSubject, bridge.RawIssuer)
		}) {
			return nil
		}
	}
	return ErrRetired
}

func verifyServer(chain, roots []*x509.Certificate, at time.Time) error {
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: poolOf(roots), Intermediates: poolOf(chain[1:]), DNSName: ServerName, CurrentTime: at})
	return err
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
var ErrOtherCluster = errors.New("its certificate authority is not the one whose fingerprint the token holds, so the token is for another cluster, or from before `hostler rotate ca`; nothing was sent to it")

// JoinTLS returns the configuration with which a machine that has only a token dials a server.
func JoinTLS(fingerprint string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: ServerName,
		InsecureSkipVerify: true, // in favour of what follows
		VerifyConnection: func(connection tls.ConnectionState) error {
			chain := connection.PeerCertificates
			at := slices.Index(fingerprints(chain), fingerprint)
			if at < 1 {
				return ErrOtherCluster
			}
			// Not by our own clock, so that the server can say how far off that is.
			return verifyServer(chain, chain[at:at+1], chain[0].NotBefore.Add(clockSlack))
		},
	}
}
