//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// startWithCeph returns a server that takes no work, two nodes, and a Ceph that is attached with no more rights than volumes need.
func startWithCeph(t *testing.T) (*lab.Cluster, *lab.Ceph) {
	c := lab.StartCluster(t, 1, 2)
	ceph := c.Switch.StartCeph(lab.SwitchAddress, 1)
	keyring := strings.Fields(ceph.Admin("ceph", "auth", "get-or-create", "client.volumes", "mon", "profile rbd", "osd", "profile rbd"))
	c.Nodes[0].Must("ceph", "add", "main", "--fsid", ceph.FSID, "--monitor", ceph.Address, "--user", "volumes", "--key-file", lab.Write(t, "key", keyring[len(keyring)-1]), "--pool", "rbd")
	c.Nodes[0].Must("node", "freeze", "n1")
	return c, ceph
}

// cutFromLeader leaves a node its way to Ceph.
func cutFromLeader(node *lab.Node) (heal func()) {
	node.Shell(`ip route add blackhole 198.51.100.1`)
	return func() { node.Shell(`ip route delete blackhole 198.51.100.1`) }
}

func otherWorker(c *lab.Cluster, name string) *lab.Node {
	return c.Node(map[string]string{"n2": "n3", "n3": "n2"}[name])
}

func awaitClosed(t *testing.T, nodes ...*lab.Node) {
	t.Helper()
	for _, node := range nodes {
		lab.Eventually(t, func() error {
			clients := slices.DeleteFunc(node.Cgroup().Children(), func(name string) bool { return !strings.HasPrefix(name, "ceph-") })
			return lab.Unless(copiesOn(node)+len(clients) == 0, "%s has %d copies, and the clients %v", node.Name, copiesOn(node), clients)
		})
	}
}

// The database notes each row that it has committed in a file of its own, outside the volume.
const committer = `
export PATH=$PATH:/usr/lib/postgresql/15/bin PGDATA=/db/data PGHOST=/tmp
[ -e $PGDATA/PG_VERSION ] || { initdb --no-sync >/dev/null && sync -f /db; }
rm -f $PGDATA/postmaster.pid
postgres -k /tmp &
until psql -qc 'create table if not exists rows (id text)'; do sleep 0.2; done
touch /tmp/ready
run=$(cat /proc/sys/kernel/random/uuid) n=0
while n=$((n + 1)); psql -qc "insert into rows values ('$run-$n')"; do echo $run-$n >>/notes/$run; sleep 0.05; done
echo refused >>/notes/$run
sleep infinity
`

func TestADatabaseOnCephOutlivesItsNode(t *testing.T) {
	postgres := lab.Cached(t, "debian-postgresql.tar")
	t.Parallel()
	c, ceph := startWithCeph(t)
	n1, notes := c.Nodes[0], t.TempDir()
	lab.Check(t, os.Chmod(notes, 0o777))
	n1.Must("image", "import", "postgres", postgres)
	n1.Apply(fmt.Sprintf(`
		name: shop
		volumes: {pgdata: {class: ceph, size: 256Mi}}
		services:
			db:
				image: postgres
				user: postgres
				command: [sh, -c, %q]
				health: {exec: [test, -e, /tmp/ready], interval: 1s, start_period: 2m}
				reschedule_after: 10s
				stop_signal: SIGKILL
				volumes: {/db: pgdata, /notes: {host: %s}}`, committer, notes))
	before := n1.Instances()["shop/db-0"]
	var first string
	committed := func(atLeast int) (rows []string) {
		lab.Eventually(t, func() error {
			if files, _ := filepath.Glob(notes + "/*"); first == "" && len(files) > 0 {
				first = files[0]
			}
			content, _ := os.ReadFile(first)
			rows = strings.Fields(string(content))
			return lab.Unless(len(rows) >= atLeast, "%d rows are committed", len(rows))
		})
		return rows
	}
	old := c.Node(before.Node)
	heal := cutFromLeader(old)
	committed(len(committed(1)) + 10) // the old one goes on without the leader
	n1.Await("shop/db-0", func(i api.Instance) bool { return i.Ready && i.Node == otherWorker(c, old.Name).Name })
	lab.Eventually(t, func() error {
		return lab.Unless(slices.Contains(committed(1), "refused"), "the old database still commits")
	})
	kept := strings.Fields(n1.Sh("shop/db", "psql -h /tmp -Atc 'select id from rows'"))
	equal(t, "the committed rows that are missing", slices.DeleteFunc(committed(1), func(row string) bool { return slices.Contains(kept, row) }), []string{"refused"})
	fenced := ceph.Admin("ceph", "osd", "blocklist", "ls")
	address, until, _ := strings.Cut(fenced, " ")
	equal(t, "whether "+fenced+" is the old node, for years", strings.HasPrefix(address, old.Address()+":0/") && until > fmt.Sprint(time.Now().Year()+4), true)
	lab.Contains(t, awaitEvent(t, n1, "shop", "volume.reclaimed"), "taken from "+old.Name)

	heal()
	awaitClosed(t, old)
	n1.AwaitRest()
	n1.Sh("shop/db", "psql -h /tmp -c checkpoint")
}

func TestCephVolumesFollowTheirUsers(t *testing.T) {
	t.Parallel()
	c, ceph := startWithCeph(t)
	n1 := c.Nodes[0]
	importSeeded(t, n1)
	shop := func(class string) string {
		return `
			name: shop
			volumes: {site: {size: 32Mi, class: ` + class + `}}
			services:
				writer: {<<: *idle, image: seeded, user: "70", volumes: {/db: site}}
				reader: {<<: *idle, count: 2, after: [writer], volumes: {/site: {volume: site, read_only: true}}}`
	}
	n1.Apply(shop("local"))
	n1.Sh("shop/writer", "echo local >/db/rows")
	n1.Apply(shop("ceph")).Want(0, "until `hostler volume move shop/site")
	n1.Must("volume", "move", "shop/site", n1.Instances()["shop/writer-0"].Node)
	volume := volumesOn(n1)["shop/site"]
	equal(t, "the image", volume.Image, "main/rbd/"+ceph.Admin("rbd", "ls"))
	n1.Run("ceph", "rm", "main").Want(1, "holds default:shop/site")

	from := c.Node(n1.Await("shop/reader-1", lab.IsReady).Node)
	to := otherWorker(c, from.Name)
	from.Daemon.Kill()
	from.Up()
	n1.AwaitState(from.Name, api.NodeUp)
	n1.Sh("shop/writer", "echo unsynced >>/db/rows")
	n1.Must("node", "freeze", to.Name)
	n1.Run("node", "drain", from.Name).Want(1, "no room")
	equal(t, "the restarts after a new agent and a drain that has failed", n1.Instances()["shop/writer-0"].Restarts, 0)
	n1.Must("node", "resume", to.Name)
	n1.Must("node", "drain", from.Name)
	n1.Await("shop/reader-1", lab.IsReady) // the node was still draining, so it may have left before this drain began
	equal(t, "the rows", n1.Sh("shop/reader-1", "cat /site/rows /site/conf/main; stat -c %u /site"), "local\nunsynced\nshipped\n70")
	awaitClosed(t, from)
	equal(t, "the blocklist after clean moves", ceph.Admin("ceph", "osd", "blocklist", "ls"), "")

	// The backup knows the volume on the node that it then leaves.
	backup := filepath.Join(t.TempDir(), "backup")
	n1.Must("node", "resume", from.Name)
	n1.Must("backup", backup)
	n1.Must("node", "drain", to.Name)
	writer := n1.Await("shop/writer-0", lab.IsReady)
	n1.Daemon.Kill()
	n1.Must("restore", backup, "--data-dir", n1.Dir, "--force")
	n1.Up().Await("shop/writer-0", func(i api.Instance) bool { return i.Ready && i.ID == writer.ID && i.PID == writer.PID })
	n1.Sh("shop/writer", "echo restored >>/db/rows; sync /db/rows")

	from.Cgroup().Child("ceph-" + volume.ID).Kill()
	n1.Must("restart", "shop/writer")
	n1.Await("shop/reader-0", func(i api.Instance) bool { return i.Ready && i.Restarts > 0 })
	equal(t, "the rows after its client has died", n1.Sh("shop/reader-0", "tail -n 1 /site/rows"), "restored")
	lab.Contains(t, ceph.Admin("ceph", "osd", "blocklist", "ls"), from.Address()+":0/")

	n1.Must("destroy", "shop", "--volumes")
	awaitClosed(t, c.Nodes...)
	equal(t, "the images", ceph.Admin("rbd", "ls"), "")
}

func TestCephVolumesGrowAndAreCloned(t *testing.T) {
	t.Parallel()
	c := lab.StartCluster(t, 1, 0)
	n1, ceph := c.Nodes[0], c.Switch.StartCeph(lab.SwitchAddress, 1)
	app := func(name, size string) string {
		return fmt.Sprintf("name: %s\nvolumes: {rows: {class: ceph, size: %s}}\nservices: {db: {<<: *idle, volumes: {/db: rows}}}", name, size)
	}
	n1.TryApply(app("shop", "32Mi")).Want(2, "no pool of Ceph takes volumes")
	ceph.Attach(n1, "main")
	n1.TryApply(app("shop", "32Mi, pool: rdb")).Want(2, `no pool "rdb" takes volumes`)
	n1.Apply(app("shop", "32Mi"))
	lab.Contains(t, n1.Sh("shop/db", "echo first >/db/rows; dd if=/dev/zero of=/db/big bs=1M count=36 2>&1; rm /db/big"), "No space left")
	examples := examplesFor(t)
	examples.run(n1, "snapshot create", "pgdata", "rows", "before-upgrade", "early")
	n1.Run("volume", "snapshot", "create", "shop/rows", "early").Want(1, "already")
	n1.Run("volume", "snapshot", "create", "shop/rows", "--", "--all").Want(2, "will not do")
	n1.Sh("shop/db", "echo second >>/db/rows")
	examples.run(n1, "staging/", "pgdata", "rows")
	n1.Apply(app("staging", "32Mi"))
	equal(t, "the clone", n1.Sh("staging/db", "echo own >>/db/rows; cat /db/rows"), "first\nsecond\nown")
	equal(t, "the snapshots", len(lab.JSON[[]api.VolumeSnapshot](n1, "volume", "snapshot", "ls", "shop/rows")), 1)

	back := []string{"volume", "clone", "shop/rows", "shop/rows", "--snapshot", "early"}
	n1.Run(append(back, "--replace")...).Want(1, "in use by shop/db-0")
	n1.Apply("name: other\nservices: {bystander: {kind: process, command: [sleep, infinity], cpu: 0.001}}") // it has a copy of the node's mounts
	n1.Must("scale", "shop/db", "0")
	n1.Run(back...).Want(1, "--replace")
	archive := filepath.Join(t.TempDir(), "rows.tar")
	n1.Must("volume", "export", "shop/rows", archive)
	examples.run(n1, "--replace", "pgdata", "rows", "before-upgrade", "early")
	n1.Apply(app("shop", "64Mi"))
	equal(t, "the snapshot, in a larger volume", n1.Sh("shop/db", "dd if=/dev/zero of=/db/big bs=1M count=36 2>/dev/null && cat /db/rows"), "first")
	equal(t, "the blocklist after clean stops", ceph.Admin("ceph", "osd", "blocklist", "ls"), "")

	n1.Must("scale", "shop/db", "0")
	n1.Must("volume", "import", "shop/rows", archive)
	n1.Apply(app("shop", "64Mi"))
	equal(t, "what was exported", n1.Sh("shop/db", "cat /db/rows"), "first\nsecond")
	equal(t, "a clone whose source has gone", n1.Sh("staging/db", "tail -n 1 /db/rows"), "own")
	n1.Must("destroy", "staging", "--volumes")

	image := "hostler-" + volumesOn(n1)["shop/rows"].ID
	n1.Down().Want(0)
	awaitClosed(t, n1)
	ceph.Admin("rbd", "rename", image, "aside")
	n1.Up().Await("shop/db-0", func(i api.Instance) bool { return strings.Contains(i.Reason, "is not started empty") })
	ceph.Admin("rbd", "rename", "aside", image)
	n1.Must("restart", "shop/db")
	equal(t, "the rows once it is back", n1.Sh("shop/db", "cat /db/rows"), "first\nsecond")
	n1.Must("destroy", "shop", "--volumes")
	equal(t, "the images and the trash", ceph.Admin("rbd", "ls")+ceph.Admin("rbd", "trash", "ls", "--all"), "")
}

func TestAVMOnCephMigratesAndOutlivesItsNode(t *testing.T) {
	needGuests(t)
	c, ceph := startWithCeph(t)
	n1 := c.Nodes[0]
	importSeeded(t, n1)
	n1.Apply(`
		name: shop
		volumes: {system: {class: ceph, size: 64Mi}, rows: {class: ceph, size: 32Mi}}
		services:
			db: {<<: *micro, image: seeded, stop_signal: SIGKILL, reschedule_after: 10s, volumes: {/: system, /db: rows}}`)
	equal(t, "the seed", n1.Sh("shop/db", "stat -c '%u:%g %a' /db /db/conf/main; ls /db"), "70:71 700\n70:71 640\nconf")
	const boot = "cat /proc/sys/kernel/random/boot_id"
	booted, from := n1.Sh("shop/db", "echo one >/db/rows; echo two >/system; "+boot), c.Node(n1.Instances()["shop/db-0"].Node)
	n1.Run("volume", "export", "shop/rows", "-").Want(1, "is a VM's disk")

	to := otherWorker(c, from.Name)
	n1.Must("vm", "migrate", "shop/db", "--to", to.Name)
	vm := runsOnlyOn(t, c, to)
	equal(t, "its boot", n1.Sh("shop/db", "echo three >>/db/rows; sync; "+boot), booted)
	disks, _ := filepath.Glob(filepath.Join(to.Dir, "instances", vm.ID, "vm", "disk.*"))
	equal(t, "the disks on its node", disks, nil)
	awaitClosed(t, from)

	cutFromLeader(to)
	n1.Await("shop/db-0", func(i api.Instance) bool { return i.Ready && i.Node == from.Name })
	equal(t, "its files", n1.Sh("shop/db", "cat /db/rows /system"), "one\nthree\ntwo")
	equal(t, "the fenced clients", strings.Count(ceph.Admin("ceph", "osd", "blocklist", "ls"), to.Address()+":0/"), 2)
}
