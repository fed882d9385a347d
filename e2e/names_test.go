//go:build linux

package e2e

import (
	"net/http"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/e2e/lab/provider"
)

func TestAProvidersNamesAreADirectorysOnlyIfTheAdminSaysSo(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	slapd, issuer, d := node.StartSlapd("127.0.0.1"), provider.Start(t, node.Net(), nil), newDesk(t, node)
	setOIDC := func(names string) lab.Result {
		return node.Run("sign-in", "set", "oidc", "--issuer", issuer.URL, "--ca", issuer.CA, "--client-id", provider.ClientID, "--user-claim", "sub", "--names", names)
	}
	namesake := provider.Claims{"sub": "alice", "groups": "engineers"}
	node.Must("member", "add", "user:alice", "--role", "owner")
	node.Must("member", "add", "group:engineers", "--role", "deployer")

	setOIDC("").Want(0)
	setLDAP(t, node, slapd).Want(0)
	d.byPassword("alice", "alice-password").Want(1, "need `names`")
	setOIDC("").Want(2, "by ldap too", "need `names`")

	setOIDC("prefixed").Want(0)
	d.byPassword("alice", "alice-password").Want(0, "as user:alice ")
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(namesake), http.StatusForbidden, "user:oidc:alice has no role")

	setOIDC("shared").Want(0)
	token, err := node.Client().TradeIDToken(t.Context(), api.MethodOIDC, issuer.Sign(namesake))
	lab.Check(t, err)
	equal(t, "her roles by the provider", token.Roles, d.whoami().Roles)
}
