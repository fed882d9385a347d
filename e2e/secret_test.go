//go:build linux

package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func storeSecret(t *testing.T, node *lab.Node, verb, name, value string) lab.Result {
	t.Helper()
	command := node.Hostler("secret", verb, name)
	command.Stdin = strings.NewReader(value)
	return lab.Start(t, command).Wait()
}

// spellings returns a value, and what base64 makes of its middle at each offset.
func spellings(value string) []string {
	all := []string{value}
	for skip := range 3 {
		all = append(all, base64.StdEncoding.EncodeToString([]byte(value[skip:]))[:20])
	}
	return all
}

// neverKept checks that no value is in a text, in a node's log, or on the disk under its data directory.
func neverKept(t *testing.T, node *lab.Node, text string, values ...string) {
	t.Helper()
	var patterns []string
	for _, value := range values {
		patterns = append(patterns, spellings(value)...)
	}
	for _, pattern := range patterns {
		if strings.Contains(text+node.Daemon.Stderr.String(), pattern) {
			t.Errorf("%q is shown", pattern)
		}
	}
	// The test's own view of the directory has none of the node's mounts.
	absentFrom(t, node.Dir, patterns)
}

// absentFrom checks that no file in a directory holds a pattern, other than one that is put there to show that the search works.
func absentFrom(t *testing.T, dir string, patterns []string) {
	t.Helper()
	lab.Check(t, os.WriteFile(dir+"/canary", []byte(patterns[0]), 0o600))
	found, _ := exec.Command("grep", "-rlF", "-Dskip", "--exclude-dir=images", "--exclude-dir=guests", "--exclude=layers", "-e", strings.Join(patterns, "\n"), dir).Output()
	equal(t, "the files that hold a value", string(found), dir+"/canary\n")
}

func TestSecretsReachTheirUsersAndNothingElse(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	first, second, own := rand.Text(), rand.Text(), rand.Text()
	key := "\x00\xff" + rand.Text() + "\n"
	node.Env = []string{"OWN_SECRET=" + own}
	place := t.TempDir() + "/key"
	file := lab.Write(t, "shop.yaml", fmt.Sprintf(`name: shop
secrets: {own: {env: OWN_SECRET}}
x-uses: &uses {stop_grace: 0s, env: {PW: {secret: pw}, OWN: {secret: own}}, files: {%s: {secret: key, mode: "0400"}}}
services:
  web: {<<: *uses, image: busybox, command: [sleep, infinity], user: "1000", health: {exec: ["true"]}}
  host: {<<: *uses, kind: process, command: [sleep, infinity]}
jobs:
  once: {<<: *uses, image: busybox, command: [sh, -c, 'test -n "$PW"']}
`, place))
	node.Run("apply", "-f", file).Want(2, "shop.yaml", `services.web.env.PW: the tenant default has no secret "pw"`)
	storeSecret(t, node, "create", "pw", first).Want(0)
	storeSecret(t, node, "create", "pw", second).Want(1, "exists")
	storeSecret(t, node, "create", "key", "").Want(2, "empty")
	storeSecret(t, node, "create", "key", strings.Repeat("x", int(api.MaxSecretSize)+1)).Want(2, "limit of 512Ki")
	node.Must("secret", "create", "key", lab.Write(t, "key", key))
	node.Must("apply", "-f", file)
	have := func(password string) {
		t.Helper()
		for _, ref := range []string{"shop/web", "shop/host"} {
			equal(t, "what "+ref+" has", node.Must("exec", ref, "--", "sh", "-c", `printf '%s %s ' "$PW" "$OWN"; stat -f -c %T "$0"; cat "$0"`, place), password+" "+own+" tmpfs\n"+key)
		}
	}
	have(first)
	before := node.Instances()
	node.Run("apply", "-f", file).Want(0, "no changes")
	storeSecret(t, node, "set", "pw", first).Want(0, "already")
	storeSecret(t, node, "set", "pw", key).Want(2, "cannot be a variable")
	node.Run("secret", "rm", "pw").Want(1, "shop/web")
	equal(t, "web after all that", node.Instances()["shop/web-0"].ID, before["shop/web-0"].ID)

	storeSecret(t, node, "set", "pw", second).Want(0, "replace shop/web (secret pw: changed)")
	have(second)
	equal(t, "the finished job", node.Instances()["shop/once-0"].ID, before["shop/once-0"].ID)
	equal(t, "a run's secrets", node.Must("run", "--secret", "X=pw", "--secret", "key", "busybox", "--", "sh", "-c", `printf %s "$X"; cat /run/secrets/key`), second+key)

	node.Env = []string{"OWN_SECRET=" + first}
	shown := node.Must("plan", "-f", file)
	lab.Contains(t, shown, "replace shop/host (secret own: changed)")
	for _, command := range []string{"render -f " + file, "inspect shop", "inspect shop/web-0", "events --echoes", "secret ls", "operation ls", "why shop"} {
		shown += node.Must(append(strings.Fields(command), "-o", "json")...)
	}
	lab.Contains(t, node.Must("secret", "ls"), "shop/own", "shop/host,shop/once,shop/web")
	neverKept(t, node, shown, first, second, own, key[2:len(key)-1])
	node.Env = nil
	node.Run("apply", "-f", file).Want(2, "shop.yaml", "secrets.own: the variable OWN_SECRET is not set")

	node.Daemon.Kill()
	node.Up().Must("restart", "shop")
	have(second)
	node.PowerCycle()
	node.Up().Must("restart", "shop")
	have(second)
	node.Must("destroy", "shop")
	node.Must("secret", "rm", "pw")
	equal(t, "the secrets that are left", len(lab.JSON[[]api.Secret](node, "secret", "ls")), 1)
	equal(t, "the mounts that are left", node.Shell(`grep -c vault /proc/self/mountinfo || true`), "0\n")
}

func TestAVMsSecretsStayOffTheDisksOfBothItsNodes(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	server, value := c.Nodes[0], rand.Text()
	storeSecret(t, server, "create", "pw", value).Want(0)
	server.Apply("name: lab\nservices: {vm: {kind: vm, image: busybox, memory: 128Mi, command: [sleep, infinity], env: {PW: {secret: pw}}, files: {/etc/pw: {secret: pw}}}}")
	server.Must("vm", "migrate", "lab/vm-0")
	equal(t, "what it has", server.Must("exec", "lab/vm", "--", "sh", "-c", `sync; printf %s "$PW"; cat /etc/pw`), value+value)
	for _, node := range c.Nodes {
		neverKept(t, node, "", value)
	}
}

func TestTheKeyOfTheSecretsIsNotInAnExternalEtcd(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t).UseStockEtcd().Grow(1, 0)
	first, second, value := c.Nodes[0], c.Plug(), rand.Text()
	storeSecret(t, first, "create", "pw", value).Want(0)
	key := readFile(t, first.Dir+"/secret.key")
	absentFrom(t, filepath.Dir(c.ServerFlags[3])+"/data", append(spellings(value), spellings(key[:32])...))

	second.Flags = append(second.Flags, examplesFor(t).upFlags("192.0.2.7", lab.SwitchAddress, "192.0.2.8", lab.SwitchAddress,
		"ca.pem", c.ServerFlags[3], "client.pem", c.ServerFlags[5], "client.key", c.ServerFlags[7])...)
	second.BeginUp("--secret-key", lab.Write(t, "key", strings.Repeat("x", 32))).Daemon.Wait().Want(1, "--secret-key holds another key")
	first.Daemon.Kill()
	second.Up()
	storeSecret(t, second, "set", "other", value).Want(1, "n2", "lacks the key", "--secret-key")
	first.Up()
	lab.Eventually(t, func() error { _, err := os.Stat(second.Dir + "/secret.key"); return err })
	equal(t, "the value under the second leader", second.Must("run", "--kind", "process", "--secret", "X=pw", "--", "printenv", "X"), value+"\n")
}

func TestTheKeyOfTheSecretsMayBeSupplied(t *testing.T) {
	t.Parallel()
	c, examples := lab.NewCluster(t).UseStockEtcd(), examplesFor(t)
	node, key := c.Plug(), examples.dir+"/etc/secret.key"
	examples.run(node, "/dev/urandom", "/etc/hostler/secret.key", key)
	node.Flags = append(node.Flags, c.ServerFlags[2:]...) // the certificates
	node.Up(examples.upFlags("192.0.2.7", lab.SwitchAddress, "/etc/hostler/secret.key", key)...)
	storeSecret(t, node, "create", "pw", "value").Want(0)
	equal(t, "the keys and their modes", node.Shell(`find "$1" "$2" -name secret.key -printf '%p %m'`, node.Dir, key), key+" 600")
}

func TestATimetabledJobRunsThroughARestartOfTheLeader(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply(`name: cron
jobs:
  often: {image: busybox, command: [echo, tick], schedule: "@every 1s"}
  rare: {image: busybox, command: [echo, asked], schedule: "0 3 29 2 *", timezone: Europe/Berlin}`)
	lab.Contains(t, node.Must("why", "cron/rare"), "cron/rare is scheduled; its next is at", "-02-29T03:00:00+01:00")
	node.Must("restart", "cron/rare")
	lab.Contains(t, node.Must("logs", "cron/rare"), "asked")
	lab.Contains(t, node.Must("inspect", "cron/rare"), "state: succeeded", "last:", "next:")
	node.Daemon.Kill()
	node.Up()
	ticks := func() int { return strings.Count(node.Run("logs", "cron/often").Stdout, "tick") }
	before := ticks()
	lab.Eventually(t, func() error { return lab.Unless(ticks() >= before+2, "it has not run twice more") })
	started := map[string]bool{}
	for _, event := range lab.JSON[[]api.Event](node, "events", "cron/often") {
		if event.Code == "job.started" && started[event.Message] {
			t.Errorf("twice it %s", event.Message)
		}
		started[event.Message] = true
	}
}
