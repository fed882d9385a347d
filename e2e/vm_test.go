//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// needGuests skips a test on a machine that has no kernel for guests.
func needGuests(t *testing.T) {
	t.Helper()
	lab.Cached(t, lab.SmallGuest)
	t.Parallel()
}

// awaitEvent waits for an event with a code, and returns its message.
func awaitEvent(t *testing.T, node *lab.Node, ref, code string) (message string) {
	t.Helper()
	lab.Eventually(t, func() error {
		events := lab.JSON[[]api.Event](node, "events", ref, "--echoes")
		at := slices.IndexFunc(events, func(e api.Event) bool { return e.Code == code })
		if at >= 0 {
			message = events[at].Message
		}
		return lab.Unless(at >= 0, "no %s among %+v", code, events)
	})
	return message
}

func awaitLog(t *testing.T, node *lab.Node, ref, text string) {
	t.Helper()
	lab.Eventually(t, func() error {
		log := node.Must("logs", ref)
		return lab.Unless(strings.Contains(log, text), "no %q in the log of %s:\n%s", text, ref, log)
	})
}

func TestAContainersImageRunsAsAVM(t *testing.T) {
	needGuests(t)
	c := lab.StartCluster(t, 1, 1)
	admin, far := c.Nodes[0], c.Nodes[1]
	admin.Apply(`
		name: shop
		x-web: &web
			command: [sh, -c, 'echo "$GREETING"; echo fault >&2; exec httpd -f -p 80 -h /www']
			env: {GREETING: 'hello, $USER "all"'}
			files: {/www/index.html: {text: a page}}
			health: {http: /, port: 80}
		services:
			vm: {<<: [*web, *micro], on: {node: n2}, publish: ["8080:80"]}
			friend: {<<: [*web, *idle], on: {node: n1}}
			stranger: {<<: [*web, *idle], on: {node: n1}}
		allow:
		- {from: vm, to: friend, ports: [80]}
		- {from: friend, to: vm, ports: [80]}`)
	vm := admin.Instances()["shop/vm-0"]
	lab.Contains(t, admin.Must("ps"), "vm(emulated)")
	awaitLog(t, admin, "shop/vm-0", "hello, $USER \"all\"\n")
	awaitLog(t, admin, "shop/vm-0", "fault\n")
	equal(t, "who it is", admin.Sh("shop/vm", `echo $HOSTLER_INDEX $(hostname) $(cat /proc/1/comm)`), "0 vm-0 httpd")

	equal(t, "the container's page", admin.Sh("shop/vm", "wget -qO- http://friend"), "a page")
	equal(t, "the VM's page", admin.Sh("shop/friend", "wget -qO- http://vm"), "a page")
	equal(t, "the published page", c.Switch.Net().Page("http://"+admin.Address()+":8080"), "a page")
	admin.Inside("shop/stranger-0").Dropped("tcp", vm.Address+":80")
	c.Switch.Net().Echo("outside", ":80")
	for _, denied := range []string{admin.Instances()["shop/stranger-0"].Address, lab.SwitchAddress} {
		admin.Run("exec", "shop/vm", "--", "nc", "-w1", denied, "80").Want(1, "timed out")
	}

	lab.Contains(t, readFile(t, fmt.Sprintf("/proc/%d/status", vm.PID)), "Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000")
	equal(t, "the processes in its cgroup", far.Cgroup().Child(vm.ID).Processes(), []int{vm.PID})

	with := func(rest ...string) []string { return append([]string{"exec", "shop/vm"}, rest...) }
	keepsStreamsAndStatus(t, admin, with)
	hasARealTerminal(t, admin, with)
	admin.Must("cp", lab.Write(t, "in", "copied"), "shop/vm:/www/in")
	back := t.TempDir() + "/back"
	admin.Must("cp", "shop/vm:/www/in", back)
	equal(t, "the copy", readFile(t, back), "copied")
	admin.Begin("forward", "shop/vm", "9000:80").Stdout.Await(t, "forwards")
	equal(t, "the forwarded page", admin.Net().Page("http://127.0.0.1:9000/in"), "copied")

	far.Daemon.Kill()
	equal(t, "the page with no agent", admin.Sh("shop/friend", "wget -qO- http://vm"), "a page")
	far.Up()
	c.AwaitWhole(admin)
	adopted := admin.Await("shop/vm-0", lab.IsReady)
	equal(t, "the process and its restarts", []int{adopted.PID, adopted.Restarts}, []int{vm.PID, 0})
	equal(t, "the file", admin.Sh("shop/vm", "cat /www/in"), "copied")
	admin.Await("shop/vm-0", func(i api.Instance) bool {
		admin.Sh("shop/friend", "wget -qO- http://vm")
		return i.CPUUsed != nil && *i.CPUUsed > 0 && *i.MemoryUsed > 8*api.MiB && *i.NetworkOut > 0
	})
}

func TestAVMsProgramEndsAsAContainersDoes(t *testing.T) {
	needGuests(t)
	node := lab.StartNode(t)
	run := node.Hostler("run", "--kind", "vm", "--memory", "64Mi", "busybox", "--", "sh", "-c", "cat; echo err >&2; exit 42")
	run.Stdin = strings.NewReader("input")
	result := lab.Start(t, run).Wait().Want(42)
	equal(t, "the streams", []string{result.Stdout, result.Stderr}, []string{"input", "err\n"})
	lab.Contains(t, examplesFor(t).run(node, "--kind vm", "alpine", "busybox").Stdout, "-cloud-") // the release of the guest's kernel

	for command, reason := range map[string]string{
		`[sh, -c, "echo last words; exit 7"]`: "exited with code 7", `[tail, /dev/zero]`: "out of memory", `[sh, -c, "echo c >/proc/sysrq-trigger"]`: "kernel panic",
	} {
		node.TryApply("name: work\njobs: {once: {<<: *micro, retries: 0, command: "+command+"}}").Want(1, reason)
	}
}

func TestAVMKeepsItsDisk(t *testing.T) {
	needGuests(t)
	c := lab.StartCluster(t, 1, 1)
	admin, far := c.Nodes[0], c.Nodes[1]
	blueprint := func(keys string) string {
		return `
			name: shop
			services:
				db: {<<: *micro, on: {node: n2}, command: [sh, -c, 'trap "echo clean >>/stops; exit" TERM; sleep infinity & wait'], ` + keys + `}`
	}
	admin.Apply(blueprint("disk: 64Mi, disks: {data: 8Mi}"))
	first := admin.Instances()["shop/db-0"]
	admin.Sh("shop/db", "echo rows >/table; echo blocks >/dev/disk/by-id/virtio-data")
	intact := func(ref, stops string) {
		t.Helper()
		equal(t, "the data", admin.Sh(ref, "echo $(cat /table /stops; head -n1 /dev/disk/by-id/virtio-data)"), "rows "+stops+" blocks")
	}

	admin.Must("vm", "pause", "shop/db")
	equal(t, "the state", lab.JSON[[]api.Instance](admin, "vm", "ls", "shop/db")[0].State, api.StatePaused)
	admin.Run("exec", "shop/db", "--", "true").Want(1, "paused")
	admin.Must("vm", "resume", "shop/db")
	admin.Must("vm", "stop", "shop/db")
	equal(t, "whether QEMU runs", alive(first.PID), false)
	equal(t, "the snapshot of a stopped VM", admin.Must("vm", "snapshot", "shop/db", "db"), "db:v1\n")
	lab.Contains(t, admin.Must("image", "ls"), " snapshot ")
	admin.Must("vm", "start", "shop/db")
	intact("shop/db", "clean")

	admin.TryApply(blueprint("disk: 32Mi")).Want(2, "cannot shrink")
	admin.Apply(blueprint("disk: 256Mi, disks: {data: 8Mi}, env: {VERSION: '2'}"))
	intact("shop/db", "clean clean")
	equal(t, "the change", admin.Sh("shop/db", `echo $VERSION $(($(df -m / | awk 'END {print $2}') > 200))`), "2 1")
	equal(t, "the snapshot of a running VM", examplesFor(t).run(admin, "vm snapshot").Stdout, "db:v2\n")

	c.PowerCycle(far)
	far.Up()
	after := admin.Await("shop/db-0", func(i api.Instance) bool { return i.Ready && alive(i.PID) })
	equal(t, "its ID and address", []string{after.ID, after.Address}, []string{first.ID, first.Address})
	intact("shop/db", "clean clean")

	admin.Run("scale", "shop/db", "0").Want(1, "would delete the disks of shop/db-0")
	admin.Run("destroy", "shop").Want(1, "--delete-disks")
	admin.Must("destroy", "shop", "--delete-disks")
	equal(t, "what is left on the node", far.Shell(`ls "$1/instances"`, far.Dir), "")
	admin.Apply("name: copy\nservices: {db: {<<: *micro, image: 'db:v2', on: {node: n1}}}")
	intact("copy/db", "clean clean")
}

func TestADiskImageBoots(t *testing.T) {
	needGuests(t)
	node := lab.StartNode(t).ImportSmallGuest()
	node.Apply(`
		name: shop
		services:
			vm:
				kind: vm
				image: small
				cpu: 0.001
				memory: 256Mi
				firmware: uefi
				user_data: {text: "#!/bin/sh\nprintf '\\377\\376 serving\\n'\n"}
				console: {serving: 'serving$'}
				health: {console: login}`)
	vm := node.Instances()["shop/vm-0"]
	lab.Contains(t, awaitEvent(t, node, "shop", "console.serving"), "serving")
	equal(t, "the prompt", awaitEvent(t, node, "shop", "console.login"), "vm-0 login:")
	lab.Contains(t, node.Sh("shop/vm", "ls /sys/firmware; ip address; cat /etc/resolv.conf /seed/meta-data"), "efi", vm.Address+"/", "nameserver 10.", `"local-hostname":"vm-0"`)

	command := node.Hostler("vm", "console", "shop/vm")
	keys, err := command.StdinPipe()
	lab.Check(t, err)
	console := lab.Start(t, command)
	console.Stderr.Await(t, "attached")
	for _, step := range [][2]string{{"\n", "# "}, {"echo $((6*7))x\n", "42x"}} {
		fmt.Fprint(keys, step[0])
		console.Stdout.Await(t, step[1])
	}
	node.Run("vm", "console", "shop/vm").Want(1, "someone else is at the console")
	fmt.Fprint(keys, "\x1d")
	console.Wait().Want(0)
	awaitLog(t, node, "shop/vm", "42x")

	node.Daemon.Kill()
	node.Up()
	equal(t, "the process", node.Await("shop/vm-0", lab.IsReady).PID, vm.PID)
	node.Must("vm", "stop", "shop/vm")
	awaitLog(t, node, "shop/vm", "the button was pressed")
	equal(t, "the events of its prompt", strings.Count(node.Must("events", "shop", "--echoes"), "vm-0 login:"), 1)
}

func TestAGuestMayRebootItself(t *testing.T) {
	needGuests(t)
	node := lab.StartNode(t).ImportSmallGuest()
	node.Apply(`
		name: shop
		services: {vm: {kind: vm, image: small, cpu: 0.001, memory: 192Mi, restart: never}}`)
	boot := node.Sh("shop/vm", "cat /proc/sys/kernel/random/boot_id")
	node.Run("exec", "shop/vm", "--", "reboot", "-f").Want(1, "the connection to the VM was lost")
	node.Await("shop/vm-0", func(i api.Instance) bool { return i.Ready && i.Restarts == 1 })
	equal(t, "whether it is the same boot", node.Sh("shop/vm", "cat /proc/sys/kernel/random/boot_id") == boot, false)
	equal(t, "the events of its prompt", strings.Count(node.Must("events", "shop", "--echoes"), "vm-0 login:"), 2)

	node.Run("exec", "shop/vm", "--", "poweroff", "-f")
	node.Await("shop/vm-0", func(i api.Instance) bool { return i.State == api.StateSucceeded })
	equal(t, "a run's output", node.Run("run", "--kind", "vm", "--memory", "192Mi", "small", "--", "sh", "-c", "echo hi; exit 3").Want(3).Stdout, "hi\n")
}

func TestAnISOBootsWithADisplay(t *testing.T) {
	needGuests(t)
	node := lab.StartNode(t)
	node.Must("image", "import", "installer", lab.Cached(t, lab.SmallGuest+"/small.iso"))
	node.Apply("name: shop\nservices: {vm: {kind: vm, image: installer, cpu: 0.001, memory: 128Mi, disk: 1Gi, health: {console: login}}}")
	node.Run("exec", "shop/vm", "--", "true").Want(1, "has no agent")

	viewer := node.Begin("vm", "console", "--vnc", "--listen", "127.0.0.1:5900", "shop/vm")
	viewer.Stdout.Await(t, "vnc://127.0.0.1:5900")
	greeting, err := node.Net().Try("tcp", "127.0.0.1:5900", lab.Patience)
	lab.Check(t, err)
	equal(t, "the display's greeting", greeting, "RFB 003.008\n")
	viewer.Signal(syscall.SIGINT)
	viewer.Wait().Want(0)

	browser := node.Browse()
	browser.Visit("/ui/instances/" + node.Instances()["shop/vm-0"].ID)
	browser.Click("Screen")
	lab.Eventually(t, func() error {
		return lab.Unless(lab.Eval[bool](browser, `[...document.querySelectorAll(".remote canvas")].some((canvas) =>
			canvas.width >= 640 && canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some((value, at) => at % 4 < 3 && value > 0))`),
			"the screen is dark: %s", browser.Text())
	})
	browser.Shoot("screen")
	browser.Click("Serial console")
	browser.Type(".xterm textarea", "typed-on-the-port")
	browser.Sees("typed-on-the-port")
	lab.Eventually(t, func() error {
		return lab.Unless(strings.Contains(node.Must("logs", "shop/vm"), "typed-on-the-port"), "the guest has not echoed it")
	})
	browser.Shoot("console")
}

func TestAVMThatCannotWorkSaysWhy(t *testing.T) {
	needGuests(t)
	node := lab.StartNode(t).ImportSmallGuest()
	try := func(keys string, flags ...string) lab.Result {
		return node.TryApply("name: shop\nservices: {vm: {image: small, cpu: 0.001, memory: 128Mi, "+keys+"}}", flags...)
	}
	try("kind: container").Want(2, `add "kind: vm"`)
	try("kind: vm, disk: 1Mi").Want(2, "smaller than the disk of small")
	try("kind: vm, accelerated: true", "--timeout", "2s").Want(1, "no working KVM")
	try(`kind: vm, user_data: {text: "#!/bin/sh\necho no luck; echo c >/proc/sysrq-trigger"}`).Want(1, "its boot has failed", "Kernel panic")
	lab.Contains(t, awaitEvent(t, node, "shop", "console.kernel-panic"), "sysrq triggered crash")
}

func TestKVMIsProbed(t *testing.T) {
	needGuests(t)
	node := lab.NewHost(t).NewNode()
	node.TriesKVM = true
	node.Up().ImportBusybox().Apply("name: shop\nservices: {vm: *micro}")
	emulated := strings.Contains(node.Must("ps"), "vm(emulated)")
	equal(t, "whether doctor speaks of emulation", strings.Contains(node.Run("doctor", "--data-dir", node.Dir).Stdout, "emulated"), emulated)
	for _, member := range node.Members() {
		equal(t, "the node's label", member.Traits[api.TraitKVM], fmt.Sprint(!emulated))
	}
}

func TestAVMSharesAVolume(t *testing.T) {
	needGuests(t)
	c := lab.StartCluster(t, 1, 1)
	admin := c.Nodes[0]
	blueprint := func(mounts string) string {
		return `
			name: shop
			volumes: {data: {size: 16Mi}, extra: {}}
			services:
				vm: {<<: *micro, stop_signal: SIGKILL, volumes: {` + mounts + `}}
				box: {<<: *idle, after: vm, volumes: {/data: data}}`
	}
	c.Pin(admin, blueprint("/etc: data, /shown: {volume: data, read_only: true}"))
	admin.Sh("shop/vm", "echo rows >/etc/table; chown 7:8 /etc/table; echo own >/own")
	equal(t, "what the container sees", admin.Sh("shop/box", "echo $(cat /data/table; stat -c %u:%g /data/table; grep -c nobody /data/passwd)"), "rows 7:8 1")
	admin.Run("exec", "shop/vm", "--", "sh", "-c", "mount -o remount,rw /shown; touch /shown/file").Want(1, "Read-only")
	admin.Run("vm", "migrate", "shop/vm").Want(1, "mounts directories of its node")
	admin.Run("volume", "move", "shop/data", "n2").Want(1, "would delete its disks")

	admin.Apply(blueprint("/extra: extra"))
	equal(t, "its disk and its mounts", admin.Sh("shop/vm", "cat /own; awk '/virtiofs/ {print $2}' /proc/mounts"), "own\n/extra")
	admin.Must("volume", "move", "shop/data", "n2")
	equal(t, "the file on the other node", admin.Sh("shop/box", "cat /data/table"), "rows")
}
