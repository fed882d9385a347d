//go:build linux

package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestDashboardOverview(t *testing.T) {
	t.Parallel()
	node := twoTeams(t)
	browser := node.Browse()
	browser.Sees("All is well", "Nothing runs yet")
	equal(t, "what the address keeps of the link", lab.Eval[string](browser, "location.hash"), "")
	equal(t, "the cookies that a script reads", lab.Eval[string](browser, "document.cookie"), "")

	node.As(api.RoleDeployer, "eng/web").Apply(teamBlueprint)
	browser.Sees("2 of 2 ready", "succeeded apply shop")
	node.Must("apply", "--detach", "-f", lab.Write(t, "big.yaml", "name: big\nservices: {model: {image: busybox, count: 3, memory: 9Ti}}"))
	browser.Sees("1 workload needs attention", "pending big/model-0 and 2 more", "memory", "apply big")
	browser.Shoot("overview")

	node.Daemon.Kill()
	browser.Sees("Connection lost", "big/model-0")
	node.Up().Must("destroy", "big")
	browser.Sees("All is well")
	browser.Misses("Connection lost")
	equal(t, "the cookies", browser.Cookies(), 1)
	browser.Click("Sign out")
	browser.Sees("Sign in to Hostler")
	equal(t, "the cookies after signing out", browser.Cookies(), 0)
}

func TestDashboardLinks(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	user, nobody := node.As(api.RoleDeployer, "default"), apiOf(t, node)
	nobody.Token = ""
	_, code, _ := strings.Cut(strings.TrimSpace(user.Must("dashboard", "--print")), "#code=")
	call[api.Problem](apiOf(t, node.With(code)), 401, "GET /v1/whoami", "")

	request, err := http.NewRequest(http.MethodPost, nobody.Address+"/v1/browser", strings.NewReader(`{"code": "`+code+`"}`))
	lab.Check(t, err)
	response, err := nobody.transport.RoundTrip(request)
	lab.Check(t, err)
	defer response.Body.Close()
	var browser api.Browser
	lab.Check(t, json.NewDecoder(response.Body).Decode(&browser))
	lab.Contains(t, response.Header.Get("Set-Cookie"), "HttpOnly", "Secure", "SameSite=Strict")
	lab.Contains(t, call[api.Problem](nobody, 401, "POST /v1/browser", `{"code": "`+code+`"}`).Detail, "has been used")

	cookie, _, _ := strings.Cut(response.Header.Get("Set-Cookie"), ";")
	both := []string{"Cookie", cookie, "Hostler-Key", browser.Key}
	call[api.Problem](nobody, 401, "GET /v1/whoami", "", both[:2]...)
	call[api.Problem](nobody, 401, "GET /v1/whoami", "", both[2:]...)
	me := call[api.Caller](nobody, 200, "GET /v1/whoami", "", both...)
	equal(t, "the browser's name", me.Name, lab.JSON[api.Caller](user, "whoami").Name)
	call[api.Problem](nobody, 403, "POST /v1/browser/link", "{}", both...)
	for _, line := range []string{"PUT /v1/networks/a", "GET /v1/instances/0123456789ab/exec"} {
		lab.Contains(t, call[api.Problem](nobody, 403, line, "", append(both, "Origin", "https://127.0.0.1:8443")...).Detail, "comes from a page of")
	}
	node.Must("token", "rm", me.Name)
	call[api.Problem](nobody, 401, "GET /v1/whoami", "", both...)
}

func TestDashboardOfATeam(t *testing.T) {
	t.Parallel()
	node := twoTeams(t)
	deployer, leaser := node.As(api.RoleDeployer, "eng/web"), node.As(api.RoleLeaser, "eng/web")
	deployer.Apply(teamBlueprint)
	browser := deployer.Browse()
	browser.Click("Nodes")
	browser.Sees("Map")
	browser.Misses("hostler node token")
	browser.Click("Tenants")
	browser.Sees("Fair share")
	browser.Misses("hostler tenant create")

	// A rollout that has been undone still says why, and leads to the log of an instance that is gone.
	deployer.TryApply(strings.Replace(teamBlueprint, `"echo started; exec sleep infinity"]`, `"echo no database; exit 7"], health: {tcp: 80}`, 1)).Want(1)
	browser.Visit("/ui/blueprints/shop")
	browser.Sees("succeeded rollback shop", "failed apply shop")
	browser.Click("its log")
	browser.Sees("no such instance now", "no database")

	lease := lab.JSON[api.Lease](leaser, "lease", "shop/box")
	browser.SignIn(leaser)
	browser.Click(lease.Instances[0].Name)
	browser.Sees(lease.ID, "Restarts")
	browser.Misses("Loading")
	browser.Misses("needs the role")
	browser.Click("Terminal")
	browser.Sees("/ #")
}
