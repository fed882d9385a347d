//go:build linux

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// adapter starts the binary as a CI system does: in a process group of its own, with only the given variables.
func adapter(t *testing.T, node *lab.Node, input string, env []string, args ...string) *lab.Process {
	command := node.Command(node.Binary, args...)
	command.Env, command.Stdin, command.SysProcAttr = env, strings.NewReader(input), &syscall.SysProcAttr{Setpgid: true}
	return lab.Start(t, command)
}

type garmInstance struct {
	ID        string `json:"provider_id"`
	Name      string
	Status    string
	Addresses []struct{ Address, Type string }
	Fault     []byte `json:"provider_fault"`
}

func decoded[T any](t *testing.T, result lab.Result) (value T) {
	t.Helper()
	lab.Check(t, json.Unmarshal([]byte(result.Want(0).Stdout), &value))
	return value
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// leaserOf returns the path of a configuration with a leaser's token, made as the manual says.
func leaserOf(t *testing.T, node *lab.Node, tenant string) string {
	d, token := newDesk(t, node), node.Must("token", "create", "runners", "--role", "leaser", "--tenant", tenant)
	d.typing(token, "login", d.address, "--fingerprint", d.fingerprint, "--token").Want(0)
	return d.file
}

func garmOn(t *testing.T, node *lab.Node, tenant, config string) func(controller, command, subject, input string) lab.Result {
	path := lab.Write(t, "provider.yaml", fmt.Sprintf("cluster: %q\n%s", leaserOf(t, node, tenant), config))
	return func(controller, command, subject, input string) lab.Result {
		variable := map[bool]string{true: "GARM_POOL_ID=", false: "GARM_INSTANCE_ID="}[command == "CreateInstance" || command == "ListInstances"]
		return adapter(t, node, input, []string{"GARM_COMMAND=" + command, "GARM_CONTROLLER_ID=" + controller, "GARM_PROVIDER_CONFIG_FILE=" + path, variable + subject}).Wait()
	}
}

func TestGARMProvider(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Must("tenant", "create", "eng")
	node.Apply("name: ci\npools: {linux: {<<: *idle, max_ttl: 2h}, other: *idle}")
	garm := garmOn(t, node, "eng", "pools: [ci/linux]")
	bootstrap := func(name, before, script string) string {
		return fmt.Sprintf(`{"name": %q, "repo_url": "https://forge.example/a/b", "callback-url": "https://garm.example/api/v1/callbacks", "metadata-url": "https://garm.example/api/v1/metadata",
			"instance-token": "t0ken", "ssh-keys": null, "github-runner-group": "", "ca-cert-bundle": %q, "arch": "amd64", "os_type": "linux", "flavor": "large", "image": "ci/linux",
			"labels": ["a", "b"], "pool_id": "scaleset-1", "jit_config_enabled": true, "user_data_options": {}, "proxy_config": {},
			"tools": [{"os": "osx", "architecture": "x64", "filename": "wrong"}, {"os": "linux", "architecture": "x64", "filename": "right"}],
			"extra_specs": {"runner_install_template": %q, "extra_context": {"word": "hello"}, "pre_install_scripts": {"b": %q, "../a": %q}}}`,
			name, encoded("a bundle"), encoded(script), encoded(before), encoded("#!/bin/sh\nid -u >/order"))
	}
	const script = "#!/bin/sh\ncd; echo $(cat /order) $(id -un) {{ .RunnerName }} {{ .CallbackToken }} {{ .FileName }} {{ .RunnerLabels }} {{ .ExtraContext.word }} >>ran; sleep 1000"
	first := decoded[garmInstance](t, garm("c1", "CreateInstance", "scaleset-1", bootstrap("garm-one", "echo second >>/order", script)))
	equal(t, "the new instance", first.Name+" "+first.Status+" "+first.Addresses[0].Type, "garm-one running private")
	ran := func(times int) {
		lab.Eventually(t, func() error {
			got := node.Sh(first.ID, "cat /home/runner/ran || true")
			return lab.Unless(got+"\n" == strings.Repeat("0 second runner garm-one t0ken right a,b hello\n", times), "the script wrote %q", got)
		})
	}
	ran(1)
	equal(t, "the lease", lab.JSON[api.Lease](node, "inspect", first.ID).Tenant+" "+node.Sh(first.ID, "cat /usr/local/share/ca-certificates/garm.crt"), "eng a bundle")
	garm("c1", "CreateInstance", "scaleset-1", bootstrap("garm-one", "", script)).Want(31)
	foreign := decoded[garmInstance](t, garm("c2", "CreateInstance", "scaleset-1", bootstrap("garm-one", "", "echo no runner here; exit 3")))
	lab.Eventually(t, func() error {
		now := decoded[garmInstance](t, garm("c2", "GetInstance", "garm-one", ""))
		return lab.Unless(now.Status == "error" && strings.Contains(string(now.Fault), "code 3: no runner here"), "it is %+v", now)
	})
	equal(t, "the pool's instances", len(decoded[[]garmInstance](t, garm("c1", "ListInstances", "scaleset-1", ""))), 1)
	equal(t, "another pool's", garm("c1", "ListInstances", "other", "").Want(0).Stdout, "[]\n")
	garm("c1", "DeleteInstance", foreign.ID, "").Want(30)

	for _, step := range [][2]string{{"StopInstance", "stopped"}, {"StopInstance", "stopped"}, {"StartInstance", "running"}} {
		equal(t, "the output", garm("c1", step[0], first.ID, "").Want(0).Stdout, "")
		equal(t, "the status", decoded[garmInstance](t, garm("c1", "GetInstance", first.ID, "")).Status, step[1])
	}
	ran(2)

	// A new token of the same name has the old one's leases.
	node.Must("token", "rm", "runners", "--tenant", "eng")
	garm("c1", "GetInstance", first.ID, "").Want(1, "revoked")
	garm = garmOn(t, node, "eng", "pools: [ci/linux]")
	garm("c1", "DeleteInstance", "garm-one", "").Want(0)
	garm("c1", "GetInstance", first.ID, "").Want(30)
	garm("c1", "CreateInstance", "scaleset-1", bootstrap("garm-one", "exit 5", script)).Want(1, `run the script "b"`, "code 5")
	garm("c1", "CreateInstance", "scaleset-1", bootstrap("garm-one", "", script)).Want(0)

	garm("c1", "CreateInstance", "scaleset-1", "{").Want(1, "does not describe an instance")
	garm("c1", "CreateInstance", "scaleset-1", bootstrap("garm-two", "", "{{ .Nothing }}")).Want(1, "Nothing")
	garm("c1", "CreateInstance", "scaleset-1", strings.Replace(bootstrap("garm-two", "", script), "ci/linux", "ci/other", 1)).Want(1, "none of this provider's pools")
	garm("c1", "GetInstance", "", "").Want(1, "needs GARM_INSTANCE_ID")
	garm("c1", "Explode", "", "").Want(1, "unknown GARM_COMMAND")
	lab.Contains(t, node.Must("version"), garm("c1", "GetVersion", "", "").Want(0).Stdout)

	garm("c1", "RemoveAllInstances", "", "").Want(0)
	equal(t, "the leases that are left", len(lab.JSON[[]api.Lease](node, "lease", "ls", "--tenant", "eng")), 1)
	held := lab.JSON[api.Lease](node, "hold", foreign.ID, "--for", "10m")
	garm("c2", "DeleteInstance", foreign.ID, "").Want(0)
	garm("c2", "ListInstances", "scaleset-1", "").Want(0)
	equal(t, "the end of a hold", lab.JSON[api.Lease](node, "inspect", held.ID).Expires, held.Expires)
	node.Must("release", held.ID)
	awaitOnlyIdle(t, node, 2)
}

// TestTheExampleInstallScript runs it as a process, on the host's curl, against a stand-in for GARM and for the runner.
func TestTheExampleInstallScript(t *testing.T) {
	t.Parallel()
	node, home := lab.StartNode(t), t.TempDir()
	outside := node.AddNeighbour()
	node.Shell(`cd "$1"; printf '#!/bin/sh\ncat .credentials >started; sleep 1000' >run.sh; chmod +x run.sh; tar -czf runner.tar.gz run.sh`, home)
	var told lab.Output
	listener := outside.Net().Listen(lab.NeighbourAddress + ":80")
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path == "/download":
				http.ServeFile(w, r, filepath.Join(home, "runner.tar.gz"))
			case r.Header.Get("Authorization") != "Bearer it's":
				w.WriteHeader(http.StatusUnauthorized)
			case r.URL.Path == "/callbacks/status":
				_, _ = io.Copy(&told, r.Body)
			default:
				fmt.Fprintf(w, `{"AgentId": "42", "from": %q}`, r.URL.Path)
			}
		}))
	}()
	node.Apply("name: ci\npools: {p: {kind: process, command: [sleep, infinity]}}\nallow: [{from: p, to: outside, ports: 80}]")
	template := strings.ReplaceAll(readFile(t, lab.Source("examples/garm/install.sh")), "$HOME", home)
	garm := garmOn(t, node, api.DefaultTenant, fmt.Sprintf("user: root\ninstall_template: %q", lab.Write(t, "install.sh", template)))
	garm("c", "CreateInstance", "p", strings.ReplaceAll(`{"name": "r", "image": "ci/p", "instance-token": "it's", "jit_config_enabled": true, "callback-url": "URL/callbacks",
		"metadata-url": "URL/metadata", "tools": [{"os": "linux", "architecture": "x64", "download_url": "URL/download"}]}`, "URL", "http://"+lab.NeighbourAddress)).Want(0)
	told.Await(t, `"status": "idle", "message": "the runner is starting", "agent_id": 42`)
	lab.Eventually(t, func() error {
		started, _ := os.ReadFile(filepath.Join(home, "actions-runner", "started"))
		return lab.Unless(strings.Contains(string(started), "/metadata/credentials/credentials"), "the runner has %q", started)
	})
}

func TestGitLabExecutor(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Must("tenant", "create", "eng/ci")
	node.Apply("name: ci\npools: {linux: {<<: *idle, env: {POOL: linux}}, large: {<<: *idle, env: {POOL: large}}, secret: {<<: *idle, env: {POOL: secret}}}")
	config := lab.Write(t, "executor.yaml", fmt.Sprintf("cluster: %q\ntenant: eng/ci\npools: [ci/linux, ci/large]\nhold_on_failure: 5m", leaserOf(t, node, "eng")))
	codeFile := filepath.Join(t.TempDir(), "code")
	// A job sets all that it can, to pass for the first one and to get at another pool.
	job := func(response string) func(stage string, script ...string) *lab.Process {
		env := []string{
			"BUILD_FAILURE_EXIT_CODE=71", "SYSTEM_FAILURE_EXIT_CODE=72", "CUSTOM_ENV_CI_JOB_ID=1", "CUSTOM_ENV_CI_JOB_TOKEN=first", "CUSTOM_ENV_CI_JOB_IMAGE=ci/secret",
			"CUSTOM_ENV_HOSTLER_CONFIG=/dev/null", "CUSTOM_ENV_HOSTLER_GITLAB_JOB=x", "CUSTOM_ENV_JOB_RESPONSE_FILE=/dev/null",
		}
		if response != "" {
			env = append(env, "BUILD_EXIT_CODE_FILE="+codeFile, "JOB_RESPONSE_FILE="+lab.Write(t, "response.json", response))
		}
		for name, value := range decoded[struct {
			Env map[string]string `json:"job_env"`
		}](t, adapter(t, node, "", env, "gitlab", "config", config).Wait()).Env {
			env = append(env, name+"="+value)
		}
		return func(stage string, script ...string) *lab.Process {
			if len(script) > 0 {
				script = []string{lab.Write(t, "script", script[0]), "step_script"}
			}
			return adapter(t, node, "", env, slices.Concat([]string{"gitlab", stage, config}, script)...)
		}
	}
	first, second, old := job(`{"id": 1, "token": "first", "image": {"name": "ci/large"}}`), job(`{"id": 2, "token": "second", "image": {"name": "ci/secret"}}`), job("")
	first("run", "true").Wait().Want(72, "has no lease")
	first("prepare").Wait().Want(0)
	first("prepare").Wait().Want(0)
	second("prepare").Wait().Want(0, "none of this runner's pools")
	old("prepare").Wait().Want(0, "none of this runner's pools")
	equal(t, "the leases", len(lab.JSON[[]api.Lease](node, "lease", "ls", "--tenant", "eng/ci")), 3)
	equal(t, "the output", first("run", "#!/usr/bin/env bash\ncat\necho $POOL >/kept; echo warning >&2; echo out").Wait().Want(0, "warning").Stdout, "out\n")
	equal(t, "a later stage", first("run", "cat /kept").Wait().Want(0).Stdout, "large\n")
	for _, other := range []func(string, ...string) *lab.Process{second, old} {
		equal(t, "another job", other("run", "echo $POOL; test ! -e /kept").Wait().Want(0).Stdout, "linux\n")
	}

	cancelled := old("run", "echo up; sleep 1000")
	cancelled.Stdout.Await(t, "up")
	lab.Check(t, syscall.Kill(-cancelled.PID(), syscall.SIGTERM))
	cancelled.Wait().Want(72)
	old("run", "while ps | grep -q '[s]leep 1000'; do :; done").Wait().Want(0)
	second("run", "exit 42").Wait().Want(71, "is held for 5m")
	equal(t, "the script's code", readFile(t, codeFile), "42")
	for _, stage := range []func(string, ...string) *lab.Process{old, second, old} {
		stage("cleanup").Wait().Want(0)
	}
	left := lab.JSON[[]api.Lease](node, "lease", "ls", "--tenant", "eng/ci")
	equal(t, "what cleanup leaves", fmt.Sprint(len(left), left[1].State, left[1].Labels["gitlab.id"]), "2held2")

	doomed := first("run", "echo up; sleep 1000")
	doomed.Stdout.Await(t, "up")
	node.Must("destroy", "ci")
	doomed.Wait().Want(72, "was removed")
	first("prepare").Wait().Want(72, "there is no pool")
	first("cleanup").Wait().Want(0)
	first("run").Wait().Want(72, "the runner is to call")
	job("not JSON")("prepare").Wait().Want(72, "does not describe a job")
	adapter(t, node, "", []string{"SYSTEM_FAILURE_EXIT_CODE=72"}, "gitlab", "config", lab.Write(t, "bad.yaml", "pool: ci/linux")).Wait().Want(72, "bad.yaml", "pool")
}

// preparedJob returns a function that runs a script of a GitLab job, in a pool with the given keys.
func preparedJob(t *testing.T, pool string) func(script string) lab.Result {
	node := lab.StartNode(t)
	node.Apply("name: ci\npools: {p: {<<: *idle, " + pool + "}}")
	config := lab.Write(t, "executor.yaml", fmt.Sprintf("cluster: %q\npools: [ci/p]", leaserOf(t, node, api.DefaultTenant)))
	env := []string{"BUILD_FAILURE_EXIT_CODE=71", "SYSTEM_FAILURE_EXIT_CODE=72", "HOSTLER_GITLAB_JOB=one"}
	adapter(t, node, "", env, "gitlab", "prepare", config).Wait().Want(0)
	return func(script string) lab.Result {
		return adapter(t, node, "", env, "gitlab", "run", config, lab.Write(t, "script", script), "step_script").Wait()
	}
}

func TestAGitLabJobThatRunsOutOfMemoryIsABuildFailure(t *testing.T) {
	t.Parallel()
	preparedJob(t, "memory: 64Mi")("dd if=/dev/zero of=/dev/null bs=200M count=1 || exit").Want(71, "ran out of memory")
}

func TestAGitLabJobNeedNotBeRoot(t *testing.T) {
	t.Parallel()
	equal(t, "the user", preparedJob(t, `user: "1000"`)("mkdir -p /builds/a /cache/a && id -u").Want(0).Stdout, "1000\n")
}
