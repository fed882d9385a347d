//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestUpSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up("--name", "n1", "--label", "rack=a")
	equal(t, "labels", apiOf(t, node).nodes()[0].Labels, map[string]string{"rack": "a"})
	node.Run("up", "--data-dir", node.Dir+"/.", "--listen", ":7461").Want(1, fmt.Sprintf("(process %d) is already running", node.Daemon.PID()))
	node.Run("up", "--data-dir", t.TempDir()).Want(1, "0.0.0.0:7460 is already in use")
	node.Run("up", "--data-dir", t.TempDir()+"/a,b").Want(1, "has a comma")
	node.Run("up", "--listen", "7460").Want(2, "HOST:PORT")
	node.Run("up", "--name", "My_Node").Want(2, `try "my-node"`)
	lab.Start(t, node.Command("setpriv", "--reuid=65534", node.Binary, "up")).Wait().Want(1, "needs root")
	node.Must("ps")

	theirs := t.TempDir()
	lab.Check(t, os.MkdirAll(theirs+"/images/holiday", 0o755))
	for _, verb := range []string{"up", "down"} {
		node.Run(verb, "--data-dir", theirs).Want(1, "is not a Hostler data directory")
	}
	equal(t, "their directory", node.Shell(`cd "$1"; find .`, theirs), ".\n./images\n./images/holiday\n")

	node.Daemon.Kill()
	node.Run("up", "--data-dir", node.Dir, "--name", "n2").Want(1, "is named n1")
	lab.Check(t, os.Rename(node.Dir+"/etcd", node.Dir+"/aside"))
	node.Run("up", "--data-dir", node.Dir).Want(1, "the cluster's state is missing")
	lab.Check(t, os.Rename(node.Dir+"/aside", node.Dir+"/etcd"))
	node.Up().Must("ps")
}

func TestOnlyTheAPIListensAndItsFileIsPrivate(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up("--listen", "127.0.0.1:0")
	equal(t, "modes", node.Shell(`cd "$1"; stat -c %a . admin.json authority.pem`, node.Dir), "700\n600\n600\n")
	equal(t, "listening sockets", strings.Count(node.Shell("ss -Hlntu"), "\n"), 1)

	// The token outlasts a restart, and deleting the file revokes it.
	node.Daemon.Kill()
	old := lab.Write(t, "old.json", readFile(t, node.Up().ConfigPath()))
	node.Daemon.Kill()
	equal(t, "the file", readFile(t, node.Up().ConfigPath()), readFile(t, old))
	node.Daemon.Kill()
	lab.Check(t, os.Remove(node.ConfigPath()))
	node.Up().Must("ps")
	node.Env = []string{"HOSTLER_CONFIG=" + old}
	node.Run("ps").Want(1, "not one of this cluster's")
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode()
	node.Shell(`mkdir "$1"; mount -t tmpfs -o size=240m tmpfs "$1"`, node.Dir)
	node.Up().ImportBusybox().Apply(survivors)
	before, big := node.Instances(), t.TempDir()
	node.Shell(`head -c 150M /dev/urandom >"$1/big"`, big)
	node.Run("image", "import", "big", big).Want(1, "is full")
	node.Apply("name: small\nservices: {web: *idle}")

	node.Shell(`! cat /dev/zero >"$1/filler" 2>/dev/null`, node.Dir)
	node.TryApply("name: more\nservices: {web: *idle}").Want(1, "is full")
	node.Run("run", "busybox", "--", "true").Want(1, "is full")
	equal(t, "the page on a full disk", node.Net().Page("http://127.0.0.1:8080/"), "served")
	node.Daemon.Kill()
	node.Up().Must("destroy", "small")
	node.Shell(`rm "$1/filler"`, node.Dir)
	node.Must("run", "busybox", "--", "true")
	equal(t, "instances", node.Instances(), before)

	fresh := node.NewNode()
	node.Shell(`mkdir "$1"; mount -t tmpfs -o size=1m tmpfs "$1"`, fresh.Dir)
	fresh.Run("up", "--data-dir", fresh.Dir, "--listen", ":7461").Want(1, "is full")
}

func TestImageCommands(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	digest := node.StartRegistry().Push("team/app:1", v1.Config{Cmd: []string{"echo", "pulled"}}, lab.BusyboxTar())
	const pulled = lab.RegistryAddress + "/team/app:1"
	equal(t, "pull", node.Must("image", "pull", pulled), pulled+" "+digest+"\n")
	equal(t, "its command", node.Must("run", pulled), "pulled\n")
	node.Run("image", "pull", lab.RegistryAddress+"/team/app:2").Want(1, "not found")

	root := t.TempDir()
	node.Shell(`tar -C "$1" -xf "$2"; echo imported >"$1/note"`, root, lab.BusyboxTar())
	node.Must("image", "import", "mine:1", root)
	node.Apply("name: shop\nservices: {web: {<<: *idle, image: 'mine:1'}}")
	equal(t, "its file", node.Sh("shop/web", "cat /note"), "imported")
	node.Run("image", "import", "junk", lab.Write(t, "junk", "this is no archive")).Want(2, "not a tar archive")
	node.Run("image", "import", "Upper", root).Want(2, "lower case")

	images := lab.JSON[[]api.Image](node, "image", "ls")
	equal(t, "images", []string{images[0].Name, images[1].Name, images[1].UsedBy[0]}, []string{pulled, "mine:1", "shop/web"})
	equal(t, "the VMs among containers", node.Must("vm", "ls", "-o", "json"), "[]\n")
	node.Run("image", "rm", "mine:1").Want(1, "is used by shop/web")
	node.Must("destroy", "shop")
	node.Must("image", "rm", "mine:1", pulled)
	lab.Eventually(t, func() error {
		left := node.Shell(`find "$1/images" -mindepth 2 -maxdepth 2`, node.Dir)
		return lab.Unless(left == "", "still stored: %s", left)
	})
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode()
	statuses := func() map[string]api.CheckStatus {
		byName := map[string]api.CheckStatus{}
		for _, check := range lab.JSON[[]api.Check](node, "doctor", "--data-dir", node.Dir) {
			byName[check.Name] = check.Status
		}
		return byName
	}
	before := node.Snapshot()
	equal(t, "the server before up", statuses()["server"], api.CheckWarning)
	equal(t, "the host after doctor", node.Snapshot(), before)
	lab.Contains(t, node.Run("doctor", "--runtime", "nothing-here").Want(1).Stdout, `"nothing-here" is not installed`)
	node.Up("--name", "n1")
	for _, name := range []string{"runtime", "overlayfs", "confinement", "network", "server", "node:n1"} {
		equal(t, name, statuses()[name], api.CheckPassed)
	}
}

func TestUsage(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	for line, advice := range map[string]string{
		"": "Blueprints:", "aply -f x": `did you mean "apply"?`, "image lss": `did you mean "ls"?`, "ps --nothing": "unknown flag", "ps -o xml": "text or json",
		"apply": "-f", "apply -f /nothing.yaml": "no such file", "scale shop/web": "is missing", "scale shop/web many": "not a count", "destroy a b": `unexpected argument "b"`,
		"exec shop/web ls -l": "put -- before", "forward shop/web http": "not a port", "run --kind pod x": `unknown value "pod"`, "ps --tenant eng": `no tenant "eng"`,
	} {
		equal(t, "standard output of "+line, node.Run(strings.Fields(line)...).Want(2, advice).Stdout, "")
	}
	node.Apply("name: shop\nservices: {web: *idle, db: *idle}")
	node.Run("logs", "web").Want(1, `did you mean "shop/web"?`)
	node.Run("exec", "shop", "--", "true").Want(2, "several workloads")
	lab.Contains(t, node.Must("__complete", "logs", "shop/w"), "shop/web\nshop/web-0\n")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		lab.Contains(t, node.Must("completion", shell), "__complete")
	}
	equal(t, "the platform", strings.HasPrefix(lab.JSON[api.Version](node, "version").Platform, "linux/"), true)
	id := node.Instances()["shop/db-0"].ID
	equal(t, "an instance by its ID", lab.JSON[api.Instance](node, "inspect", id).Spec.Image, "busybox")
}
