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

// A buffered pipe takes each of its peer's writes whole, so that neither side blocks when one gives up half way.
type buffered struct {
	net.Conn
	reader *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.reader.Read(p) }

// connect shakes hands over a pipe, and returns the name of the node that the server saw, if any.
func connect(server, client *tls.Config, protocol string) (string, error) {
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
	name, _ := auth.NodeName(accepted.ConnectionState())
	return name, errors.Join(err, <-dialed)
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
	foreign := user(auth.ServerName)
	foreign.GetClientCertificate = theirs.NodeTLS("n1").GetClientCertificate
	for name, c := range map[string]struct {
		client                  *tls.Config
		protocol, node, refusal string
	}{
		"node":                       {client: ours.NodeTLS("n1"), protocol: nodeProtocol, node: "n1"},
		"user by the common name":    {client: user(auth.ServerName), protocol: "http/1.1"},
		"user by name":               {client: user("n1.example"), protocol: "http/1.1"},
		"user by address":            {client: user("192.0.2.1"), protocol: "http/1.1"},
		"user by another name":       {client: user("n2.example"), protocol: "http/1.1", refusal: "not n2.example"},
		"node without a certificate": {client: user(auth.ServerName), protocol: nodeProtocol, refusal: "didn't provide a certificate"},
		"node of another cluster":    {client: foreign, protocol: nodeProtocol, refusal: "unknown authority"},
		"server of another cluster":  {client: theirs.NodeTLS("n1"), protocol: nodeProtocol, refusal: "unknown authority"},
	} {
		node, err := connect(server, c.client, c.protocol)
		if node != c.node || (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got node %q, %v; want %q, %q", name, node, err, c.node, c.refusal)
		}
	}
}

func TestCertificatesAreRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := open(t, t.TempDir())
		server, node := authority.ServerTLS(nil, nil, nodeProtocol), authority.NodeTLS("n1")
		for month := range 12 {
			if _, err := connect(server, node, nodeProtocol); err != nil {
				t.Fatalf("in month %d: %v", month, err)
			}
			wake.Sleep(t.Context(), 30*24*time.Hour) // on synctest's clock
		}
	})
}
