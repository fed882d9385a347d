package auth_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hostler/hostler/internal/auth"
)

// copyOf returns another server's authority, as it is now.
func copyOf(t *testing.T, authority *auth.Authority) *auth.Authority {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "ca.pem"), []byte(authority.Secret()), 0o600))
	return open(t, dir)
}

// rotate returns copies of an authority from before a rotation and at each of its three steps.
func rotate(t *testing.T, authority *auth.Authority) []*auth.Authority {
	t.Helper()
	old, steps := authority.Fingerprint(), []*auth.Authority{copyOf(t, authority)}
	next, err := authority.Extend(old)
	must(t, err)
	for _, roots := range [][]string{{old, next}, {next, old}, {next}} {
		must(t, authority.Arrange(roots))
		if steps = append(steps, copyOf(t, authority)); !slices.Equal(steps[len(steps)-1].Roots(), roots) {
			t.Fatalf("read again, it has %v and not %v", steps[len(steps)-1].Roots(), roots)
		}
	}
	return steps
}

func TestOnlyRetiringLocksAnyoneOut(t *testing.T) {
	const switched, retired = 2, 3
	steps := rotate(t, open(t, t.TempDir()))
	for serverAt, server := range steps {
		for nodeAt, issuer := range steps {
			_, err := connect(server.ServerTLS(nil, nil, nodeProtocol), enrol(t, issuer, "n1", false).TLS(), nodeProtocol)
			if lockedOut := max(serverAt, nodeAt) == retired && min(serverAt, nodeAt) < switched; lockedOut != (err != nil) {
				t.Errorf("a server at step %d and a node at step %d: %v", serverAt, nodeAt, err)
			}
		}
	}
}

func TestARunningServerAndNodeFollow(t *testing.T) {
	authority := open(t, t.TempDir())
	id, old := enrol(t, authority, "n1", false), copyOf(t, authority)
	server, node := authority.ServerTLS(nil, nil, nodeProtocol), id.TLS()
	rotate(t, authority)
	if _, err := connect(server, node, nodeProtocol); err == nil {
		t.Error("an old certificate is let in")
	}
	chain, err := authority.Issue(auth.Peer{Name: "n1", PublicKey: id.PublicKey}, auth.DefaultLife)
	must(t, errors.Join(err, id.Install(chain)))
	_, err = connect(server, node, nodeProtocol)
	must(t, err)
	if _, err := connect(old.ServerTLS(nil, nil, nodeProtocol), node, "http/1.1"); err == nil {
		t.Error("a server with the old key is believed")
	}
}

func TestASuccessorThatWasGivenUpLocksNobodyOut(t *testing.T) {
	authority := open(t, t.TempDir())
	steps := rotate(t, copyOf(t, authority))
	_, err := authority.Extend(authority.Fingerprint())
	must(t, err)
	_, err = connect(authority.ServerTLS(nil, nil, nodeProtocol), enrol(t, steps[2], "n1", false).TLS(), nodeProtocol)
	must(t, err)
	_, err = connect(steps[2].ServerTLS(nil, nil, nodeProtocol), enrol(t, authority, "n1", false).TLS(), nodeProtocol)
	must(t, err)
	if err := authority.Arrange(steps[2].Roots()); !errors.Is(err, auth.ErrUnknownRoot) {
		t.Errorf("it took a key that it lacks: %v", err)
	}
}

func TestACopiedCertificateOutlastsEightRotations(t *testing.T) {
	authority, roots := open(t, t.TempDir()), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(authority.PEM()))
	for count := 1; count <= 9; count++ {
		rotate(t, authority)
		if _, err := connect(authority.ServerTLS(nil, nil, nodeProtocol), &tls.Config{RootCAs: roots, ServerName: auth.ServerName}, "http/1.1"); (err == nil) != (count <= 8) {
			t.Errorf("after %d: %v", count, err)
		}
	}
}

func TestAJoinTokenWorksUntilItsRootIsRetired(t *testing.T) {
	steps := rotate(t, open(t, t.TempDir()))
	for at, server := range steps {
		_, err := connect(server.ServerTLS(nil, nil, nodeProtocol), auth.JoinTLS(steps[0].Fingerprint()), "http/1.1")
		if at < 3 && err != nil || at == 3 && !errors.Is(err, auth.ErrOtherCluster) {
			t.Errorf("at step %d: %v", at, err)
		}
	}
}

func TestLineage(t *testing.T) {
	steps := rotate(t, open(t, t.TempDir()))
	for name, c := range map[string]struct {
		own, other       *auth.Authority
		related, retired bool
	}{
		"the same":        {steps[0], steps[0], true, false},
		"a step behind":   {steps[0], steps[2], true, false},
		"left behind":     {steps[0], steps[3], true, true},
		"ahead":           {steps[3], steps[0], true, false},
		"another cluster": {steps[0], open(t, t.TempDir()), false, false},
	} {
		if related, retired := auth.Lineage(c.own.Secret(), c.other.Secret()); related != c.related || retired != c.retired {
			t.Errorf("%s: related %t, retired %t", name, related, retired)
		}
	}
}
