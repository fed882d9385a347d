package auth_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/wake"
)

func TestJoinerEndsTheHandshakeWithAnotherCluster(t *testing.T) {
	ours, theirs := open(t, t.TempDir()), open(t, t.TempDir())
	_, err := connect(theirs.ServerTLS(nil, nil, nodeProtocol), auth.JoinTLS(ours.Fingerprint()), "http/1.1")
	// The server's half of the error shows that it never had a connection to read from.
	if !errors.Is(err, auth.ErrOtherCluster) || !strings.Contains(err.Error(), "remote error") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAServersCertificateServes(t *testing.T) {
	ours := open(t, t.TempDir())
	node, err := enrol(t, ours, auth.ServerName, true).TLS().GetClientCertificate(nil)
	must(t, err)
	public, err := open(t, t.TempDir()).ServerTLS(nil, nil, nodeProtocol).GetConfigForClient(&tls.ClientHelloInfo{})
	must(t, err)
	foreign, err := public.GetCertificate(nil)
	must(t, err)
	foreign.Certificate[1] = node.Certificate[1]
	for name, shown := range map[string]*tls.Certificate{"a node's": node, "another cluster's, with our authority's": foreign} {
		for _, client := range []*tls.Config{auth.JoinTLS(ours.Fingerprint()), enrol(t, ours, "n1", false).TLS()} {
			if _, err := connect(&tls.Config{Certificates: []tls.Certificate{*shown}}, client, "http/1.1"); !strings.Contains(fmt.Sprint(err), "x509:") {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
}

func TestJoinerConnectsWhateverItsClock(t *testing.T) {
	// Each bubble's clock starts in 2000, so a server that was made outside one, or in an older one, is far from it.
	serve := func(t *testing.T) (server, joiner *tls.Config) {
		authority := open(t, t.TempDir())
		public, err := authority.ServerTLS(nil, nil, nodeProtocol).GetConfigForClient(&tls.ClientHelloInfo{})
		must(t, err)
		certificate, err := public.GetCertificate(nil)
		must(t, err)
		return &tls.Config{Certificates: []tls.Certificate{*certificate}}, auth.JoinTLS(authority.Fingerprint())
	}
	server, joiner := serve(t)
	synctest.Test(t, func(t *testing.T) {
		if _, err := connect(server, joiner, "http/1.1"); err != nil {
			t.Errorf("decades behind: %v", err)
		}
		server, joiner := serve(t)
		wake.Sleep(t.Context(), 30*365*24*time.Hour)
		if _, err := connect(server, joiner, "http/1.1"); err != nil {
			t.Errorf("decades ahead: %v", err)
		}
	})
}

var sampleToken = auth.JoinToken{Servers: []string{"192.0.2.1:7460", "n2.example:7460"}, Fingerprint: auth.Digest(nil), Secret: "hostler_abc"}

func TestJoinTokenSurvivesCopying(t *testing.T) {
	for _, server := range []bool{false, true} {
		want := sampleToken
		want.Server = server
		text := want.String()
		for _, copied := range []string{text, " " + text[:80] + "\r\n  " + text[80:] + "\n"} {
			if got, err := auth.ParseJoinToken(copied); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q: got %+v, %v", copied, got, err)
			}
		}
	}
}

func TestDamagedJoinTokenIsRefusedWithItsCause(t *testing.T) {
	refused := func(text, cause string) {
		if _, err := auth.ParseJoinToken(text); !strings.Contains(fmt.Sprint(err), cause) {
			t.Fatalf("%q: got %v, want %q", text, err, cause)
		}
	}
	refused("", "not a join token")
	refused(auth.NewToken(), "not a join token")
	text := sampleToken.String()
	for at := range len(text) {
		if at > 0 {
			refused(text[:at], "truncated")
		}
		cause := "damaged"
		if at <= strings.Index(text, ".") {
			cause = "not a join token"
		}
		for other := byte(' '); other <= '~'; other++ {
			if other != text[at] {
				refused(text[:at]+string(other)+text[at+1:], cause)
			}
		}
	}
}
