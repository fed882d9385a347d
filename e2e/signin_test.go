//go:build linux

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/e2e/lab/provider"
)

// A desk is a user's own configuration on a node's host, with no display and in no CI job.
type desk struct {
	*lab.Node
	t *testing.T
	// file holds its contexts. Address and fingerprint are what the operator has told it.
	file, address, fingerprint string
}

func newDesk(t *testing.T, node *lab.Node, env ...string) desk {
	admin, err := client.ReadConfig(node.ConfigPath())
	lab.Check(t, err)
	home, own := t.TempDir(), *node
	own.Env = append([]string{"XDG_CONFIG_HOME=" + home, "HOSTLER_CONFIG=", "HOSTLER_CONTEXT=", "DISPLAY=", "WAYLAND_DISPLAY=", "BROWSER=", "HOSTLER_ID_TOKEN=", "ACTIONS_ID_TOKEN_REQUEST_URL="}, env...)
	return desk{&own, t, filepath.Join(home, "hostler", "config.json"), admin.Address, client.Fingerprints(admin.CA)[0]}
}

func (d desk) login(flags ...string) *lab.Process {
	return d.Begin(append([]string{"login", d.address, "--fingerprint", d.fingerprint}, flags...)...)
}

func (d desk) typing(input string, args ...string) lab.Result {
	command := d.Hostler(args...)
	command.Stdin = strings.NewReader(input)
	return lab.Start(d.t, command).Wait()
}

func (d desk) whoami(flags ...string) api.Caller {
	return lab.JSON[api.Caller](d.Node, append([]string{"whoami"}, flags...)...)
}

// shown waits until a login has printed what a pattern's group matches.
func shown(t *testing.T, login *lab.Process, pattern string) string {
	t.Helper()
	var match []string
	lab.Eventually(t, func() error {
		exited := login.Exited()
		if match = regexp.MustCompile(pattern + `\n`).FindStringSubmatch(login.Stderr.String()); match == nil && exited {
			t.Fatalf("login has ended:\n%s", &login.Stderr)
		}
		return lab.Unless(match != nil, "no %s in:\n%s", pattern, &login.Stderr)
	})
	return match[1]
}

const shownPage, shownCode = `  (https://\S+)`, `the code (\S+)`

func refusesIDToken(t *testing.T, node *lab.Node, method, token string, status int, text string) {
	t.Helper()
	_, err := node.With("none").Client().TradeIDToken(t.Context(), method, token)
	if problem, ok := errors.AsType[*api.Problem](err); !ok || problem.Status != status || !strings.Contains(problem.Detail, text) {
		t.Errorf("got %v (%+v), want %d with %q", err, problem, status, text)
	}
}

// refusesBadIDTokens tries each fault that both methods must find. Good is what would make a token pass.
func refusesBadIDTokens(t *testing.T, node *lab.Node, method string, issuer, stranger *provider.Provider, good provider.Claims) {
	used := issuer.Sign(good)
	_, err := node.With("none").Client().TradeIDToken(t.Context(), method, used)
	lab.Check(t, err)
	parts, other := strings.Split(issuer.Sign(good), "."), strings.Split(used, ".")
	header := func(algorithm string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"` + algorithm + `"}`))
	}
	for _, bad := range [][2]string{
		{used, "used already"},
		{issuer.Sign(good, provider.Claims{"aud": "another"}), "audience"},
		{issuer.Sign(good, provider.Claims{"aud": nil}), "audience"},
		{issuer.Sign(good, provider.Claims{"exp": time.Now().Unix() - 5}), "expired at"},
		{issuer.Sign(good, provider.Claims{"exp": nil}), "refused"},
		{issuer.Sign(good, provider.Claims{"nbf": time.Now().Unix() + 3000}), "not before"},
		{stranger.Sign(good), "its issuer"},
		{stranger.Sign(good, provider.Claims{"iss": issuer.URL}), "signature"},
		{parts[0] + "." + parts[1] + "." + other[2], "signature"},
		{header("none") + "." + parts[1] + ".", "not signed"},
		{header("HS256") + "." + parts[1] + "." + parts[2], "not signed"},
		{parts[0] + "." + parts[1], "not a JWT"},
		{"", "not a JWT"},
	} {
		refusesIDToken(t, node, method, bad[0], http.StatusUnauthorized, bad[1])
	}
	refusesIDToken(t, node, method, strings.Repeat("a", 70_000), http.StatusRequestEntityTooLarge, "")
}

func TestPeopleSignInWithOpenIDConnect(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	alice := provider.Claims{"email": "alice@example.com", "email_verified": true, "groups": []string{"engineers", "choir"}}
	issuer := provider.Start(t, node.Net(), map[string]provider.Claims{
		"alice":   alice,
		"bob":     {"email": "bob@example.com", "email_verified": true},
		"mallory": {"email": "alice@example.com", "email_verified": false, "groups": []string{"engineers"}},
	})
	node.Must("tenant", "create", "eng")
	node.Must("member", "add", "group:engineers", "--role", "deployer", "--tenant", "eng")
	d := newDesk(t, node)
	d.login().Wait().Want(1, "no way to sign in")
	set := []string{"sign-in", "set", "oidc", "--client-id", provider.ClientID, "--issuer"}
	node.Run(append(set, issuer.URL)...).Want(2, "certificate")
	node.Run(append(set, issuer.URL+"/", "--ca", issuer.CA)...).Want(2, "did not match")
	examples := examplesFor(t)
	examples.run(node, "set oidc", "https://id.example.com", issuer.URL+" --ca "+issuer.CA)
	equal(t, "the methods", node.Must("sign-in", "ls"), "METHOD\noidc\n")

	// With no display it is the device flow.
	login := examples.begin(d.Node, "login", "hostler.example.com", d.address, "3f9c…e1", d.fingerprint)
	denied := newDesk(t, node).login("--device")
	issuer.Confirm(shown(t, login, shownCode), "alice")
	issuer.Deny(shown(t, denied, shownCode))
	login.Wait().Want(0, "as user:alice@example.com")
	denied.Wait().Want(1, "refused the sign-in: access_denied")
	equal(t, "her roles", d.whoami().Roles, []api.Binding{{Role: api.RoleDeployer, Tenant: "eng"}})
	d.Run("sign-in", "rm", "oidc").Want(1, "role admin")
	lab.Contains(t, examples.run(d.Node, "whoami").Stdout, "user:alice@example.com")
	examples.run(d.Node, "logout")

	// With a browser it is that flow, which an answer with another state does not end.
	opened := filepath.Join(t.TempDir(), "opened")
	browser := lab.Write(t, "browser", fmt.Sprintf("#!/bin/sh\nprintf %%s \"$1\" >%q\n", opened))
	lab.Check(t, os.Chmod(browser, 0o755))
	d.Env = append(d.Env, "BROWSER="+browser)
	login = d.Begin("login")
	page := shown(t, login, shownPage)
	lab.Eventually(t, func() error {
		got, _ := os.ReadFile(opened)
		return lab.Unless(string(got) == page, "the browser has opened %q", got)
	})
	asked, err := url.Parse(page)
	lab.Check(t, err)
	equal(t, "the proof of the code", asked.Query().Get("code_challenge_method"), "S256")
	lab.Contains(t, issuer.Browse(asked.Query().Get("redirect_uri")+"?state=another&code=1", ""), "400 ")
	lab.Contains(t, issuer.Browse(page, "alice"), "200 ", "close this page")
	login.Wait().Want(0, "as user:alice@example.com")

	// No failure costs her the token that she has.
	for _, attempt := range []struct{ subject, nonce, fault string }{
		{"alice", "nonce=another", "lacks the nonce"}, {"bob", "nonce=", "user:bob@example.com has no role"}, {"mallory", "nonce=", "has not verified the address"},
	} {
		login = d.Begin("login", "--browser")
		issuer.Browse(strings.Replace(shown(t, login, shownPage), "nonce=", attempt.nonce, 1), attempt.subject)
		login.Wait().Want(1, attempt.fault)
	}
	equal(t, "who is signed in", d.whoami().Name, "user:alice@example.com")
	lab.Contains(t, node.Must("audit", "--action", "sign-in-oidc"), "user:alice@example.com", "user:bob@example.com", "not verified")

	refusesBadIDTokens(t, node, api.MethodOIDC, issuer, provider.Start(t, node.Net(), nil), alice)
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(alice, provider.Claims{"iat": time.Now().Unix() - 700}), http.StatusUnauthorized, "10 minutes")
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(alice, provider.Claims{"azp": "another"}), http.StatusUnauthorized, "given to the client")
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(alice, provider.Claims{"email_verified": nil}), http.StatusUnauthorized, "not verified")
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(alice, provider.Claims{"pipeline_id": "7"}), http.StatusUnauthorized, "a CI job's")

	// What show prints can be changed and set, here to other claims.
	settings := strings.NewReplacer("user_claim: email", "user_claim: sub", "groups_claim: groups", "groups_claim: realm.roles").Replace(node.Must("sign-in", "show", "oidc"))
	node.Must("sign-in", "set", "oidc", "-f", lab.Write(t, "oidc.yaml", settings))
	carol := provider.Claims{"sub": "carol", "realm": provider.Claims{"roles": "engineers"}}
	spent := issuer.Sign(carol)
	token, err := node.Client().TradeIDToken(t.Context(), api.MethodOIDC, spent)
	lab.Check(t, err)
	equal(t, "the name", token.Name, "user:carol")

	// Prefixed, the provider's groups are not the bare ones.
	node.Must("sign-in", "set", "oidc", "-f", lab.Write(t, "oidc.yaml", settings+"names: prefixed\n"))
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(carol), http.StatusForbidden, "user:oidc:carol has no role")
	node.Must("member", "add", "group:oidc:engineers", "--role", "viewer", "--tenant", "eng")
	token, err = node.Client().TradeIDToken(t.Context(), api.MethodOIDC, issuer.Sign(carol))
	lab.Check(t, err)
	equal(t, "the roles", token.Roles, []api.Binding{{Role: api.RoleViewer, Tenant: "eng"}})

	// A new leader has none of the provider's keys, but knows what is spent.
	issuer.Down.Store(true)
	node.Daemon.Kill()
	node.Up()
	refusesIDToken(t, node, api.MethodOIDC, issuer.Sign(carol), http.StatusServiceUnavailable, "down for repairs")
	d.Run("login").Want(1, "cannot use the identity provider "+issuer.URL, "down for repairs")
	d.Must("ps")
	issuer.Down.Store(false)
	refusesIDToken(t, node, api.MethodOIDC, spent, http.StatusUnauthorized, "used already")

	node.Must("sign-in", "rm", "oidc")
	d.Run("login", "--method", "oidc").Want(1, "does not offer")
	d.Must("ps")
	node.Run("sign-in", "rm", "oidc", "--revoke").Want(0, "revoked: 4")
	d.Run("ps").Want(1, "revoked")
}

func TestACIJobTradesItsIDTokenForALeasersToken(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	github, gitlab := provider.Start(t, node.Net(), nil), provider.Start(t, node.Net(), nil)
	github.Mux.HandleFunc("GET /job", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer of-the-job" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"value": github.Sign(provider.Claims{"aud": r.FormValue("audience"), "repository": "acme/web", "ref": r.FormValue("ref")})})
	})
	onGitHub := func(ref, credential string) desk {
		return newDesk(t, node, "SSL_CERT_FILE="+github.CA, "ACTIONS_ID_TOKEN_REQUEST_URL="+github.URL+"/job?ref="+ref, "ACTIONS_ID_TOKEN_REQUEST_TOKEN="+credential)
	}
	first, second := onGitHub("refs/tags/v1.2", "of-the-job"), onGitHub("refs/tags/v1.2", "of-the-job")
	rules := lab.Write(t, "forges.yaml", strings.NewReplacer(
		"https://token.actions.githubusercontent.com", fmt.Sprintf("%s\n    ca: {path: %q}", github.URL, github.CA),
		"https://gitlab.example.com", fmt.Sprintf("%s\n    ca: {path: %q}", gitlab.URL, gitlab.CA),
		"https://hostler.example.com:7460", first.address,
	).Replace(readFile(t, lab.Source("examples/forges.yaml"))))
	node.Must("tenant", "create", "eng/release")
	node.Run("sign-in", "set", "forge", "-f", rules).Want(2, `"eng/ci", which does not exist`)
	node.Must("tenant", "create", "eng/ci")
	examplesFor(t).run(node, "set forge", "forges.yaml", rules)
	node.Run("tenant", "rm", "eng/ci").Want(1, "rules for CI jobs")
	node.Apply(`
		name: ci
		pools:
		  linux: {image: busybox, ready: 1, max: 2}`)

	first.login().Wait().Want(0, "as job:release/")
	second.login().Wait().Want(0, "as job:release/")
	caller := first.whoami()
	equal(t, "the roles", caller.Roles, []api.Binding{{Role: api.RoleLeaser, Tenant: "eng/release"}})
	equal(t, "the token's life", time.Until(caller.Expires).Round(time.Hour), 2*time.Hour)
	id := lease(first.Node, "ci/linux").ID
	equal(t, "the output", first.Must("exec", id, "--", "echo", "built"), "built\n")
	second.Run("release", id).Want(1, "needs the role")
	first.Run("secret", "ls").Want(1, "needs the role")
	first.Must("release", id)

	onGitHub("refs/heads/feature", "of-the-job").login().Wait().Want(1, "no rule")
	onGitHub("refs/heads/main", "stale").login().Wait().Want(1, "401")
	second.login("--audience", "another").Wait().Want(1, "audience")
	newDesk(t, node).login("--method", "forge").Wait().Want(1, "id-token: write")

	job := provider.Claims{"aud": first.address, "project_path": "acme/tools/lint", "ref_protected": "true", "job_id": "302"}
	onGitLab := newDesk(t, node, "HOSTLER_ID_TOKEN="+gitlab.Sign(job))
	onGitLab.login().Wait().Want(0, "as job:gitlab/302 ")
	onGitLab.login().Wait().Want(1, "used already")
	equal(t, "the tenant", onGitLab.whoami().Tenant, "eng/ci")
	refusesBadIDTokens(t, node, api.MethodForge, gitlab, provider.Start(t, node.Net(), nil), job)
	refusesIDToken(t, node, api.MethodForge, gitlab.Sign(job, provider.Claims{"project_path": "acme-fans/lint"}), http.StatusForbidden, "no rule")
	refusesIDToken(t, node, api.MethodForge, github.Sign(job), http.StatusForbidden, "no rule")

	// Forgejo's tokens have no ID, so two jobs of a matrix may get the same.
	twin := github.Sign(provider.Claims{"aud": first.address, "repository_owner_id": "4711", "jti": nil})
	first, second = newDesk(t, node, "HOSTLER_ID_TOKEN="+twin), newDesk(t, node, "HOSTLER_ID_TOKEN="+twin)
	first.login().Wait().Want(0, "as job:github/")
	second.login().Wait().Want(0, "as job:github/")
	id = lease(first.Node, "ci/linux").ID
	second.Run("exec", id, "--", "true").Want(1, "needs the role")
	first.Must("release", id)

	wide := strings.Replace(readFile(t, rules), "repository: acme/web, ", "", 1)
	node.Run("sign-in", "set", "forge", "-f", lab.Write(t, "wide.yaml", wide)).Want(2, "wide.yaml:", "anybody with a project")
	call[api.Problem](apiOf(t, node), http.StatusUnprocessableEntity, "PUT /v1/sign-in/forge",
		fmt.Sprintf(`{"forges": [{"issuer": %q, "ca": %q, "audience": "a", "rules": [{"name": "all", "tenant": "eng", "claims": {"ref": ["main"]}}]}]}`, github.URL, readFile(t, github.CA)))

	// The rules can be narrowed while a forge is down.
	gitlab.Down.Store(true)
	node.Must("sign-in", "set", "forge", "-f", lab.Write(t, "narrow.yaml", strings.Replace(node.Must("sign-in", "show", "forge"), "acme/*", "acme/web", 1)))
	refusesIDToken(t, node, api.MethodForge, gitlab.Sign(job), http.StatusForbidden, "no rule")
	node.Must("sign-in", "rm", "forge")
	node.Must("tenant", "rm", "eng/ci")
}

func TestLoginKeepsAContextForEachCluster(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	node.Must("tenant", "create", "eng/web")
	tokenFor := func(name string, flags ...string) string {
		return node.Must(append([]string{"token", "create", name, "--role", "deployer", "--tenant", "eng"}, flags...)...)
	}
	brief, token, d := tokenFor("brief", "--ttl", "1s"), tokenFor("handed"), newDesk(t, node)
	admin, err := client.ReadConfig(node.ConfigPath())
	lab.Check(t, err)
	lab.Contains(t, node.Must("context", "ls"), d.fingerprint)

	// A cluster is never trusted silently, and what fails leaves nothing.
	d.Run("login").Want(2, "ADDRESS")
	d.Run("login", "--token", strings.TrimSpace(token)).Want(2, "takes no value")
	d.typing(token, "login", d.address, "--token").Want(2, d.fingerprint, "not trusted")
	d.typing(token, "login", d.address, "--token", "--fingerprint", strings.Repeat("0", 64)).Want(1, "not the cluster that you mean")
	d.typing(token, "login", d.address, "--token", "--fingerprint", d.fingerprint[:40]).Want(2, "64 hexadecimal")
	d.typing(token, "login", d.address, "--token", "--ca", provider.Start(t, node.Net(), nil).CA).Want(1, "not the one")
	d.typing("", "login", d.address, "--token", "--fingerprint", d.fingerprint).Want(2, "must hold a token")
	d.typing("wrong", "login", d.address, "--token", "--fingerprint", d.fingerprint).Want(1, "token")
	d.Run("login", d.address, "--token", "--device").Want(2, "goes with the method")
	node.Run("login", "--token").Want(2, "holds no contexts")
	onTerminal := func(answer string) lab.Result {
		terminal, device, err := pty.Open()
		lab.Check(t, err)
		defer terminal.Close()
		defer device.Close()
		go func() { _, _ = io.Copy(io.Discard, terminal) }()
		command := d.Hostler("login", d.address, "--token", "--context", "prod", "--tenant", "eng/web")
		command.Stdin = device
		login := lab.Start(t, command)
		login.Stderr.Await(t, d.fingerprint+"\nIs that")
		fmt.Fprint(terminal, answer)
		return login.Wait()
	}
	onTerminal("\n").Want(1, "not trusted")
	if _, err := os.Stat(d.file); err == nil {
		t.Fatal("a login that failed has written the configuration")
	}
	onTerminal("y\n"+token).Want(0, "as token:eng:handed")
	info, err := os.Stat(d.file)
	lab.Check(t, err)
	equal(t, "the file's mode", info.Mode(), 0o600)

	// The context's tenant counts unless --tenant names another.
	d.typing("value", "secret", "create", "in-web").Want(0)
	lab.Contains(t, node.Must("secret", "ls", "--tenant", "eng/web"), "in-web")
	equal(t, "the secrets of eng", d.Must("secret", "ls", "--tenant", "eng", "-o", "json"), "[]\n")

	// A second cluster, on the same host.
	other := node.NewNode().Up("--listen", "127.0.0.1:7461", "--name", "second")
	second, err := client.ReadConfig(other.ConfigPath())
	lab.Check(t, err)
	secondCA := lab.Write(t, "ca.pem", "\ufeff"+strings.ReplaceAll(second.CA, "\n", "\r\n"))
	d.typing(second.Token, "login", second.Address, "--token", "--ca", secondCA, "--context", "prod").Want(2, "is for "+d.address)
	d.typing(second.Token, "login", second.Address, "--token", "--ca", secondCA, "--context", "test").Want(0)
	equal(t, "the current context's caller", d.whoami().Name, "admin@second")
	equal(t, "that of --context", d.whoami("--context", "prod").Name, "token:eng:handed")
	d.Run("ps", "--context", "prd").Want(1, `did you mean "prod"?`)
	d.Run("logout").Want(1, "still signed in")
	d.Must("context", "use", "prod", "--tenant", "")
	equal(t, "the secrets of the token's own tenant", d.Must("secret", "ls", "-o", "json"), "[]\n")
	d.Env = append(d.Env, "HOSTLER_CONTEXT=test")
	equal(t, "that of the variable", d.whoami().Name, "admin@second")
	d.Env = d.Env[:len(d.Env)-1]
	if listed := d.Must("context", "ls", "-o", "json"); strings.Contains(listed, second.Token) {
		t.Fatalf("context ls shows a token:\n%s", listed)
	}

	d.Must("logout")
	d.Run("ps").Want(1, "hostler login")
	node.With(strings.TrimSpace(token)).Run("ps").Want(1, "revoked")
	d.Must("context", "rm", "prod")
	d.Run("ps").Want(1, "hostler context use")

	// A copy of admin.json stays beside what a login adds, and an expired token says what to do.
	lab.Check(t, os.WriteFile(d.file, []byte(readFile(t, node.ConfigPath())), 0o600))
	d.Run("logout").Want(2, "did not come from")
	d.typing(tokenFor("next"), "login", "--token").Want(0, "the context is 127.0.0.1")
	kept, err := client.ReadConfigFile(d.file)
	lab.Check(t, err)
	equal(t, "the admin's token", kept.Contexts[client.PlainContext].Token, admin.Token)
	lab.Eventually(t, func() error {
		result := node.With(strings.TrimSpace(brief)).Run("ps")
		return lab.Unless(strings.Contains(result.Stderr, "hostler login"), "ps says %q", result.Stderr)
	})
}
