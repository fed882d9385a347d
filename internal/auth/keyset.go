package auth

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
)

// keptBridges is how many rotations a client's copy of the authority's certificate outlasts.
const keptBridges = 8

// A keySet is an authority at one moment. It is never changed.
type keySet struct {
	// roots holds those that are trusted, with their keys. The first signs, and there is a second during a rotation.
	roots []*tls.Certificate
	// bridges holds each root as its predecessor has signed it, the newest first. They lead one who
	// trusts an earlier root to a later one, and never back, so they give a retired key no power.
	bridges []*x509.Certificate
}

func isRoot(c *x509.Certificate) bool { return c.IsCA && bytes.Equal(c.RawIssuer, c.RawSubject) }

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

func fingerprints(certificates []*x509.Certificate) (all []string) {
	for _, certificate := range certificates {
		all = append(all, Digest(certificate.Raw))
	}
	return all
}

func certificatesPEM(certificates ...*x509.Certificate) (text string) {
	for _, certificate := range certificates {
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	}
	return text
}

// parseKeySet is the inverse of secret.
func parseKeySet(secret string) (*keySet, error) {
	set := &keySet{}
	for block, rest := pem.Decode([]byte(secret)); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		if !isRoot(certificate) {
			set.bridges = append(set.bridges, certificate)
			continue
		}
		root, err := tls.X509KeyPair(pem.EncodeToMemory(block), rest)
		if err != nil {
			return nil, err
		}
		set.roots = append(set.roots, &root)
		_, rest = pem.Decode(rest)
	}
	if len(set.roots) == 0 {
		return nil, errors.New("it holds no certificate with its key")
	}
	return set, nil
}

func (s *keySet) secret() (text string) {
	for _, root := range s.roots {
		text += certificatesPEM(root.Leaf) + string(keyPEM(root.PrivateKey))
	}
	return text + certificatesPEM(s.bridges...)
}

func (s *keySet) trusted() (certificates []*x509.Certificate) {
	for _, root := range s.roots {
		certificates = append(certificates, root.Leaf)
	}
	return certificates
}

func (s *keySet) root(fingerprint string) *tls.Certificate {
	if at := slices.Index(fingerprints(s.trusted()), fingerprint); at >= 0 {
		return s.roots[at]
	}
	return nil
}

// extended returns the set with one root, which signs, and a new one after it.
func (s *keySet) extended(from *tls.Certificate) (*keySet, error) {
	next, err := newRoot()
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, next.Leaf, from.Leaf, next.Leaf.PublicKey, from.PrivateKey)
	if err != nil {
		return nil, err
	}
	bridge, err := x509.ParseCertificate(der)
	// One that starts at this root too led to a successor which was given up.
	earlier := slices.DeleteFunc(slices.Clone(s.bridges), func(b *x509.Certificate) bool { return bytes.Equal(b.RawIssuer, from.Leaf.RawSubject) })
	return &keySet{roots: []*tls.Certificate{from, next}, bridges: append([]*x509.Certificate{bridge}, earlier[:min(len(earlier), keptBridges-1)]...)}, err
}

// leadsFrom reports whether the set has one of another's roots, or a bridge from one.
func (s *keySet) leadsFrom(other *keySet) bool {
	return slices.ContainsFunc(slices.Concat(s.trusted(), s.bridges), func(ours *x509.Certificate) bool {
		return slices.ContainsFunc(other.trusted(), func(theirs *x509.Certificate) bool { return ours.CheckSignatureFrom(theirs) == nil })
	})
}
