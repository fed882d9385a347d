//go:build linux

package e2e

import (
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// The main job: a Compose application with nginx, a built app, PostgreSQL and a migration, on two nodes.
// Its tenant has no grants, so all of it is confined.
func TestAComposeApplicationShipsAllDay(t *testing.T) {
	t.Parallel()
	nginx, postgres := lab.Cached(t, "debian-nginx-redis.tar"), lab.Cached(t, "debian-postgresql.tar")
	c := lab.StartCluster(t, 1, 1)
	c.Nodes[0].UseBuildah().Must("tenant", "create", "guests")
	team := c.Nodes[0].As(api.RoleDeployer, "guests")
	team.Must("image", "import", "nginx", nginx)
	team.Must("image", "import", "postgres", postgres)
	ship := func(version string) lab.Result {
		command := team.Hostler("apply", "-f", lab.Source("e2e/testdata/guestbook/compose.yaml"))
		command.Env = append(command.Env, "VERSION="+version, "PASSWORD=correct horse")
		return lab.Start(t, command).Wait()
	}
	visitor, url := c.Switch.Net(), "http://"+c.Nodes[1].Address()+":8080/entries"
	ship("one").Want(0)
	equal(t, "the first entry", visitor.Page(url+"?add"), "one 1")
	equal(t, "whether nginx is confined", hostUID(t, team, "guestbook/proxy-0") > 1<<30, true)
	before := team.Instances()
	equal(t, "whether the app is on both nodes", before["guestbook/guest-book-0"].Node != before["guestbook/guest-book-1"].Node, true)
	team.Inside("guestbook/proxy-0").Dropped("tcp", before["guestbook/db-0"].Address+":5432")
	ship("one").Want(0, "no changes")

	requests := hammer(visitor, url)
	ship("two").Want(0)
	equal(t, "what the new version has replaced", replaced(before, team.Instances()), []string{"guestbook/guest-book-0", "guestbook/guest-book-1"})
	equal(t, "the second entry", visitor.Page(url+"?add"), "two 2")
	before = team.Instances()
	ship("broken").Want(1, "this version cannot start", "guestbook is back at version 2")
	equal(t, "what the broken version has replaced", replaced(before, team.Instances()), nil)
	lab.Check(t, requests())

	for _, node := range c.Nodes {
		node.Down()
	}
	for _, node := range c.Nodes {
		node.Up()
	}
	for _, name := range []string{"db-0", "guest-book-0", "guest-book-1", "proxy-0"} {
		team.Await("guestbook/"+name, func(i api.Instance) bool { return i.Ready && alive(i.PID) })
	}
	answers := func(want string) {
		lab.Eventually(t, func() error {
			page, err := visitor.Get(url)
			return lab.Unless(page == want, "the page is %q: %v", page, err)
		})
	}
	answers("two 2")
	team.Must("rollback", "guestbook")
	answers("one 2")

	team.Must("destroy", "guestbook")
	ship("two").Want(0)
	equal(t, "the rows after a destroy", visitor.Page(url), "two 2")
}
