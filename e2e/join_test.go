//go:build linux

package e2e

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/link"
)

func TestJoiningNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin, joiner, good := c.Node("n1"), c.Plug(), c.Token()
	altered := func(alter func(*auth.JoinToken)) string {
		token, err := auth.ParseJoinToken(good)
		lab.Check(t, err)
		alter(&token)
		return token.String()
	}
	refused := func(token string, status int, cause string, flags ...string) {
		t.Helper()
		joiner.BeginUp(append(flags, "--join", token)...).Daemon.Wait().Want(status, cause)
	}
	revoked := c.Token()
	admin.Must("node", "token", "revoke", revoked)
	refused("", 2, "not a join token")
	refused(good[:len(good)-20], 2, "truncated")
	refused(revoked, 1, "revoked")
	refused(c.Token("--ttl", "1ms"), 1, "expired")
	refused(altered(func(t *auth.JoinToken) { t.Secret = "wrong" }), 1, "does not know the join token")
	refused(altered(func(t *auth.JoinToken) { t.Fingerprint = strings.Repeat("0", 64) }), 1, "fingerprint")
	refused(altered(func(t *auth.JoinToken) { t.Servers = []string{lab.SwitchAddress + ":7460"} }), 1, "is unreachable")
	refused(good, 1, "the name n2 is already in use", "--name", "n2")
	refused(c.Token("--server"), 1, "could not reach", "--listen", "127.0.0.1:7460")

	caller := apiOf(t, admin)
	token, _ := auth.ParseJoinToken(good)
	late, _ := json.Marshal(link.JoinRequest{Name: "late", Time: time.Now().Add(-3 * time.Hour)})
	lab.Contains(t, call[api.Problem](caller, 409, "POST "+link.JoinPath, string(late), "Authorization", "Bearer "+token.Secret).Detail, "clock is 3h behind")
	call[api.Problem](caller, 401, "GET /v1/nodes", "", "Authorization", "Bearer "+token.Secret)
	admin.Run("node", "rm", "n1").Want(1, "only server")
	equal(t, "nodes", len(admin.Members()), 2)

	joiner.Up("--join", "@"+lab.Write(t, "token", good+"\r\n"), "--keep-cpu", "0.5")
	c.AwaitWhole(admin)
	members := admin.Members()
	equal(t, "cores that are kept back", int(1000*(members["n2"].CPU-members["n3"].CPU)+0.5), 400)
	equal(t, "the node", []string{members["n3"].Address, string(members["n3"].Role)}, []string{joiner.Address(), "node"})
	lab.Contains(t, members["n3"].Traits["cgroup"], "v")
	equal(t, "secrets on a plain node", joiner.Shell(`ls "$1" | grep -E 'admin|authority|etcd' || true; ss -Hlnt`, joiner.Dir), "")

	// A copy of a node's directory does not become that node.
	twin := c.Plug()
	twin.Shell(`mkdir "$2"; cp "$1"/node.* "$2"`, joiner.Dir, twin.Dir)
	twin.BeginUp("--name", "n3").Daemon.Stderr.Await(t, "n3 is in use by another running agent")
	equal(t, "the address of n3", admin.Members()["n3"].Address, joiner.Address())
}

func TestRemovingNodesAndServers(t *testing.T) {
	t.Parallel()
	c, examples := lab.StartCluster(t, 3, 1), examplesFor(t)
	leader, follower := c.Roles()
	follower.Apply(site(4, ""))
	node := c.Node("n4")
	load := hammer(c.Switch.Net(), "http://"+follower.Address()+":8080/")
	for _, leaving := range []*lab.Node{node, leader} {
		follower.Must("node", "rm", leaving.Name)
		leaving.Daemon.Wait().Want(1, "has been removed")
		equal(t, "what is left of "+leaving.Name, leaving.Shell("ip -brief link | grep -c hl- || true; ss -Hlntu"), "0\n")
		leaving.BeginUp().Daemon.Wait().Want(1, "has been removed") // with the token that it joined with
	}
	lab.Check(t, load())
	equal(t, "nodes and instances", []int{len(follower.Members()), len(follower.Instances())}, []int{2, 4})
	lab.Contains(t, follower.Must("doctor"), "use 1, 3 or 5")

	// Both come back as servers, by a new token.
	token := strings.TrimSpace(follower.Must("node", "token", "--server"))
	leader.Up(examples.upFlags("TOKEN", token)...)
	node.Up(examples.upFlags("TOKEN", token)...)
	c.AwaitWhole(follower)
	lab.Contains(t, node.Must("doctor"), "4 of 4 answer")

	// One that is removed while it is away is locked out when it returns, and stops what it ran.
	follower.Must("scale", "shop/web", "6")
	node.Daemon.Kill()
	examples.run(follower, "node rm --force", "n3", "n4")
	node.BeginUp("--join", token).Daemon.Wait().Want(1, "has been removed")
	equal(t, "its cgroups", node.Cgroup().Children(), nil)
	follower.Run("node", "rm", "n9").Want(1, `no node "n9"`)
}

func TestCertificatesAreRenewed(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t)
	c.ServerFlags = []string{"--certificate-life", "10s"}
	admin, node := c.Grow(1, 1).Node("n1"), c.Node("n2")
	expiry := func() time.Time {
		identity, err := auth.OpenIdentity(node.Dir)
		lab.Check(t, err)
		return identity.Expiry()
	}
	outlive := func(end time.Time) {
		lab.Eventually(t, func() error { return lab.Unless(time.Now().After(end), "not expired") })
	}
	outlive(expiry())
	admin.Daemon.Kill()
	c.AwaitWhole(admin.Up())

	// One that was away for too long says so, and a token brings it back with its instances.
	c.Pin(node, site(1, ""))
	before := admin.Instances()
	node.Daemon.Kill()
	outlive(expiry())
	node.Flags = nil
	node.BeginUp().Daemon.Wait().Want(1, "certificate expired")
	node.Up("--join", c.Token())
	c.AwaitWhole(admin)
	equal(t, "instances", admin.Instances(), before)
}

func TestANodeReadsOnlyWhatIsAssignedToIt(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 1)
	admin, node := c.Node("n1"), c.Node("n2")
	c.Pin(admin, "name: shop\nservices: {db: {<<: *idle, env: {PASSWORD: hunter2}}}")
	db := admin.Instances()["shop/db-0"]
	node.Daemon.Kill()

	// The test takes the agent's place.
	identity, err := auth.OpenIdentity(node.Dir)
	lab.Check(t, err)
	var conn *link.AgentConn
	var first link.Delta
	lab.Eventually(t, func() error {
		lab.Check(t, node.Net().Do(func() (err error) {
			conn, err = link.Dial(t.Context(), admin.Address()+":7460", identity.TLS())
			return err
		}))
		t.Cleanup(conn.Close)
		lab.Check(t, conn.Send(link.Report{Machine: &link.Machine{Protocol: buildinfo.Protocol(), Place: link.Place{Server: node.Address() + ":7460"}}}))
		first, err = conn.Receive()
		return lab.Unless(first.Full, "%v, %v", first.Refusal, err)
	})
	if told, _ := json.Marshal(first); len(first.Assignments) > 0 || strings.Contains(string(told), "hunter2") {
		t.Fatalf("the node was told %s", told)
	}
	lab.Check(t, conn.Send(link.Report{Complete: true, Instances: map[string]link.Status{db.ID: {Generation: 1, State: api.StateFailed}}}))
	for path, refusal := range map[string]string{"/admin-token": "only a server", link.BlobRequest{Image: link.Image{Digest: db.Digest}, Blob: db.Digest}.Path(): "not assigned"} {
		_, err := conn.Client("leader").Post(t.Context(), path, nil)
		lab.Contains(t, err.Error(), refusal)
	}
	admin.AwaitState("n2", api.NodeUp)
	equal(t, "another node's instance", admin.Instances()["shop/db-0"], db)
	equal(t, "its role", admin.Members()["n2"].Role, api.RoleNode)

	member := apiOf(t, admin)
	member.transport.TLSClientConfig = identity.TLS()
	member.transport.TLSClientConfig.ServerName = auth.MemberName
	_, answer := member.open(403, "GET /members", "")
	text, _ := io.ReadAll(answer)
	lab.Contains(t, string(text), "only servers")
}

func TestImagesTravelBetweenNodes(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t)
	admin, cramped := c.Plug().Up(), c.Plug()
	cramped.Shell(`mkdir "$1"; mount -t tmpfs -o size=48m tmpfs "$1"`, cramped.Dir)
	cramped.Up("--join", c.Token())
	c.Grow(0, 3)
	holders := func() []string {
		images := lab.JSON[[]api.Image](admin, "image", "ls")
		return images[len(images)-1].Nodes
	}
	first := holders()
	if len(first) != 2 || first[0] != "n1" || first[1] == cramped.Name {
		t.Fatalf("the import is kept on %v", first)
	}
	c.Node(first[1]).Daemon.Kill()
	admin.Must("node", "rm", "--force", first[1])
	lab.Eventually(t, func() error { return lab.Unless(len(holders()) == 2, "it is kept on %v", holders()) })
	equal(t, "blobs on the cramped node", cramped.Shell(`ls "$1/images/blobs"`, cramped.Dir), "")

	// Only n1 can reach its own loopback.
	admin.StartRegistry().Push("app:1", v1.Config{}, lab.BusyboxTar())
	admin.Must("node", "freeze", cramped.Name)
	admin.Apply("name: shop\nservices: {imported: {<<: *idle, count: 3}, pulled: {<<: *idle, count: 3, image: '" + lab.RegistryAddress + "/app:1'}}")
	if events := admin.Must("events", "shop", "--echoes"); strings.Contains(events, "cannot start") || len(holders()) != 3 {
		t.Fatalf("the import is on %v, after:\n%s", holders(), events)
	}
}

func TestSessionsGoThroughAnyServerToAnyNode(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 2, 1)
	_, follower := c.Roles()
	c.Pin(c.Node("n3"), site(1, ""))
	follower.Must("cp", lab.Write(t, "page", strings.Repeat("far ", 1<<20)), "shop/web:/tmp/index.html")
	follower.Sh("shop/web", "echo logged >/proc/1/fd/1")
	follower.Begin("logs", "-f", "shop/web").Stdout.Await(t, "logged")
	back := t.TempDir() + "/page"
	follower.Must("cp", "shop/web:/tmp/index.html", back)
	follower.Begin("forward", "shop/web", "9000:80").Stdout.Await(t, "forwards")
	info, err := os.Stat(back)
	lab.Check(t, err)
	equal(t, "sizes", []int{int(info.Size()), len(follower.Net().Page("http://127.0.0.1:9000/"))}, []int{4 << 20, 4 << 20})
	equal(t, "a run", follower.Must("run", "busybox", "--", "echo", "ran"), "ran\n")
}
