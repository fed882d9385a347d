//go:build linux

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// verifyIdentity is a relying party that has no credential, and no keys from before.
func verifyIdentity(t *testing.T, node *lab.Node, issuer, audience, token string) (claims api.WorkloadClaims, err error) {
	t.Helper()
	ctx := oidc.ClientContext(t.Context(), &http.Client{Transport: apiOf(t, node).transport})
	provider, err := oidc.NewProvider(ctx, issuer)
	lab.Check(t, err)
	verified, err := provider.Verifier(&oidc.Config{ClientID: audience}).Verify(ctx, token)
	if err == nil {
		err = verified.Claims(&claims)
	}
	return claims, err
}

func tokenOf(node *lab.Node, ref string) string { return node.Sh(ref, `cat "$HOSTLER_IDENTITY_FILE"`) }

// awaitNextIdentity returns the claims of a valid token that an instance has in place of another.
func awaitNextIdentity(t *testing.T, node *lab.Node, issuer, ref, old string) (claims api.WorkloadClaims) {
	t.Helper()
	lab.Eventually(t, func() (err error) {
		token := node.Run("exec", ref, "--", "cat", api.CredentialsDir+"/"+api.IdentityFile)
		if token.Stdout == old || token.Status != 0 {
			return lab.Unless(false, "%s has no new token: %s", ref, token.Stderr)
		}
		claims, err = verifyIdentity(t, node, issuer, "vault", token.Stdout)
		return err
	})
	return claims
}

func TestAnInstanceProvesWhoItIs(t *testing.T) {
	t.Parallel()
	node := twoTeams(t)
	eng := node.As(api.RoleDeployer, "eng")
	eng.Apply(`
		name: shop
		services:
			web: {<<: *idle, user: "1000", identity: {audience: [vault, s3]}}
			brief: {<<: *idle, identity: {audience: vault, lifetime: 10s}}
		pools:
			box: {<<: *idle, ready: 1, max: 2, identity: {audience: vault}}`)
	node.Apply("name: ops\nservices: {host: {kind: process, command: [sleep, infinity], user: nobody, cpu: 0.001, identity: {audience: vault}}}")
	issuer, brief, token := lab.JSON[api.WorkloadIssuer](eng, "identity", "show").URL, tokenOf(eng, "shop/brief"), tokenOf(eng, "shop/web")
	claims, err := verifyIdentity(t, node, issuer, "s3", token)
	lab.Check(t, err)
	equal(t, "the claims", claims, api.WorkloadClaims{
		Issuer: issuer, Subject: "eng:shop/web", Audience: []string{"vault", "s3"}, Tenant: "eng", Blueprint: "shop", Workload: "web", Instance: "shop/web-0",
		InstanceID: eng.Instances()["shop/web-0"].ID, ID: claims.ID, IssuedAt: claims.IssuedAt, NotBefore: claims.IssuedAt - 60, Expires: claims.IssuedAt + 15*60,
	})
	refused := func(audience, token, cause string) {
		t.Helper()
		if _, err := verifyIdentity(t, node, issuer, audience, token); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a refusal for its %s", err, cause)
		}
	}
	refused("another", token, "audience")
	call[api.Problem](apiOf(t, node.With(token)), http.StatusUnauthorized, "GET /v1/whoami", "")
	equal(t, "a process", awaitNextIdentity(t, node, issuer, "ops/host", "").Subject, "default:ops/host")
	ran, err := verifyIdentity(t, node, issuer, "s3", eng.Must("run", "--identity", "s3", "busybox", "--", "sh", "-c", `cat "$HOSTLER_IDENTITY_FILE"`))
	lab.Check(t, err)
	equal(t, "a run", ran.Blueprint, "run-"+ran.InstanceID)

	// A pool serves the tenants below its own, but not with its owner's name.
	node.As(api.RoleLeaser, "eng/web").Run("lease", "shop/box").Want(1, "so no other can lease from it")
	lease := lab.JSON[api.Lease](eng, "lease", "shop/box")
	equal(t, "a leased instance", awaitNextIdentity(t, eng, issuer, lease.ID, "").InstanceID, lease.Instances[0].ID)

	equal(t, "the renewed token", awaitNextIdentity(t, eng, issuer, "shop/brief", brief).Subject, "eng:shop/brief")
	equal(t, "the restarts for it", eng.Instances()["shop/brief-0"].Restarts, 0)

	node.Daemon.Kill()
	node.Up()
	awaitNextIdentity(t, eng, issuer, "shop/web", token)
	token = tokenOf(eng, "shop/web")
	node.Must("identity", "rotate")
	awaitNextIdentity(t, eng, issuer, "shop/web", token)
	_, err = verifyIdentity(t, node, issuer, "vault", token)
	lab.Check(t, err)
	node.Must("identity", "rotate", "--revoke")
	refused("vault", token, "signature")
	awaitNextIdentity(t, eng, issuer, "shop/web", token)

	node.Run("identity", "issuer", "http://localhost:7460").Want(2, "https")
	node.Must("identity", "issuer", "https://localhost:7460")
	awaitNextIdentity(t, node, "https://localhost:7460", "ops/host", "")
	neverKept(t, node, "", token[len(token)-40:])
	eng.Must("release", lease.ID)
	eng.Must("destroy", "shop")
	node.Must("destroy", "ops")
	equal(t, "the mounts that are left", node.Shell(`grep -c vault /proc/self/mountinfo || true`), "0\n")
}
