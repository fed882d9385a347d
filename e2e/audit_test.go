//go:build linux

package e2e

import (
	"encoding/csv"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestAudit(t *testing.T) {
	t.Parallel()
	node := twoTeams(t)
	team, owner, ops := node.As(api.RoleDeployer, "eng/web"), node.As(api.RoleOwner, "eng"), node.As(api.RoleOwner, "ops")
	name, follow := lab.JSON[api.Caller](team, "whoami").Name, owner.Begin("audit", "-f")
	call[api.SecretChange](apiOf(t, team), 200, "PUT /v1/secrets/key", `{"value": "c2VzYW1l"}`)
	team.Apply("name: shop\nservices: {web: {image: busybox, command: [sleep, infinity], env: {KEY: {secret: key}}}}")
	team.Must("exec", "shop/web-0", "--", "echo", "two words")
	team.Run("node", "freeze", "n1").Want(1)
	team.Run("destroy", "=1+1").Want(1)
	ops.Run("ps", "--tenant", "eng").Want(1)
	node.With("hostler_wrong").Run("ps").Want(1)
	follow.Stdout.Await(t, `echo "two words"`)

	lines := func(user *lab.Node, flags ...string) (lines []string) {
		for _, e := range lab.JSON[[]api.AuditEntry](user, append([]string{"audit"}, flags...)...) {
			lines = append(lines, strings.Join([]string{e.Action, e.Tenant, e.Object, e.Outcome()}, "|"))
		}
		return lines
	}
	want := []string{"set-secret|eng/web|key|done", "apply|eng/web|shop|done", "exec|eng/web|shop/web-0|done", "freeze-node|eng/web|n1|refused", "destroy|eng/web|=1+1|failed"}
	lab.Eventually(t, func() error {
		got := lines(owner, "--who", name)
		return lab.Unless(slices.Equal(got, want), "the entries are %q", got)
	})
	equal(t, "secrets read", lines(owner, "--action", "read-secret"), []string{"read-secret|eng/web|key|done"})
	equal(t, "entries about a blueprint", len(lines(owner, "--object", "shop")), 2)
	equal(t, "refusals that an owner sees", len(lines(owner, "--refused")), 1)
	equal(t, "entries before it began", len(lines(node, "--until", "1h")), 0)
	lab.Eventually(t, func() error {
		refusals := lab.JSON[[]api.AuditEntry](node, "audit", "--refused")
		return lab.Unless(len(refusals) == 3 && refusals[2].Who == "" && refusals[2].From == "127.0.0.1", "the refusals are %+v", refusals)
	})
	ops.Run("audit", "--tenant", "eng").Want(1, "needs the role owner on eng")
	if all := ops.Must("audit"); strings.Contains(all, "shop") {
		t.Errorf("another tenant's owner reads:\n%s", all)
	}
	sheet, err := csv.NewReader(strings.NewReader(owner.Must("audit", "--csv", "--action", "destroy"))).ReadAll()
	lab.Check(t, err)
	equal(t, "a formula in the export", sheet[1][slices.Index(sheet[0], "object")], "'=1+1")
	call[api.Problem](apiOf(t, owner), http.StatusUnprocessableEntity, "DELETE /v1/secrets/key?tenant=eng/"+strings.Repeat("a", 50_000), "")
	lab.Eventually(t, func() error {
		got := lines(owner, "--action", "remove-secret")
		return lab.Unless(slices.Equal(got, []string{"remove-secret|eng|key|failed"}), "a tenant that is no name leaves %.100q", got)
	})

	node.Daemon.Kill()
	node.Up()
	equal(t, "the entries after a restart", lines(owner, "--who", name), want)
	secret := apiOf(t, team).Token
	lab.Check(t, filepath.WalkDir(filepath.Join(node.Dir, "etcd"), func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), secret) {
			t.Errorf("%s holds a token", path)
		}
		return err
	}))
}

func TestRequestLimits(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	admin, user := apiOf(t, node), apiOf(t, node.As(api.RoleDeployer, "default"))
	lab.Contains(t, call[api.Problem](user, 413, "POST /v1/scale", `{"ref": "`+strings.Repeat("a", 1<<20)+`"}`).Detail, "1048576")
	lab.Contains(t, call[api.Problem](user, 413, "GET /v1/version", "", "X-Padding", strings.Repeat("a", 64<<10)).Detail, "headers")
	for status := 0; status != http.StatusTooManyRequests; {
		if status, _ = admin.try("POST /v1/join"); status != http.StatusUnauthorized && status != http.StatusTooManyRequests {
			t.Fatalf("a stranger's request answered %d", status)
		}
	}
	for range 1000 {
		user.open(200, "GET /v1/events/stream", "")
	}
	lab.Contains(t, call[api.Problem](user, 429, "GET /v1/version", "").Detail, "1000 requests and streams")
	admin.open(200, "GET /v1/version", "")
}
