//go:build linux

package client_test

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m.Run) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A cluster is mock servers under one authority.
type cluster struct {
	t         *testing.T
	authority *auth.Authority
	memory    string
}

func newCluster(t *testing.T) cluster {
	authority, err := auth.OpenAuthority(filepath.Join(t.TempDir(), "ca.pem"))
	must(t, err)
	return cluster{t, authority, t.TempDir()}
}

func (c cluster) serve(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Listener = tls.NewListener(server.Listener, c.authority.ServerTLS(nil, nil, "node"))
	server.Start()
	c.t.Cleanup(server.Close)
	return server
}

func (c cluster) client(servers ...net.Listener) *client.Client {
	config := client.Config{Address: servers[0].Addr().String(), CA: c.authority.PEM(), Token: "token", Memory: c.memory}
	for _, server := range servers[1:] {
		config.Servers = append(config.Servers, server.Addr().String())
	}
	made, err := client.New(config)
	must(c.t, err)
	c.t.Cleanup(made.Close)
	return made
}

// silent returns a server that is frozen: its kernel takes connections, and nothing answers.
func silent(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func dead(t *testing.T) net.Listener {
	listener := silent(t)
	listener.Close()
	return listener
}

func succeed(http.ResponseWriter, *http.Request) {}
