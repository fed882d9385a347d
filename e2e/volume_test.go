//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func volumesOn(node *lab.Node) map[string]api.Volume {
	volumes := map[string]api.Volume{}
	for _, volume := range lab.JSON[[]api.Volume](node, "volume", "ls") {
		volumes[volume.Name] = volume
	}
	return volumes
}

func copiesOn(node *lab.Node) int {
	found, _ := filepath.Glob(filepath.Join(node.Dir, "volumes", "[0-9a-f]*"))
	return len(found)
}

// importSeeded imports the image seeded, which is busybox with a private directory of the user 70.
func importSeeded(t *testing.T, node *lab.Node) {
	dir := t.TempDir()
	node.Shell(`cd "$1"; tar xf "$2"; mkdir -p db/conf; echo shipped >db/conf/main; chmod 640 db/conf/main; chown -R 70:71 db; chmod 700 db`, dir, lab.BusyboxTar())
	node.Must("image", "import", "seeded", dir)
}

func TestAVolumeOutlivesAllButAnOrderToDeleteIt(t *testing.T) {
	node := lab.StartNode(t)
	importSeeded(t, node)
	shop := func(size, version string) string {
		return fmt.Sprintf(`
			name: shop
			volumes: {pg_data: {size: %s}}
			services:
				db: {<<: *idle, image: seeded, user: "70", env: {V: %s}, volumes: {/db: pg_data}}`, size, version)
	}
	node.Apply(shop("16Mi", "a"))
	equal(t, "the seed", node.Sh("shop/db", "stat -c '%u:%g %a' /db /db/conf/main; ls /db"), "70:71 700\n70:71 640\nconf")
	lab.Contains(t, node.Sh("shop/db", "echo row >/db/rows; dd if=/dev/zero of=/db/big bs=1M count=20 2>&1; rm /db/big"), "No space left")
	volume := volumesOn(node)["shop/pg_data"]
	equal(t, "the volume", fmt.Sprint(volume.State, volume.Enforced, volume.UsedBy, *volume.Used > 0), "readytrue [shop/db-0] true")
	node.Run("volume", "rm", "shop/pg_data").Want(1, "in use by shop/db-0")
	node.Run("volume", "import", "shop/pg_data", lab.BusyboxTar()).Want(1, "in use by shop/db-0")
	node.Run("volume", "rm", "shop/pgdata").Want(1, `did you mean "shop/pg_data"`)

	node.Apply(shop("16Mi", "b"))
	node.Run("destroy", "shop").Want(0, "the data of shop/pg_data is kept")
	node.Apply(shop("16Mi", "b"))
	node.Sh("shop/db", "sync")
	node.PowerCycle()
	node.Up()
	node.Await("shop/db-0", lab.IsReady)
	equal(t, "the rows", node.Sh("shop/db", "cat /db/rows"), "row")

	archive := filepath.Join(t.TempDir(), "db.tar")
	node.Run("volume", "export", "shop/pg_data", archive).Want(0, "in use")
	node.Must("scale", "shop/db", "0")
	whole := readFile(t, archive)
	node.Run("volume", "import", "shop/pg_data", lab.Write(t, "cut.tar", whole[:len(whole)-1024])).Want(2, "not a whole tar")
	node.Apply(shop("16Mi", "b"))
	equal(t, "the rows after a broken import", node.Sh("shop/db", "cat /db/rows"), "row")

	node.Down().Want(0)
	lab.Check(t, os.RemoveAll(filepath.Join(node.Dir, "volumes", volume.ID)))
	stray := filepath.Join(node.Dir, "volumes", "stray", "record.json")
	node.Shell(`mkdir "$(dirname "$1")"; echo {} >"$1"`, stray)
	node.Up()
	node.Await("shop/db-0", func(i api.Instance) bool { return strings.Contains(i.Reason, "shop/pg_data is not started empty") })
	lab.Eventually(t, func() error { return lab.Unless(volumesOn(node)["shop/pg_data"].State == "lost", "it is not lost") })
	node.Must("scale", "shop/db", "0")
	node.Must("volume", "import", "shop/pg_data", archive)
	node.Apply(shop("16Mi", "b"))
	equal(t, "the restored rows", node.Sh("shop/db", "cat /db/rows; stat -c '%u %a' /db"), "row\n70 700")

	node.Must("destroy", "shop")
	node.Must("destroy", "shop", "--volumes")
	equal(t, "the volumes", len(volumesOn(node))+copiesOn(node), 0)
	equal(t, "what the cluster does not know", readFile(t, stray), "{}\n")
}

func TestMountsNestAndStayInsideTheirVolume(t *testing.T) {
	node := lab.StartNode(t)
	host, place := t.TempDir(), filepath.Join(t.TempDir(), "data")
	node.Shell(`cd "$1"; mkdir sub; mount -t tmpfs tmpfs sub; echo deep >sub/file; printf '#!/bin/sh\nexec sleep infinity' >run; chmod +x run`, host)
	t.Cleanup(func() { node.Shell(`umount "$1/sub"`, host) })
	shop := func(more string) string {
		return fmt.Sprintf(`
			name: shop
			volumes: {site: {}, own: {per_index: true}}
			services:
				writer: {<<: *idle, count: 2, volumes: {/site: site, /own: own, /logs: {volume: site, subpath: var/logs}}}
				reader:
					<<: *idle
					command: [/host/run]
					tmpfs: {/site/tmp: {}}
					volumes: {/site: {volume: site, read_only: true}, /site/host: {host: %s, read_only: true}, /host: {host: %[1]s}}
					files: {/site/conf/app: {text: given}}
				plain:
					kind: process
					command: [sleep, infinity]
					volumes: {%s: {volume: site, subpath: var}, %[2]s/all: {volume: site, read_only: true}}
					files: {%[2]s/app: {text: given}}
				%s`, host, place, more)
	}
	node.Apply(shop(""))
	node.Sh("shop/writer-0", "echo zero >/own/file; echo line >/logs/log; ln -s /etc /site/out; ln -s ../../.. /site/up")
	equal(t, "another index", node.Sh("shop/writer-1", "ls /own; cat /site/var/logs/log"), "line")
	equal(t, "the reader", node.Sh("shop/reader", "cat /site/var/logs/log /site/host/sub/file /site/conf/app; touch /host/sub/new /site/tmp/new || echo failed; for d in /site /site/host /site/host/sub; do touch $d/x 2>/dev/null && echo $d; done; true"), "line\ndeep\ngiven")
	equal(t, "the process", node.Sh("shop/plain", "cd "+place+"; cat logs/log all/var/logs/log app; touch all/x 2>/dev/null || echo refused"), "line\nline\ngivenrefused")
	equal(t, "the volumes", len(volumesOn(node)), 3)
	for _, link := range []string{"out", "up"} {
		node.TryApply(shop("odd: {<<: *idle, volumes: {/x: {volume: site, subpath: "+link+"}}}")).Want(1, "the subpath "+link+" is not a directory inside the volume")
	}
	node.TryApply(shop("odd: {<<: *idle, volumes: {/x: {host: /no/such}}}")).Want(1, "the node has no /no/such")
	node.Must("destroy", "shop")
	node.Apply(shop(""))
	equal(t, "a subpath whose instance was removed", node.Sh("shop/writer-0", "cat /logs/log /own/file"), "line\nzero")
	node.Must("destroy", "shop", "--volumes")
	_, err := os.Stat(place)
	equal(t, "the process's mount point is gone", os.IsNotExist(err), true)
	equal(t, "the copies", copiesOn(node), 0)
}

func TestInstancesStayWithTheirVolumesUntilThoseMove(t *testing.T) {
	c := lab.StartCluster(t, 1, 1)
	n1, n2 := c.Node("n1"), c.Node("n2")
	shop := func(size string) string {
		return `
			name: shop
			volumes: {rows: {size: ` + size + `}, socket: {}}
			services:
				db: {<<: *idle, volumes: {/rows: rows, /socket: socket}}
				app: {<<: *idle, volumes: {/socket: socket}}`
	}
	c.Pin(n2, shop("32Mi"))
	n1.Sh("shop/db", "cd /rows; dd if=/dev/urandom of=a bs=1M count=8 2>&1; ln a b; truncate -s 200M holes; chown 70:71 a; echo hi >/socket/s")
	const describe = "cd /rows; md5sum a; stat -c '%n %h %u:%g %a %s %Y' *; du -k holes; cat /socket/s"
	before := n1.Sh("shop/db", describe)
	n1.Run("node", "drain", "n2").Want(1, "stays with the volume shop/")
	n1.Must("destroy", "shop")
	n1.Run("node", "rm", "n2").Want(1, "has the data of shop/rows, shop/socket")
	n1.Must("node", "resume", "n2")

	n1.Apply(shop("4Mi")).Want(0, "stays as it is until a move")
	n1.Run("volume", "move", "shop/rows", "n1").Want(1, "stays where it was", "does not fit")
	n1.Apply(shop("32Mi"))
	equal(t, "the nodes after a failed move", fmt.Sprint(hostsOf(n1.Instances())), "[n2 n2]")
	lab.Eventually(t, func() error { return lab.Unless(copiesOn(n1) == 0, "n1 keeps a part") })

	n1.Run("volume", "move", "shop/rows", "n1").Want(0, "also moves shop/socket")
	equal(t, "the nodes", fmt.Sprint(hostsOf(n1.Instances()), copiesOn(n1), copiesOn(n2)), "[n1 n1] 2 0")
	equal(t, "the files", n1.Sh("shop/db", describe), before)

	move := strings.TrimSpace(n1.Must("volume", "move", "shop/socket", "n2", "--detach"))
	n1.Daemon.Kill()
	n1.Up()
	n1.Must("operation", "wait", move)
	equal(t, "the nodes after a crash", fmt.Sprint(hostsOf(n1.Instances()), copiesOn(n1), copiesOn(n2)), "[n2 n2] 0 2")
	equal(t, "the files after a crash", n1.Sh("shop/db", describe), before)

	n2.Daemon.Kill()
	lab.Eventually(t, func() error { return lab.Unless(volumesOn(n1)["shop/rows"].State == "unreachable", "it is in reach") })
	n1.Run("volume", "move", "shop/rows", "n1").Want(1, "n2 is not connected")
}
