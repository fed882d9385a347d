//go:build linux

package e2e

import (
	"fmt"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestACanaryIsPromotedAndAnOldImageComesBack(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin := c.Nodes[0]
	ship := func(version string) lab.Result {
		root := t.TempDir()
		admin.Shell(`tar -C "$1" -xf "$2"; echo "$3" >"$1/version"`, root, lab.BusyboxTar(), version)
		admin.Must("image", "import", "app", root)
		return admin.Apply("name: shop\nservices: {web: {<<: *idle, image: app, count: 2, rollout: {canary: 1}}}")
	}
	versions := func() string { return admin.Sh("shop/web-0", "cat /version") + admin.Sh("shop/web-1", "cat /version") }
	ship("1")
	ship("2").Want(0, "the canary of web is ready", "hostler promote shop")
	equal(t, "the versions at the canary", versions(), "21")
	admin.Must("promote", "shop")
	equal(t, "the versions after it", versions(), "22")
	admin.Run("promote", "shop").Want(1, "no rollout of shop is waiting")

	for _, node := range c.Nodes { // which has each remove the images that it was not told to keep
		node.Daemon.Kill()
		node.Up()
	}
	admin.Run("rollback", "shop").Want(0, "shop is back at version 1")
	equal(t, "the versions after a rollback", versions(), "11")
	var history []string
	for _, revision := range lab.JSON[[]api.Revision](admin, "history", "shop") {
		history = append(history, fmt.Sprintf("%d %s %d", revision.Version, revision.Outcome, revision.Restores))
	}
	equal(t, "the history", history, []string{"1 good 0", "2 good 0", "3 good 1"})
}

func TestABusyServiceGrowsAndShrinks(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply(`
		name: shop
		services: {web: {<<: *idle, cpu: 0.002, autoscale: {min: 1, max: 2, down_after: 1s}}}`)
	load := node.Begin("exec", "shop/web-0", "--", "sh", "-c", "while :; do usleep 10000; done")
	node.Await("shop/web-1", lab.IsReady)
	load.Kill()
	lab.Eventually(t, func() error { return lab.Unless(len(node.Instances()) == 1, "it has not shrunk") })
	lab.Contains(t, node.Must("events", "shop"), "goes from 1 to 2 instances", "goes from 2 to 1 instances")
}
