package auth

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/hostler/hostler/internal/atomicfile"
)

// ErrUnknownRoot says that an authority lacks a key that it was asked to use.
var ErrUnknownRoot = errors.New("this server lacks that key of the certificate authority")

// change stores what next makes of the keys, and only then uses it.
func (a *Authority) change(next func(*keySet) (*keySet, error)) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	set, err := next(a.keys.Load())
	if err != nil || set.secret() == a.Secret() {
		return err
	}
	if err := atomicfile.Write(a.path, []byte(set.secret()), atomicfile.SurvivePowerCut); err != nil {
		return err
	}
	a.keys.Store(set)
	return nil
}

// Extend makes a successor to the root with a fingerprint, and returns that of the successor. Both are trusted, and the old one signs.
func (a *Authority) Extend(from string) (successor string, err error) {
	err = a.change(func(set *keySet) (_ *keySet, err error) {
		if set.root(from) == nil {
			return nil, ErrUnknownRoot
		}
		if set, err = set.extended(set.root(from)); err == nil {
			successor = Digest(set.roots[1].Leaf.Raw)
		}
		return set, err
	})
	return successor, err
}

// Arrange keeps the roots with the given fingerprints, has the first sign, and destroys the others.
func (a *Authority) Arrange(roots []string) error {
	return a.change(func(set *keySet) (*keySet, error) {
		next := &keySet{bridges: set.bridges}
		for _, fingerprint := range roots {
			next.roots = append(next.roots, set.root(fingerprint))
		}
		if len(roots) == 0 || slices.Contains(next.roots, nil) {
			return nil, ErrUnknownRoot
		}
		return next, nil
	})
}

// Adopt takes another server's Secret.
func (a *Authority) Adopt(secret string) error {
	return a.change(func(*keySet) (*keySet, error) {
		set, err := parseKeySet(secret)
		if err != nil {
			return nil, fmt.Errorf("the authority that was sent is of no use: %w", err)
		}
		return set, nil
	})
}

// Lineage says how two authorities' Secrets are related: whether they are of one cluster, and whether all of own has been retired in other.
func Lineage(own, other string) (related, retired bool) {
	ours, ownErr := parseKeySet(own)
	theirs, otherErr := parseKeySet(other)
	if ownErr != nil || otherErr != nil {
		return false, false
	}
	ahead, behind := ours.leadsFrom(theirs), theirs.leadsFrom(ours)
	return ahead || behind, behind && !ahead
}

// Trusts reports whether the root by which a connection's other end was verified is still trusted.
func (a *Authority) Trusts(connection *tls.ConnectionState) bool {
	for _, root := range a.keys.Load().roots {
		for _, chain := range connection.VerifiedChains {
			if chain[len(chain)-1].Equal(root.Leaf) {
				return true
			}
		}
	}
	return false
}
