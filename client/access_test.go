//go:build linux

package client_test

import (
	"strings"
	"testing"

	"github.com/hostler/hostler/client"
)

func TestAConfigurationForOthersNamesLoopbackOnlyIfNothingElseIsKnown(t *testing.T) {
	ca := newCluster(t).authority.PEM()
	for known, want := range map[string]string{
		"127.0.0.1:7460 192.0.2.1:7460 192.0.2.2:7460": "https://192.0.2.1:7460 192.0.2.1:7460 192.0.2.2:7460",
		"localhost [::1]:7460 192.0.2.1:7460":          "https://192.0.2.1:7460 192.0.2.1:7460",
		"hostler.test 127.0.0.1:7460":                  "https://hostler.test hostler.test:7460",
		"127.0.0.1:7460":                               "https://127.0.0.1:7460 127.0.0.1:7460",
	} {
		servers := strings.Fields(known)
		c, err := client.New(client.Config{Address: servers[0], Servers: servers[1:], CA: ca, Token: "mine"})
		must(t, err)
		config := c.ConfigFor("theirs")
		if got := config.Address + " " + strings.Join(config.Servers, " "); got != want || config.Token != "theirs" {
			t.Errorf("knowing %s: got %s with the token %q, want %s", known, got, config.Token, want)
		}
	}
}
