//go:build linux && soak

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

// pairBlueprint has a service of each kind. They take a while over their stop signal,
// which is not the SIGTERM that systemd sends to whatever is left at a shutdown.
const pairBlueprint = `
name: pair
x-service: &service
  command: [sh, -c, 'trap "sleep 1; echo stopped cleanly; exit" USR1; echo started; sleep infinity & wait']
  stop_signal: SIGUSR1
  stop_grace: 1m
services:
  container: {<<: *service, image: hostler-busybox, cpu: 0.05, memory: 32Mi}
  process: {<<: *service, kind: process, cpu: 0.29, memory: 48Mi}
`

const hogsBlueprint = `
name: hogs
x-service: &service {command: [sh, -c, 'tail /dev/zero'], cpu: 0.01, memory: 16Mi, restart: never}
services:
  container: {<<: *service, image: hostler-busybox}
  process: {<<: *service, kind: process}
`

const lateBlueprint = `
name: late
services:
  web:
    image: late
    command: [httpd, -f, -p, "80", -h, /www]
    files: {/www/index.html: {text: acknowledged}}
    publish: ["8081:80"]
    health: {tcp: 80}
    stop_signal: SIGKILL
`

// confinedBlueprint is for a tenant without grants.
const confinedBlueprint = `
name: app
tenant: red
services:
  db: {image: hostler-busybox, command: [sleep, infinity], stop_signal: SIGKILL, cpu: 0.02, memory: 64Mi, volumes: {/data: data}}
volumes: {data: {}}
`

const confinedPool = `
name: ci
tenant: red
pools: {box: {image: hostler-busybox, cpu: 0.01, memory: 16Mi}}
`

// rivalsBlueprint has two containers that want all of the guest's one processor, and hold 8 MiB each.
const rivalsBlueprint = `
name: rivals
x-service: &service
  image: hostler-busybox
  command: [sh, -c, 'head -c 8388608 /dev/zero >/dev/shm/held; while :; do :; done']
  memory: 32Mi
  stop_signal: SIGKILL
services:
  small: {<<: *service, cpu: 0.02}
  large: {<<: *service, cpu: 0.08}
`

// A guestNode is a guest as one step of the test sees it.
type guestNode struct {
	*lab.Guest
	t *testing.T
}

// One guest serves all steps, each building on the last, because an emulated boot is slow.
func TestSoakUnderSystemd(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest is an amd64 machine, and the package in dist/ is not")
	}
	lab.BePatient(t)
	guest := lab.StartGuest(t, distributed(t, ".deb"),
		lab.Write(t, "pair.yaml", pairBlueprint), lab.Write(t, "hogs.yaml", hogsBlueprint), lab.Write(t, "late.yaml", lateBlueprint),
		lab.Write(t, "confined.yaml", confinedBlueprint), lab.Write(t, "pool.yaml", confinedPool), lab.Write(t, "rivals.yaml", rivalsBlueprint))
	guest.Run(t, "systemctl is-system-running --wait") // the last units of the boot would count as its own
	pristine := guestNode{guest, t}.traces()
	for _, step := range []struct {
		name string
		run  func(guestNode)
	}{
		{"install", guestNode.install},
		{"example", guestNode.runTheExample},
		{"confined", guestNode.confine},
		{"limits", guestNode.keepLimits},
		{"shares and usage", guestNode.shareAndMeasure},
		{"out of memory", guestNode.runOutOfMemory},
		{"exec and run", guestNode.execAndRun},
		{"restart, kill and reinstall", guestNode.outliveTheService},
		{"reboot", guestNode.reboot},
		{"power cut", guestNode.cutPower},
		{"restart the workloads", guestNode.restartTheWorkloads},
		{"remove", func(n guestNode) { n.remove(pristine) }},
		{"install again", guestNode.installAgain},
		{"join another cluster", guestNode.joinAnother},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(guestNode{guest, t}) }) {
			t.Fatal(guest.Run(t, "journalctl --no-pager --lines 60 --unit 'hostler*'; hostler ps").Stdout)
		}
	}
}

func (n guestNode) install() {
	n.sh("test ! -e /sys/module/br_netfilter; dpkg --install /mnt/*.deb")
	equal(n.t, "the units", n.sh("systemctl is-active hostler hostler-workloads || true"), "active\nactive")
	lab.Contains(n.t, n.sh("hostler doctor"), "v2 with cpu and memory", "crun version")
	equal(n.t, "complaints about the units", n.sh("systemd-analyze verify /lib/systemd/system/hostler*.service 2>&1"), "")
}

func (n guestNode) runTheExample() {
	n.sh(`cd /usr/share/hostler/examples
		./busybox-image | hostler image import hostler-busybox -
		hostler apply -f hello.yaml
		test -e /sys/module/br_netfilter`)
	n.checkTheExample()
}

func (n guestNode) checkTheExample() {
	n.t.Helper()
	lab.Contains(n.t, n.sh("curl -fsS http://127.0.0.1:8080"), "Hello from hello/web-")
	// By address, so that it is not the name that fails.
	connect := " -- nc -w 3 " + n.instances()["hello/greeter-0"].Address + " 7000 -e true"
	n.sh("hostler exec hello/web" + connect)
	n.Run(n.t, "hostler exec hello/stranger"+connect).Want(1, "timed out")
}

func (n guestNode) confine() {
	n.sh(`hostler tenant create red
		/usr/share/hostler/examples/busybox-image | hostler --tenant red image import hostler-busybox -
		hostler apply -f /mnt/confined.yaml
		hostler exec red:app/db -- sh -c 'echo kept >/data/file; chown 5:6 /data/file; sync /data/file /data'
		hostler apply -f /mnt/pool.yaml`)
	n.Run(n.t, "hostler exec red:app/db -- sh -c 'echo max >/sys/fs/cgroup/memory.max'").Want(1, "Read-only")
	n.Run(n.t, "hostler --tenant red run --memory 16Mi hostler-busybox -- tail /dev/zero").Want(137, "out of memory")
	equal(n.t, "a lease's command", n.sh(`hostler --tenant red lease ci/box -- awk '{print ($2 > 65535)}' /proc/self/uid_map`), "1")
	n.sh("hostler destroy red:ci")
}

// checkConfined returns the process of the confined container.
func (n guestNode) checkConfined() int {
	n.t.Helper()
	var db api.Instance
	lab.Eventually(n.t, func() error {
		db = n.decode(n.sh("hostler --tenant red ps -o json"))["app/db-0"]
		return lab.Unless(db.Ready && n.Run(n.t, fmt.Sprintf("grep -q %s /proc/%d/cgroup", db.ID, db.PID)).Status == 0, "the confined container is %+v", db)
	})
	equal(n.t, "what the confined container sees", n.sh(`hostler exec red:app/db -- sh -c 'id -u; stat -c %u:%g /data/file; cat /data/file /sys/fs/cgroup/pids.max /sys/fs/cgroup/memory.max'`),
		"0\n5:6\nkept\n4096\n67108864")
	equal(n.t, "whether the host takes it for another than root", n.sh(fmt.Sprintf(`awk '/^Uid:/ {print ($2 > 65535)}' /proc/%d/status`, db.PID)), "1")
	return db.PID
}

func (n guestNode) shareAndMeasure() {
	n.sh("hostler apply -f /mnt/rivals.yaml")
	lab.Eventually(n.t, func() error {
		instances := n.instances()
		small, large := instances["rivals/small-0"], instances["rivals/large-0"]
		if small.CPUUsed == nil || large.CPUUsed == nil || large.MemoryUsed == nil {
			return errors.New("the rivals have no figures")
		}
		ratio, memory := *large.CPUUsed / *small.CPUUsed, *large.MemoryUsed
		return lab.Unless(ratio > 3 && ratio < 5 && *large.CPUUsed < 1 && memory >= 8*api.MiB && memory < 16*api.MiB,
			"the rivals use %v and %v cores, and the large one %s", *small.CPUUsed, *large.CPUUsed, memory)
	})
	lab.Contains(n.t, n.sh("hostler top --once"), "guest", "rivals/large-0")
	n.sh("hostler destroy rivals")
}

func (n guestNode) keepLimits() {
	n.sh("hostler apply -f /mnt/pair.yaml")
	n.checkLimits()
	n.sh("systemctl daemon-reload")
	n.checkLimits()
	// systemd turns a controller off at the root when the last of its own units has no more use for it.
	n.sh("systemd-run --wait --property CPUWeight=50 true; systemctl daemon-reexec; systemctl daemon-reload")
	n.checkLimits()
}

func (n guestNode) checkLimits() {
	n.t.Helper()
	instances := n.instances()
	for name, want := range map[string]string{"pair/container-0": "33554432\n0\n5", "pair/process-0": "50331648\n0\n29"} {
		got := n.sh(fmt.Sprintf(`cd "/sys/fs/cgroup$(cut -d: -f3 /proc/%d/cgroup)"; cat memory.max memory.swap.max cpu.weight`, instances[name].PID))
		equal(n.t, "the limits of "+name, got, want)
	}
}

func (n guestNode) runOutOfMemory() {
	n.sh("hostler apply --detach -f /mnt/hogs.yaml")
	for _, name := range []string{"hogs/container-0", "hogs/process-0"} {
		var hog api.Instance
		lab.Eventually(n.t, func() error {
			hog = n.instances()[name]
			return lab.Unless(hog.State == api.StateFailed, "%s is %+v", name, hog)
		})
		lab.Contains(n.t, hog.Reason, "out of memory (OOM) at its limit of 16Mi")
	}
	n.sh("hostler destroy hogs")
}

func (n guestNode) execAndRun() {
	instances := n.instances()
	// A container has a cgroup namespace, whose root is its own group.
	for name, group := range map[string]string{"pair/container-0": "0::/\n", "pair/process-0": "/" + instances["pair/process-0"].ID + "\n"} {
		lab.Contains(n.t, n.Run(n.t, "hostler exec "+name+" -- sh -c 'cat /proc/self/cgroup; exit 3'").Want(3).Stdout, group)
	}
	for _, what := range []string{"hostler-busybox", "--kind process"} {
		equal(n.t, "the output of run "+what, n.Run(n.t, "echo in | hostler run "+what+" -- sh -c 'cat; exit 4'").Want(4).Stdout, "in\n")
		n.Run(n.t, "hostler run --memory 16Mi "+what+" -- tail /dev/zero").Want(137, "out of memory")
	}
}

func (n guestNode) outliveTheService() {
	const mainPID = "systemctl show --value --property MainPID hostler"
	before, confined := n.awaitReady(6), n.checkConfined()
	for _, script := range []string{"systemctl restart hostler", "kill -9 $(" + mainPID + ")", "dpkg --install /mnt/*.deb"} {
		old := n.sh(mainPID)
		n.sh(script)
		lab.Eventually(n.t, func() error {
			now := strings.Fields(n.sh(mainPID + "; systemctl is-active hostler || true"))
			return lab.Unless(now[0] != old && now[1] == "active", "after %s the service is %v, and was process %s", script, now, old)
		})
		n.checkTheExample()
		equal(n.t, "process IDs after "+script, each(n.awaitReady(6), processID), each(before, processID))
		equal(n.t, "the confined process after "+script, n.checkConfined(), confined)
	}
	n.checkLimits()
}

func (n guestNode) reboot() {
	before := n.awaitReady(6)
	console := n.Reboot(n.t)
	// systemd names each process that it had to wait for or kill, and each mount that was busy.
	lab.Contains(n.t, console, "Sending SIGKILL to remaining processes")
	journal := n.sh("journalctl --no-pager --boot -1")
	lab.Contains(n.t, journal, "stopped 7 instances")
	for line := range strings.Lines(console + journal) {
		for _, complaint := range []string{"Waiting for process", "Sending SIGKILL to PID", "timed out. ", "Failed unmounting", "did not stop in time"} {
			if strings.Contains(line, complaint) {
				n.t.Errorf("the shutdown was held up: %s", line)
			}
		}
	}
	n.checkRunningAgain(before)
	for _, name := range []string{"pair/container-0", "pair/process-0"} {
		lab.Eventually(n.t, func() error {
			log := n.sh("hostler logs " + name)
			return lab.Unless(log == "started\nstopped cleanly\nstarted", "the log of %s is:\n%s", name, log)
		})
	}
}

func (n guestNode) cutPower() {
	// The image is new too, down to its layer, so nothing that the instance needs is old enough to have reached the disk by itself.
	n.sh(`/usr/share/hostler/examples/busybox-image >/run/late.tar
		tar -C / -rf /run/late.tar etc/debian_version
		hostler image import late /run/late.tar`)
	before := n.decode(n.sh("hostler apply -f /mnt/late.yaml >&2; hostler ps -o json"))
	n.CutPower(n.t)
	n.checkRunningAgain(before)
	equal(n.t, "the page of the last apply", n.sh("curl -fsS http://127.0.0.1:8081"), "acknowledged")
}

func (n guestNode) restartTheWorkloads() {
	before := n.awaitReady(7)
	n.sh("systemctl restart hostler-workloads")
	lab.Eventually(n.t, func() error {
		state := n.sh("systemctl is-active hostler || true")
		return lab.Unless(state == "active", "the service is %s", state)
	})
	for name, instance := range n.awaitReady(7) {
		if instance.PID == before[name].PID {
			n.t.Errorf("%s is still process %d", name, instance.PID)
		}
	}
}

func (n guestNode) checkRunningAgain(before map[string]api.Instance) {
	n.t.Helper()
	equal(n.t, "IDs and addresses", each(n.awaitReady(len(before)), identity), each(before, identity))
	n.checkTheExample()
	n.checkLimits()
	n.checkConfined()
	lab.Contains(n.t, n.sh("hostler doctor"), "nothing has two owners")
}

func (n guestNode) remove(pristine string) {
	lab.Contains(n.t, n.traces(), "hostler-super", "hl-", "table ip hostler-", "/var/lib/hostler/instances/", "/sys/fs/cgroup/hostler-")
	n.sh("dpkg --remove hostler; test -e /var/lib/hostler/admin.json")
	lab.Eventually(n.t, func() error {
		got := n.traces()
		return lab.Unless(got == pristine, "the guest has:\n%s\nand before the package it had:\n%s", got, pristine)
	})
}

func (n guestNode) installAgain() {
	n.sh("dpkg --install /mnt/*.deb; systemctl is-active hostler")
	n.awaitReady(7)
	n.checkTheExample()
	n.checkConfined()
	equal(n.t, "a stopped service after an upgrade", n.sh("systemctl stop hostler; dpkg --install /mnt/*.deb >&2; systemctl is-active hostler || true"), "inactive")
}

// joinAnother does as the manual says for a machine that has founded a cluster of its own. The other server has a network namespace.
func (n guestNode) joinAnother() {
	const asOther = "HOSTLER_CONFIG=/var/lib/other/admin.json nsenter --net=/run/netns/other hostler "
	n.sh(`ip netns add other; ip link add lan type veth peer name lan netns other
		ip address add 192.0.2.2/24 dev lan; ip link set lan up
		ip -n other address add 192.0.2.1/24 dev lan; ip -n other link set lan up; ip -n other link set lo up
		systemd-run --quiet --unit other --property NetworkNamespacePath=/run/netns/other \
			hostler up --data-dir /var/lib/other --name other --advertise 192.0.2.1
		hostler down; rm -r /var/lib/hostler`)
	lab.Eventually(n.t, func() error {
		return lab.Unless(n.Run(n.t, asOther+"node ls").Status == 0, "the other server does not answer")
	})
	n.sh("HOSTLER_JOIN=$(" + asOther + "node token) dpkg --install /mnt/*.deb; systemctl start hostler")
	lab.Eventually(n.t, func() error {
		nodes := n.sh(asOther + "node ls | awk 'NR > 1 {print $1, $2, $3}'")
		return lab.Unless(nodes == "guest up node\nother up leader", "the nodes are:\n%s", nodes)
	})
	n.sh("rm /etc/hostler/join-token /etc/hostler/join.env; systemctl restart hostler")
	n.sh(asOther + "node freeze other; " + asOther + "run --kind process -- true") // so it runs on the guest
	equal(n.t, "what a purge leaves in /etc", n.sh("dpkg --purge hostler >&2; find /etc -name '*hostler*'"), "")
}

// traces describes all that Hostler could leave behind. Processes are those outside the units that Debian and the lab run.
func (n guestNode) traces() string {
	n.t.Helper()
	return n.sh(`ps -N --ppid 2 -p 1,2 -o comm=,cgroup:200= | grep -Ev '/(lab|dbus|systemd-[a-z]+)\.service' || true
		ip -brief link | cut -d' ' -f1; ip -4 route show table all; nft list tables
		cut -d' ' -f5 /proc/self/mountinfo | grep -Ev '^/(proc|run/credentials)/' | sort
		find /sys/fs/cgroup -name '*hostler*'; grep . /proc/sys/net/ipv4/conf/*/forwarding /proc/sys/net/ipv4/conf/*/route_localnet`)
}

func (n guestNode) sh(script string) string {
	n.t.Helper()
	return n.Shell(n.t, script)
}

func (n guestNode) instances() map[string]api.Instance {
	n.t.Helper()
	return n.decode(n.sh("hostler ps -o json"))
}

func (n guestNode) decode(listing string) map[string]api.Instance {
	n.t.Helper()
	var list []api.Instance
	lab.Check(n.t, json.Unmarshal([]byte(listing), &list))
	byName := map[string]api.Instance{}
	for _, instance := range list {
		byName[instance.Name] = instance
	}
	return byName
}

// awaitReady waits until there are so many instances, each ready and with a process in its cgroup.
func (n guestNode) awaitReady(count int) (instances map[string]api.Instance) {
	n.t.Helper()
	lab.Eventually(n.t, func() error {
		instances = n.instances()
		var checks []string
		for name, instance := range instances {
			if !instance.Ready {
				return fmt.Errorf("%s is %+v", name, instance)
			}
			checks = append(checks, fmt.Sprintf("grep -q %s /proc/%d/cgroup", instance.ID, instance.PID))
		}
		return lab.Unless(len(instances) == count && n.Run(n.t, strings.Join(checks, "\n")).Status == 0, "want %d running, have %+v", count, instances)
	})
	return instances
}

func each[T any](instances map[string]api.Instance, field func(api.Instance) T) map[string]T {
	values := map[string]T{}
	for name, instance := range instances {
		values[name] = field(instance)
	}
	return values
}

func processID(instance api.Instance) int   { return instance.PID }
func identity(instance api.Instance) string { return instance.ID + " " + instance.Address }
