//go:build linux

package lab

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// As returns the node with a new token for its commands and its Client, which has a role on a tenant that exists.
func (n *Node) As(role api.Role, tenant string) *Node {
	n.t.Helper()
	c := n.Client()
	c.Tenant = tenant
	token, err := c.CreateToken(n.t.Context(), api.TokenRequest{Name: string(role) + "-" + strings.ToLower(rand.Text()[:6]), Role: role})
	Check(n.t, err)
	return n.With(token.Token)
}

// With returns the node with another token for its commands and its Client.
func (n *Node) With(token string) *Node {
	n.t.Helper()
	config, err := client.ReadConfig(n.ConfigPath())
	Check(n.t, err)
	config.Token = token
	content, err := json.Marshal(config)
	Check(n.t, err)
	other := *n
	other.config = Write(n.t, "config.json", string(content))
	return &other
}
