package auth_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/wake"
)

const nodeProtocol = "node/1"

func open(t *testing.T, dir string) *auth.Authority {
	t.Helper()
	authority, err := auth.OpenAuthority(filepath.Join(dir, "ca.pem"))
	if err != nil {
		t.Fatal(err)
	}
	return authority
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func enrol(t *testing.T, authority *auth.Authority, name string, server bool) *auth.Identity {
	t.Helper()
	id, err := auth.OpenIdentity(t.TempDir())
	must(t, err)
	chain, err := authority.Issue(auth.Peer{Name: name, PublicKey: id.PublicKey, Server: server}, auth.DefaultLife)
	must(t, errors.Join(err, id.Install(chain)))
	return id
}

// A buffered pipe takes each of its peer's writes whole, so that neither side blocks when one gives up half way.
type buffered struct {
	net.Conn
	reader *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.reader.Read(p) }

// connect shakes hands over a pipe, and returns the node that the server saw, if any.
func connect(server, client *tls.Config, protocol string) (auth.Peer, error) {
	near, far := net.Pipe()
	client = client.Clone()
	client.NextProtos = []string{protocol}
	dialed := make(chan error)
	go func() {
		err := tls.Client(buffered{far, bufio.NewReaderSize(far, 1<<16)}, client).Handshake()
		_, _ = io.Copy(io.Discard, far)
		dialed <- err
	}()
	accepted := tls.Server(near, server)
	err := accepted.Handshake()
	near.Close()
	peer, _ := auth.PeerOf(accepted.ConnectionState())
	return peer, errors.Join(err, <-dialed)
}

func TestAuthorityIsKept(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir).PEM(), open(t, dir).PEM()
	if first != second || strings.Contains(first, "PRIVATE") {
		t.Errorf("got %s, then %s", first, second)
	}
	if info, err := os.Stat(filepath.Join(dir, "ca.pem")); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key's file: %v, %v", info, err)
	}
}

func TestDamagedAuthorityIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := auth.OpenAuthority(path); !strings.Contains(fmt.Sprint(err), path+" is damaged") {
		t.Errorf("got %v", err)
	}
}

func TestHandshakes(t *testing.T) {
	ours, theirs := open(t, t.TempDir()), open(t, t.TempDir())
	server := ours.ServerTLS([]string{"n1.example"}, []net.IP{net.ParseIP("192.0.2.1")}, nodeProtocol)
	user := func(serverName string) *tls.Config {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(ours.PEM()))
		return &tls.Config{RootCAs: roots, ServerName: serverName}
	}
	member := enrol(t, ours, "n2", true).TLS()
	member.ServerName = auth.MemberName
	foreign := user(auth.ServerName)
	foreign.GetClientCertificate = enrol(t, theirs, "n1", false).TLS().GetClientCertificate
	for name, c := range map[string]struct {
		client                  *tls.Config
		protocol, node, refusal string
	}{
		"node":                       {client: enrol(t, ours, "n1", false).TLS(), protocol: nodeProtocol, node: "n1"},
		"user by the common name":    {client: user(auth.ServerName), protocol: "http/1.1"},
		"user by name":               {client: user("n1.example"), protocol: "http/1.1"},
		"user by address":            {client: user("192.0.2.1"), protocol: "http/1.1"},
		"user by another name":       {client: user("n2.example"), protocol: "http/1.1", refusal: "not n2.example"},
		"node without a certificate": {client: user(auth.ServerName), protocol: nodeProtocol, refusal: "didn't provide a certificate"},
		"member":                     {client: member, protocol: "http/1.1", node: "n2"},
		"user as a member":           {client: user(auth.MemberName), protocol: "http/1.1", refusal: "didn't provide a certificate"},
		"node of another cluster":    {client: foreign, protocol: nodeProtocol, refusal: "unknown authority"},
		"server of another cluster":  {client: enrol(t, theirs, "n1", false).TLS(), protocol: nodeProtocol, refusal: "unknown authority"},
	} {
		node, err := connect(server, c.client, c.protocol)
		if node.Name != c.node || (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got node %q, %v; want %q, %q", name, node.Name, err, c.node, c.refusal)
		}
	}
}

func TestServerCertificateIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := open(t, t.TempDir())
		server := authority.ServerTLS(nil, nil, nodeProtocol)
		for month := range 12 {
			if _, err := connect(server, enrol(t, authority, "n1", false).TLS(), nodeProtocol); err != nil {
				t.Fatalf("in month %d: %v", month, err)
			}
			wake.Sleep(t.Context(), 30*24*time.Hour) // on synctest's clock
		}
	})
}
