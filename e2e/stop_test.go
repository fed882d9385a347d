//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// graceful returns a process that notes each SIGTERM in dir/journal, and exits once dir/release exists.
func graceful(dir, keys string) string {
	const script = `trap "echo $HOSTLER_INSTANCE >>journal; stopping=1" TERM; until [ "$stopping" -a -e release ]; do sleep 0.1 & wait; done; echo clean >>journal`
	return fmt.Sprintf("{kind: process, cpu: 0.001, stop_grace: 1h, workdir: %q, command: [sh, -c, '%s'], %s}", dir, script, keys)
}

func TestAStopKeepsItsGraceAcrossRestartsOfHostler(t *testing.T) {
	t.Parallel()
	node, dir := lab.NewHost(t).NewNode().Up(), t.TempDir()
	node.Apply("name: shop\nservices: {db: " + graceful(dir, "count: 8") + "}")
	operation := strings.TrimSpace(node.Must("destroy", "--detach", "shop"))
	for range 2 {
		node.Daemon.Signal(syscall.SIGTERM)
		node.Daemon.Wait().Want(0)
		node.Up().Await("shop/db-7", func(i api.Instance) bool { return i.State == api.StateStopping && alive(i.PID) })
	}
	lab.Check(t, os.WriteFile(dir+"/release", nil, 0o600))
	node.Must("operation", "wait", operation)
	journal := readFile(t, dir+"/journal")
	equal(t, "signals and clean exits", []int{strings.Count(journal, "shop/db"), strings.Count(journal, "clean")}, []int{8, 8})
}

func TestDependentsStopFirst(t *testing.T) {
	t.Parallel()
	node, dir := lab.NewHost(t).NewNode().Up(), t.TempDir()
	blueprint := fmt.Sprintf("name: shop\nservices: {app: %s, db: %s, web: %s}", graceful(dir, "after: db"), graceful(dir, ""), graceful(dir, "after: app"))
	lab.Check(t, os.WriteFile(dir+"/release", nil, 0o600))
	node.Apply(blueprint)
	node.Down()
	node.Up().Apply(blueprint)
	node.Must("destroy", "shop")
	equal(t, "the journal", readFile(t, dir+"/journal"), strings.Repeat("shop/web-0\nclean\nshop/app-0\nclean\nshop/db-0\nclean\n", 2))

	lab.Check(t, os.Remove(dir+"/release"))
	node.Apply(blueprint)
	node.Run("down", "--data-dir", node.Dir, "--grace", "10ms").Want(0, "stopped 3 instances")
}

func TestAnInstanceIsNotStoppedForAnImageThatCannotBePulled(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	registry := node.StartRegistry()
	registry.Push("app:2", v1.Config{}, lab.BusyboxTar(), lab.Write(t, "empty.tar", strings.Repeat("\x00", 1024)))
	node.Apply("name: shop\nservices: {db: *idle}")
	before, next := node.Instances(), "name: shop\nservices: {db: {<<: *idle, image: '"+lab.RegistryAddress+"/app:2'}}"
	node.Shell(`find "$1" -path '*/_layers/*' -name link -execdir sh -c 'cp link kept' \;`, registry.Dir)
	node.Must("plan", "-f", lab.Blueprint(t, next)) // the node now knows the image, and lacks a layer
	node.Shell(`find "$1" -path '*/_layers/*' -name link -delete`, registry.Dir)
	node.TryApply(next).Want(1, "keeps its old version, because the new image cannot be pulled")
	equal(t, "instances", node.Instances(), before)
	node.Shell(`find "$1" -name kept -execdir cp kept link \;`, registry.Dir)
	node.Apply(next)
	equal(t, "what was replaced", replaced(before, node.Instances()), []string{"shop/db-0"})
}
