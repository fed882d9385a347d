//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// pointAt starts a node again with a token of a restored server.
func pointAt(server, node *lab.Node) {
	node.Daemon.Kill()
	node.Flags = []string{"--name", node.Name, "--join", strings.TrimSpace(server.Must("node", "token"))}
	node.Up()
}

// wantAdopted waits until the named instances are ready, and checks that they are the processes that they were.
func wantAdopted(t *testing.T, server *lab.Node, before map[string]api.Instance, names ...string) {
	t.Helper()
	for _, name := range names {
		if was, is := before[name], server.Await(name, lab.IsReady); was.PID == 0 || is.ID != was.ID || is.PID != was.PID || is.Address != was.Address {
			t.Errorf("%s was %+v, and is %+v", name, was, is)
		}
	}
}

func wantFinding(t *testing.T, server *lab.Node, id string, outcome api.FindingOutcome) {
	t.Helper()
	findings := lab.JSON[api.Restore](server, "restore", "status").Findings
	if !slices.ContainsFunc(findings, func(f api.Finding) bool { return f.ID == id && f.Outcome == outcome }) {
		t.Errorf("%s is not %s in %+v", id, outcome, findings)
	}
}

func setSecretOn(t *testing.T, server *lab.Node, name, value string) {
	t.Helper()
	command := server.Hostler("secret", "set", name)
	command.Stdin = strings.NewReader(value)
	lab.Start(t, command).Wait().Want(0)
}

const readsSecret = `
	name: reader
	services:
		app: {<<: *idle, env: {WORD: {secret: word}}}`

func TestRestoreOnANewMachineWhileTheNodesAreAhead(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 2)
	old, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	const shop = `
		name: shop
		volumes: {data: {}}
		services:
			web: {<<: *idle, count: 2}
			db: {<<: *idle, exclusive: true, reschedule_after: 10m, volumes: {/data: data}}
		pools:
			box: {<<: *idle, ready: 1, max: 3}`
	const late = `
		name: late
		volumes: {files: {}}
		networks: {back: {range: 10.77.0.0/24}}
		services:
			app: {<<: *idle, networks: [back], volumes: {/files: files}}`
	const api1 = `
		name: site
		services:
			api: {<<: *idle, env: {VERSION: "1"}}`
	api2 := strings.Replace(api1, `"1"`, `"2"`, 1)
	c.Pin(n2, shop)
	old.Must("node", "freeze", "n1")
	old.Apply(api1)
	setSecretOn(t, old, "word", "swordfish")
	viewer, earlyToken := old.As(api.RoleViewer, api.DefaultTenant), c.Token()
	dir := t.TempDir()
	file, key := filepath.Join(dir, "cluster.backup"), filepath.Join(dir, "backup.key")
	viewer.Run("backup", file).Want(1)
	old.Run("backup", "stauts").Want(2, `"status"`, "./stauts")
	old.Run("backup", file, "--recipient", strings.TrimSpace(old.Must("backup", "key", key))).Want(0, "does not hold the data of volumes")
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	lab.Contains(t, old.Must("audit"), "take-backup")
	atBackup := old.Instances()

	// All this is unknown to the backup.
	leased := lab.JSON[api.Lease](old, "lease", "shop/box").Instances[0]
	if leased.ID != atBackup["shop/box-0"].ID {
		t.Fatalf("the lease has %+v, which the backup does not hold for unused", leased)
	}
	old.Must("restart", "shop/web")
	old.Apply(api2)
	old.Must("volume", "move", "shop/data", "n3")
	old.Sh("shop/db-0", "echo moved >/data/mark")
	n4 := c.Plug().Up("--join", earlyToken)
	c.Pin(n4, late)
	old.Sh("late/app-0", "echo late >/files/mark")
	before, events := old.Instances(), lab.JSON[[]api.Event](old, "events")

	fresh := c.Plug()
	restore := func(path string, flags ...string) lab.Result {
		return fresh.Run(append([]string{"restore", path, "--data-dir", fresh.Dir}, flags...)...)
	}
	whole, err := os.ReadFile(file)
	lab.Check(t, err)
	restore(lab.Write(t, "cut", string(whole[:len(whole)-1])), "--identity", key).Want(2, "truncated or altered")
	restore(file).Want(2, "--identity")
	restore(file, "--identity", key).Want(1, "still answers at 198.51.100.1:7460")
	if _, err := os.Stat(fresh.Dir); err == nil {
		t.Error("a restore that was refused has made the data directory")
	}
	old.Daemon.Kill()
	restore(file, "--identity", key).Want(0, "n2, n3")

	// The old server is back before the new one is started, which does not depose it, nor lie in wait for it to go.
	old.Up()
	fresh.BeginUp().Daemon.Wait().Want(1, "198.51.100.1:7460", "called off")
	old.Daemon.Kill()
	fresh.BeginUp().Daemon.Wait().Want(1, "called off")
	restore(file, "--identity", key).Want(0)
	fresh.Up()

	// The node that had the database reports first. Nothing may be started in the place of what it has lost.
	pointAt(fresh, n2)
	fresh.Await("shop/db-0", func(i api.Instance) bool { return i.Node == "" && strings.Contains(i.Reason, "has been restored") })
	fresh.Run("restore", "finish").Want(1, "n3 have not reported")
	pointAt(fresh, n3)
	pointAt(fresh, n4)
	wantAdopted(t, fresh, before, "shop/web-0", "shop/web-1", "shop/db-0", "site/api-0", "late/app-0")
	wantFinding(t, fresh, before["shop/db-0"].ID, api.OutcomeAdopted)
	wantFinding(t, fresh, before["site/api-0"].ID, api.OutcomeAhead)
	wantFinding(t, fresh, "n4", api.OutcomeAdopted)
	if again := lab.JSON[api.Lease](fresh, "lease", "shop/box", "--wait", "1m"); again.Instances[0].ID == leased.ID {
		t.Errorf("%s is leased twice", leased.ID)
	}
	fresh.Run("restore", "finish").Want(1, "late/app-0, site/api-0")
	fresh.Apply(late)
	fresh.Apply(api2)
	fresh.Apply(readsSecret)
	lab.Contains(t, fresh.Sh("shop/db-0", "cat /data/mark")+fresh.Sh("late/app-0", "cat /files/mark")+fresh.Sh("reader/app-0", "echo $WORD"), "movedlateswordfish")
	begun := slices.DeleteFunc(lab.JSON[[]api.Event](fresh, "events"), func(e api.Event) bool { return e.Code != api.EventRestoreBegun.Code() })
	if seen := events[len(events)-1].Sequence; len(begun) != 1 || begun[0].Sequence <= seen {
		t.Errorf("after the event %d comes %+v", seen, begun)
	}
	if tokens := lab.JSON[[]api.JoinToken](fresh, "node", "token", "ls"); len(tokens) != 3 {
		t.Errorf("besides those of three nodes, there are the join tokens of the backup: %+v", tokens)
	}

	fresh.Run("restore", "finish").Want(1, "the former servers n1 have not reported")

	// The old server comes back as it was, and is told at its port.
	old.BeginUp().Daemon.Stderr.Await(t, "goes on as a plain node")
	fresh.AwaitState("n1", api.NodeFrozen)
	if role := fresh.Members()["n1"].Role; role != api.RoleNode {
		t.Errorf("the old server is a %s", role)
	}
	fresh.Must("restore", "finish")
	fresh.AwaitRest()
	wantAdopted(t, fresh, before, "shop/web-0", "shop/web-1", "shop/db-0", "site/api-0", "late/app-0")
}

func TestRecoverFromOneServer(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 3, 1)
	leader, survivor := c.Roles()
	other := c.Nodes[slices.IndexFunc(c.Nodes, func(n *lab.Node) bool { return n != leader && n != survivor })]
	setSecretOn(t, leader, "word", "swordfish")
	leader.Apply(`
		name: shop
		services:
			web: {<<: *idle, count: per-node}`)
	before := leader.Instances()
	recoverIt := func() lab.Result { return survivor.Run("recover", "--data-dir", survivor.Dir) }
	recoverIt().Want(1, "already running")
	survivor.Daemon.Kill()
	recoverIt().Want(1, "has a quorum")

	// The others are back before the survivor is, and what they acknowledge meanwhile stays.
	leader.Daemon.Kill()
	other.Daemon.Kill()
	recoverIt().Want(0)
	leader.BeginUp()
	other.Up()
	leader.AwaitUp().Must("tenant", "create", "meanwhile")
	lab.Contains(t, survivor.Up().Daemon.Stderr.String(), "calls the restore off")
	lab.Contains(t, survivor.Must("tenant", "ls"), "meanwhile")
	if survivor.Members()[other.Name].Role == api.RoleLeader {
		leader, other = other, leader
	}

	// With only two servers, the survivor has each change that is acknowledged, and may die before it records that the last is committed.
	other.Daemon.Kill()
	leader.Must("tenant", "create", "last")
	survivor.Daemon.Kill()
	leader.Daemon.Kill()
	examplesFor(t).run(survivor, "hostler recover").Want(0, "is lost", "former servers ("+min(leader.Name, other.Name)+", "+max(leader.Name, other.Name)+")")
	survivor.Up()
	lab.Contains(t, survivor.Must("tenant", "ls"), "last")
	survivor.AwaitState("n4", api.NodeUp)

	// The two that were lost are a quorum of their own when they come back together.
	leader.BeginUp()
	other.BeginUp()
	for _, former := range []*lab.Node{leader, other} {
		former.Daemon.Stderr.Await(t, "goes on as a plain node")
	}
	c.AwaitWhole(survivor)
	token := strings.TrimSpace(survivor.Must("node", "token", "--server"))
	for _, former := range []*lab.Node{leader, other} {
		former.Daemon.Kill()
		former.Flags = []string{"--join", token}
		former.Up()
	}
	c.AwaitWhole(survivor)
	survivor.Must("restore", "finish")
	lab.Contains(t, survivor.Run("doctor").Stdout, "3 of 3 answer")
	other.Apply(readsSecret)
	lab.Contains(t, other.Sh("reader/app-0", "echo $WORD"), "swordfish")
	survivor.AwaitRest()
	wantAdopted(t, survivor, before, "shop/web-0", "shop/web-1", "shop/web-2", "shop/web-3")
}

func TestRestoreBetweenKindsOfEtcdInTheMidstOfRotations(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t).UseStockEtcd().Grow(2, 1)
	leader, follower := c.Roles()
	node := c.Nodes[2]
	setSecretOn(t, leader, "word", "swordfish")
	c.Pin(node, readsSecret)
	before := leader.Instances()
	follower.Daemon.Kill() // both rotations wait for it
	leader.Must("rotate", "ca", "--detach")
	leader.Must("rotate", "secrets", "--detach")
	lab.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(leader.Dir, "secret.key.next"))
		return err
	})
	piped := leader.Must("backup", "-")
	leader.Daemon.Kill()

	// A plain node becomes the server, and keeps its instances.
	node.Daemon.Kill()
	restore := node.Hostler("restore", "-", "--data-dir", node.Dir, "--revoke-tokens")
	restore.Stdin = strings.NewReader(piped)
	lab.Start(t, restore).Wait().Want(0)
	node.BeginUp(c.ServerFlags...).Daemon.Wait().Want(1, "does not overwrite")
	node.Up()
	wantAdopted(t, node, before, "reader/app-0")
	admin, err := os.ReadFile(leader.ConfigPath())
	lab.Check(t, err)
	_, token, _ := strings.Cut(string(admin), `"token": "`)
	token, _, _ = strings.Cut(token, `"`)
	node.With(token).Run("ps").Want(1, "revoked")
	for _, gone := range []*lab.Node{leader, follower} {
		node.Must("node", "rm", "--force", "--powered-off", gone.Name)
	}
	lab.Eventually(t, func() error {
		rotations := lab.JSON[[]api.Rotation](node, "rotate", "status")
		return lab.Unless(!slices.ContainsFunc(rotations, func(r api.Rotation) bool { return r.Step.Running() }), "%+v", rotations)
	})

	// And back, into an etcd that has been emptied.
	file := filepath.Join(t.TempDir(), "cluster.backup")
	node.Must("backup", file)
	node.Daemon.Kill()
	flags := c.ServerFlags
	c.Switch.Shell(`curl -sSf --noproxy '*' "$1"/v3/kv/deleterange --cacert "$2" --cert "$3" --key "$4" \
		-d '{"key": "'$(printf /hostler/ | base64)'", "range_end": "'$(printf /hostler0 | base64)'"}'`, flags[1], flags[3], flags[5], flags[7])
	node.Run("restore", file, "--data-dir", node.Dir).Want(1, "--force")
	node.Must("restore", file, "--data-dir", node.Dir, "--force")
	node.Up(flags...)
	wantAdopted(t, node, before, "reader/app-0")
	node.Apply(strings.Replace(readsSecret, "reader", "second", 1))
	lab.Contains(t, node.Sh("second/app-0", "echo $WORD"), "swordfish")
	node.AwaitRest()
}

func TestTimetabledBackupAndWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	const shop = `
		name: shop
		volumes: {data: {}}
		services:
			db: {<<: *idle, volumes: {/data: data}}`
	node.Apply(shop)
	node.Apply(`
		name: solo
		services:
			one: {<<: *idle, exclusive: true, reschedule_after: 10m}`)
	node.Sh("shop/db-0", "echo first >/data/mark")
	shelf := filepath.Join(t.TempDir(), "shelf")
	node.Run("backup", "timetable", "set", "0 3 * * *", filepath.Join(lab.Write(t, "file", ""), "below")).Want(1, "cannot keep backups")
	node.Run("backup", "timetable", "set", "daily", shelf).Want(2, "cron")
	first := lab.JSON[api.BackupStatus](node, "backup", "timetable", "set", "0 3 * * *", shelf, "--keep", "1").Last

	// A new authority makes a backup due, which fails.
	lab.Check(t, os.Rename(shelf, shelf+"-away"))
	lab.Check(t, os.WriteFile(shelf, nil, 0o600))
	node.Must("rotate", "ca")
	lab.Eventually(t, func() error {
		return lab.Unless(len(lab.JSON[[]api.Event](node, "events", "--code", "backup.failed")) == 1, "there is no event")
	})
	lab.Contains(t, node.Run("doctor").Want(1).Stdout, "cannot keep backups")
	lab.Contains(t, apiOf(t, node).text("GET /metrics"), "hostler_backup_failing 1")
	lab.Check(t, os.Remove(shelf))
	lab.Check(t, os.Rename(shelf+"-away", shelf))
	node.Daemon.Kill() // a new leader tries at once
	node.Up()
	var status api.BackupStatus
	lab.Eventually(t, func() error {
		status = lab.JSON[api.BackupStatus](node, "backup", "status")
		return lab.Unless(status.Problem == "" && status.Last.Time.After(first.Time), "%+v", status)
	})
	if files, _ := filepath.Glob(filepath.Join(shelf, "*")); !slices.Equal(files, []string{status.Last.File}) {
		t.Errorf("the directory has %q", files)
	}
	if info := lab.JSON[api.BackupInfo](node, "backup", "verify", status.Last.File); info.Volumes != 1 || info.Instances != 2 {
		t.Errorf("the file holds %+v", info)
	}

	node.Apply(`
		name: lab
		services:
			vm: {<<: *micro, memory: 128Mi}`)
	node.Must("tenant", "create", "eng/new")
	node.Apply(shop, "--tenant", "eng/new")
	newcomer := func() api.Instance { return lab.JSON[[]api.Instance](node, "--tenant", "eng/new", "ps")[0] }
	const stray = "0123456789abcdef0123"
	own, before, theirs := lab.JSON[[]api.Volume](node, "volume", "ls")[0].ID, node.Instances(), newcomer()
	node.Shell(`cd "$1"/volumes; cp -a "$2" "$3"; echo second >"$3"/fs/data/mark`, node.Dir, own, stray) // as a move leaves it that is cut short
	node.Daemon.Kill()
	lab.Check(t, syscall.Kill(before["solo/one-0"].PID, syscall.SIGKILL))
	node.Must("restore", status.Last.File, "--data-dir", node.Dir, "--force")
	node.Up()
	wantAdopted(t, node, before, "shop/db-0", "lab/vm-0")
	wantFinding(t, node, stray, api.OutcomeUnused)
	if is := newcomer(); is.PID != theirs.PID {
		t.Errorf("a new tenant had %+v, and has %+v", theirs, is)
	}
	// Its successor may be running on a node that the backup does not know.
	node.Await("solo/one-0", func(i api.Instance) bool {
		return i.PID == 0 && strings.Contains(i.Reason, "any other from before the restore")
	})

	node.Run("volume", "adopt", "shop/data", stray).Want(1, "in use")
	examples := examplesFor(t)
	examples.run(node, "scale shop/db 0")
	examples.run(node, "volume adopt", "pgdata", "data", "5f0c9a7e31b2d4c68e10", stray)
	node.Must("scale", "shop/db", "1")
	lab.Contains(t, node.Sh("shop/db-0", "cat /data/mark"), "second")
	node.Must("volume", "adopt", "kept/data", own)
	lab.Contains(t, node.Must("volume", "export", "kept/data", "-"), "first\n")

	node.Must("restore", "finish", "--force")
	node.AwaitRest()
	node.Await("solo/one-0", lab.IsReady)
	if kept, _ := filepath.Glob(filepath.Join(node.Dir, "orphans", before["lab/vm-0"].ID+"*", "*")); len(kept) == 0 {
		t.Error("the disks of a VM that the backup did not know are gone")
	}
}
