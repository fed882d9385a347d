//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
	"github.com/hostler/hostler/internal/cgroup"
)

func TestAContainerIsConfined(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply(`
		name: shop
		services:
			web: {<<: *idle, count: 2, cpu: 0.5, memory: 32Mi, files: {/etc/app/app.conf: {text: "a: $b\n"}}}`)
	const dockersCapabilities = "00000000a80425fb"
	for _, pid := range []string{"1", "self"} {
		lab.Contains(t, node.Sh("shop/web-0", "cat /proc/"+pid+"/status"), "CapEff:\t"+dockersCapabilities, "CapBnd:\t"+dockersCapabilities, "Seccomp:\t2")
	}
	limits := map[bool][2]string{
		false: {"cat /sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/cpu/cpu.shares", "33554432\n512"},
		true:  {"cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.weight", "33554432\n50"},
	}[cgroup.Unified()]
	equal(t, "limits", node.Sh("shop/web-0", limits[0]), limits[1])
	for _, forbidden := range []string{"unshare -U true", "mount -t tmpfs none /tmp", "echo x >/etc/app/app.conf", "ip link set eth0 down", "mknod /tmp/mem c 1 1 && head -c1 /tmp/mem"} {
		if result := node.Run("exec", "shop/web-0", "--", "sh", "-c", forbidden); result.Status == 0 {
			t.Errorf("%s succeeded", forbidden)
		}
	}
	node.Sh("shop/web-0", "rm /bin/wc; echo mine >/etc/passwd")
	equal(t, "the other instance's view", node.Sh("shop/web-1", "wc -l </etc/passwd; hostname; echo $HOSTLER_INDEX; cat /etc/app/app.conf"), "2\nweb-1\n1\na: $b")
	lab.Contains(t, node.Sh("shop/web-1", "cat /etc/hosts"), node.Instances()["shop/web-1"].Address+"\tweb-1")
}

func TestTheImagesDefaultsAndTheirOverrides(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t).NewNode().Up()
	registry := node.StartRegistry()
	const script = `trap "echo USR2; exit" USR2; trap "echo INT; exit" INT; echo $(id -u) $PWD $A $B "$@"; sleep infinity & wait`
	config := v1.Config{
		Entrypoint: []string{"sh", "-c", script, "sh"}, Cmd: []string{"image-cmd"}, Env: []string{"A=image-a", "B=image-b"},
		User: "nobody", WorkingDir: "/tmp", StopSignal: "SIGUSR2",
	}
	first := registry.Push("app:1", config, lab.BusyboxTar())
	const image = "image: " + lab.RegistryAddress + "/app:1"
	const blueprint = `
		name: shop
		services:
			plain: {` + image + `}
			own: {` + image + `, command: ["a b", 1.10], env: {B: no}, user: "7:7", workdir: /etc, stop_signal: INT}
			entry: {` + image + `, entrypoint: [sh, -c, 'echo $#; sleep infinity'], stop_grace: 50ms}`
	node.Apply(blueprint)
	node.Must("restart", "shop")
	for service, want := range map[string]string{
		"plain": "65534 /tmp image-a image-b image-cmd\nUSR2\n", "own": "7 /etc image-a no a b 1.10\nINT\n", "entry": "0\n0\n",
	} {
		lab.Contains(t, node.Must("logs", "shop/"+service), want)
	}

	// A tag is resolved at apply, and at no other time.
	config.Env = []string{"A=moved"}
	second := registry.Push("app:1", config, lab.BusyboxTar())
	node.Must("scale", "shop/plain", "2")
	equal(t, "the digest after scaling", node.Instances()["shop/plain-1"].Digest, first)
	node.Apply(blueprint).Want(0, "moved from")
	equal(t, "the digest after applying", node.Instances()["shop/plain-0"].Digest, second)
	registry.Kill()
	node.Apply(blueprint).Want(0, "warning: image", "no changes")
}

func TestAProcessHasItsOwnNetworkAndCgroup(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	hostFile, mountPoint := lab.Write(t, "file", "the host's"), t.TempDir()+"/new/app.conf"
	node.Apply(fmt.Sprintf(`
		name: shop
		services:
			db: *idle
			tool: {kind: process, command: [sh, -c, 'cat "$0" "$1"; sleep infinity & exec sleep infinity', %q, %q], files: {%[2]q: {text: " and ours"}}}
			meek: {kind: process, command: [sleep, infinity], user: nobody, workdir: /tmp}`, hostFile, mountPoint))
	tool := node.Instances()["shop/tool-0"]
	equal(t, "the log", node.Must("logs", "shop/tool"), "the host's and ours")
	equal(t, "the name of another service", strings.Fields(node.Sh("shop/tool", "getent hosts db"))[0], node.ServiceAddress("shop/db"))
	lab.Contains(t, node.Sh("shop/tool", "ip -brief address"), tool.Address)
	equal(t, "the user", node.Sh("shop/meek", "id -un; pwd"), "nobody\n/tmp")

	family := node.Cgroup().Child(tool.ID).Processes()
	equal(t, "processes", len(family), 2)
	node.Must("destroy", "shop")
	equal(t, "whether they are alive", []bool{alive(family[0]), alive(family[1])}, []bool{false, false})
	if _, err := os.Stat(strings.TrimSuffix(mountPoint, "/app.conf")); err == nil {
		t.Fatal("the mount point is left on the host")
	}
}

func TestRestartPolicies(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply(`
		name: shop
		services:
			always: {<<: *idle, command: &exits [sh, -c, 'trap "exit 0" USR1; trap "exit 3" USR2; sleep infinity & wait']}
			good: {<<: *idle, command: *exits, restart: on-failure}
			bad: {<<: *idle, command: *exits, restart: on-failure}
			never: {<<: *idle, command: *exits, restart: never}
			sick: {<<: *idle, command: [sh, -c, 'trap "exit 0" TERM; touch /well; sleep infinity & wait'], stop_signal: TERM, restart: on-failure,
				health: {exec: [test, -e, /well], interval: 20ms, restart: true}}`)
	before := node.Instances()
	node.Sh("shop/sick", "rm /well")
	for name, signal := range map[string]syscall.Signal{"always": syscall.SIGUSR1, "good": syscall.SIGUSR1, "bad": syscall.SIGUSR2, "never": syscall.SIGUSR2} {
		lab.Check(t, syscall.Kill(before["shop/"+name+"-0"].PID, signal))
	}
	for _, name := range []string{"shop/always-0", "shop/bad-0", "shop/sick-0"} {
		again := node.Await(name, func(i api.Instance) bool { return i.Ready && i.Restarts == 1 })
		equal(t, "the address of "+name, again.Address, before[name].Address)
	}
	node.Await("shop/good-0", func(i api.Instance) bool { return i.State == api.StateSucceeded })
	node.Await("shop/never-0", func(i api.Instance) bool { return i.State == api.StateFailed && i.LastExit.Code == 3 })

	node.Apply("name: loop\nservices: {web: {<<: *idle, command: ['false']}}", "--detach")
	node.Await("loop/web-0", func(i api.Instance) bool { return strings.HasSuffix(i.Reason, "exited with code 1; restarting in 2s") })
}

func TestLogs(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply(`
		name: shop
		services:
			loud: {<<: *idle, log_size: 64Ki, command: [sh, -c, 'seq 100000; sleep infinity']}
			talk: {<<: *idle, count: 2, command: [sh, -c, 'printf "\377 $HOSTLER_INDEX\n" >&2; sleep infinity']}`)
	lab.Eventually(t, func() error {
		tail := node.Must("logs", "--tail", "2", "shop/loud")
		return lab.Unless(tail == "99999\n100000\n", "the tail is %q", tail)
	})
	stored, err := strconv.Atoi(strings.TrimSpace(node.Shell(`cat "$1"/log/* | wc -c`, node.Dir+"/instances/"+node.Instances()["shop/loud-0"].ID)))
	lab.Check(t, err)
	if stored > 64<<10 || stored < 32<<10 {
		t.Fatalf("a log with a cap of 64Ki takes %d bytes", stored)
	}
	equal(t, "one instance's log", node.Must("logs", "shop/talk-1"), "\xff 1\n")
	equal(t, "the stream", lab.JSON[[]api.LogLine](node, "logs", "shop/talk-1")[0].Stream, "stderr")
	equal(t, "the log from now on", node.Must("logs", "--since", "0s", "shop/talk"), "")

	follow := node.Begin("logs", "-f", "shop/talk")
	follow.Stdout.Await(t, "shop/talk-1 | \xff 1\n")
	node.Sh("shop/talk-0", "echo later >/proc/1/fd/1")
	follow.Stdout.Await(t, "shop/talk-0 | later\n")
	node.Must("scale", "shop/talk", "3")
	follow.Stdout.Await(t, "shop/talk-2 | \xff 2\n")
	node.Sh("shop/talk-1", "echo last >/proc/1/fd/1")
	node.Sh("shop/talk-0", "echo least >/proc/1/fd/1")
	const merged = "shop/talk-2 | \xff 2\nshop/talk-1 | last\nshop/talk-0 | least\n"
	follow.Stdout.Await(t, "least")
	equal(t, "the merged tails", node.Must("logs", "--tail", "1", "shop/talk"), merged)
	late := node.Begin("logs", "-f", "--tail", "1", "shop/talk")
	late.Stdout.Await(t, merged)

	node.Run("logs", "--previous", "shop/talk-0").Want(1, "has no previous run")
	node.Run("logs", "--previous", "shop/talk").Want(1, "none of these")
	node.Must("restart", "shop/talk-0")
	equal(t, "the run before a restart", node.Must("logs", "--previous", "shop/talk-0"), "\xff 0\nlater\nleast\n")
	equal(t, "its tail", node.Must("logs", "--previous", "--tail", "2", "shop/talk"), "shop/talk-0 | later\nshop/talk-0 | least\n")
	node.Apply(`
		name: shop
		services:
			talk: {<<: *idle, count: 2, command: [sh, -c, 'echo >>/runs; echo "run $(wc -l </runs)"; sleep infinity']}`)
	follow.Stdout.Await(t, "shop/talk-1 | run 1\n")
	equal(t, "the instance before a rollout", node.Must("logs", "--previous", "shop/talk-1"), "\xff 1\nlast\n")
	node.Must("restart", "shop/talk-1")
	node.Must("restart", "shop/talk-1")
	equal(t, "the last but one of three runs", node.Must("logs", "--previous", "shop/talk-1"), "run 2\n")
	node.Must("destroy", "shop")
	follow.Wait().Want(0)
	late.Wait().Want(0)
}
