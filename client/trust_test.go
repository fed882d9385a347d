//go:build linux

package client_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hostler/hostler/client"
)

func TestAClientFollowsARotationAndRemembersIt(t *testing.T) {
	c, removed, stranger := newCluster(t), newCluster(t), newCluster(t)
	must(t, removed.authority.Adopt(c.authority.Secret()))
	copied := client.Config{CA: c.authority.PEM(), Token: "token", Memory: c.memory}
	ask := func(of cluster) (trusted string, err error) {
		copied.Address = of.serve(succeed).Listener.Addr().String()
		made, err := client.New(copied)
		must(t, err)
		defer made.Close()
		_, err = made.Nodes(t.Context())
		return made.CA(), err
	}
	old := c.authority.Fingerprint()
	next, err := c.authority.Extend(old)
	must(t, err)
	for _, roots := range [][]string{{old, next}, {next, old}, {next}} {
		must(t, c.authority.Arrange(roots))
		if trusted, err := ask(c); err != nil || trusted != c.authority.PEM() {
			t.Fatalf("with %v, it trusts %s: %v", roots, trusted, err)
		}
	}
	if _, err := ask(removed); err == nil {
		t.Error("it believes a server with the retired key")
	}

	files, _ := filepath.Glob(c.memory + "/ca-*")
	must(t, os.WriteFile(files[0], []byte(stranger.authority.PEM()), 0o600))
	if _, err := ask(stranger); err == nil {
		t.Error("it believes what its memory holds, although its configuration does not lead there")
	}
	_, err = ask(c)
	must(t, err)
}
