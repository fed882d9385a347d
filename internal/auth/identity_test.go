package auth_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/wake"
)

func TestIdentityIsKeptUntilDiscarded(t *testing.T) {
	authority := open(t, t.TempDir())
	first := enrol(t, authority, "n1", false)
	second, err := auth.OpenIdentity(filepath.Dir(first.KeyFile))
	if must(t, err); !bytes.Equal(first.PublicKey, second.PublicKey) || !second.Enrolled() || second.Roots()[0] != authority.Fingerprint() {
		t.Error("it came back as another")
	}
	if info, err := os.Stat(first.KeyFile); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key's file: %v, %v", info, err)
	}
	second.Discard()
	third, err := auth.OpenIdentity(filepath.Dir(first.KeyFile))
	if must(t, err); bytes.Equal(first.PublicKey, third.PublicKey) || third.Enrolled() {
		t.Error("it outlived Discard")
	}
}

func TestDamagedIdentityIsNotTakenForANewOne(t *testing.T) {
	for name, damage := range map[string]func(*auth.Identity) error{
		"empty key":         func(id *auth.Identity) error { return os.Truncate(id.KeyFile, 0) },
		"lost key":          func(id *auth.Identity) error { return os.Remove(id.KeyFile) },
		"short certificate": func(id *auth.Identity) error { return os.Truncate(id.CertificateFile, 900) },
		"unreadable certificate": func(id *auth.Identity) error {
			return errors.Join(os.Remove(id.CertificateFile), os.Mkdir(id.CertificateFile, 0o700))
		},
	} {
		id := enrol(t, open(t, t.TempDir()), "n1", false)
		must(t, damage(id))
		if _, err := auth.OpenIdentity(filepath.Dir(id.KeyFile)); !strings.Contains(fmt.Sprint(err), "node.crt") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCertificateIsForOneKey(t *testing.T) {
	authority := open(t, t.TempDir())
	n1, n2 := enrol(t, authority, "n1", false), enrol(t, authority, "n2", false)
	chain, err := os.ReadFile(n2.CertificateFile)
	if must(t, err); n1.Install(string(chain)) == nil {
		t.Error("a node took another's certificate")
	}
	if peer, err := connect(authority.ServerTLS(nil, nil, nodeProtocol), n1.TLS(), nodeProtocol); err != nil || peer.Name != "n1" {
		t.Errorf("afterwards it is %q, %v", peer.Name, err)
	}
	if _, err := authority.Issue(auth.Peer{Name: "n3", PublicKey: []byte("key")}, time.Hour); !strings.Contains(fmt.Sprint(err), "read the node's key") {
		t.Errorf("got %v", err)
	}
}

func TestPeerShowsItsRoleAndKey(t *testing.T) {
	authority := open(t, t.TempDir())
	for _, server := range []bool{false, true} {
		id := enrol(t, authority, "server", server)
		peer, err := connect(authority.ServerTLS(nil, nil, nodeProtocol), id.TLS(), nodeProtocol)
		if err != nil || peer.Server != server || !bytes.Equal(peer.PublicKey, id.PublicKey) {
			t.Errorf("issued with Server %t: got %+v, %v", server, peer, err)
		}
	}
	if _, isNode := auth.PeerOf(tls.ConnectionState{}); isNode {
		t.Error("a peer without a certificate counts as a node")
	}
}

func TestRenewalIsDueHalfWayAndTakesEffectAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := open(t, t.TempDir())
		id := enrol(t, authority, "n1", false)
		if due := time.Until(id.RenewAt()); due != auth.DefaultLife/2 {
			t.Errorf("renewal is due in %s", due)
		}
		server, node := authority.ServerTLS(nil, nil, nodeProtocol), id.TLS()
		wake.Sleep(t.Context(), auth.DefaultLife+time.Second) // on synctest's clock
		if _, err := connect(server, node, nodeProtocol); !strings.Contains(fmt.Sprint(err), "expired") {
			t.Errorf("after its end: got %v", err)
		}
		chain, err := authority.Issue(auth.Peer{Name: "n1", PublicKey: id.PublicKey}, time.Minute)
		must(t, errors.Join(err, id.Install(chain)))
		if due, end := time.Until(id.RenewAt()), time.Until(id.Expiry()); due != 30*time.Second || end != time.Minute {
			t.Errorf("renewal is due in %s of %s", due, end)
		}
		_, err = connect(server, node, nodeProtocol)
		must(t, err)
	})
}
