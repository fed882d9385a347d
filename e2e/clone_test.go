//go:build linux

package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func TestClonesAreMachinesOfTheirOwn(t *testing.T) {
	needGuests(t)
	for image, keys := range map[string]string{"busybox": "memory: 64Mi", "small": "memory: 192Mi"} {
		t.Run(image, func(t *testing.T) {
			node := lab.StartNode(t).ImportSmallGuest()
			node.Apply(`
				name: ci
				services: {cache: {<<: *idle, command: [httpd, -f, -p, "80", -h, /etc]}}
				pools:
					vms:
						kind: vm
						image: ` + image + `
						cpu: 0.001
						` + keys + `
						ready: 2
						prepare: [sh, -c, "mkdir -p /etc/ssh; echo old | tee /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ed25519_key.pub; head -c9 /dev/urandom | base64 >/prepared"]
				allow: [{from: vms, to: cache, ports: [80]}]`)
			own := []string{
				"head -c9 /dev/urandom | base64", "hostname", "cat /etc/machine-id", "cat /sys/class/net/eth0/address", "ip -o -4 address show eth0 | awk '{print $4}'",
				"cat /etc/ssh/ssh_host_*.pub", "echo $HOSTLER_INSTANCE",
			}
			seen, prepared := map[string]bool{}, map[string]bool{}
			for round := range 3 {
				id := lease(node, "ci/vms").ID
				for _, script := range own {
					value := node.Sh(id, script)
					if value == "" || seen[value] {
						t.Errorf("`%s` says %q, which is not this clone's own", script, value)
					}
					seen[value] = true
				}
				prepared[node.Sh(id, "cat /prepared; ls /used /etc/ssh/*rsa* 2>/dev/null; touch /used")] = true
				lab.Contains(t, node.Sh(id, "wget -qO- http://cache/hostname"), "cache-0")
				before := time.Now().Unix()
				if clock, _ := strconv.ParseInt(node.Sh(id, "date +%s"), 10, 64); clock < before-2 || clock > time.Now().Unix()+2 {
					t.Errorf("its clock is %d s off", clock-before)
				}
				if round == 0 { // the mould outlives the agent
					node.Daemon.Kill()
					node.Up()
				}
				node.Must("release", id)
			}
			equal(t, "how many times the pool was prepared", len(prepared), 1)
		})
	}
}

func TestAPoolMovesOnlyToABuildThatIsHealthy(t *testing.T) {
	needGuests(t)
	node := lab.StartNode(t)
	blueprint := func(script string) string {
		return `
			name: ci
			images: {builder: {from: busybox, memory: 64Mi, cpu: 0.001, script: {text: "` + script + `"}}}
			pools: {vms: {<<: *micro, image: builder, ready: 1, prepare: [test, -f, /healthy]}}`
	}
	version := func() string { return node.Must("lease", "ci/vms", "--", "cat", "/version") }
	node.Apply(blueprint("echo 1 >/version; touch /healthy"))
	equal(t, "the first build", version(), "1\n")

	node.TryApply(blueprint("echo 2 >/version"))
	lab.Contains(t, awaitEvent(t, node, "ci", "pool.image_refused"), "prepare command exited with code 1")
	equal(t, "the build after a bad one", version(), "1\n")

	node.Apply(blueprint("echo 3 >/version; touch /healthy"))
	awaitEvent(t, node, "ci", "pool.image")
	lab.Eventually(t, func() error { return lab.Unless(version() == "3\n", "the pool has not moved") })
	var names []string
	for _, image := range lab.JSON[[]api.Image](node, "image", "ls") {
		names = append(names, image.Name)
	}
	equal(t, "the images", strings.Join(names, " "), "builder:latest builder:v1 builder:v2 builder:v3 busybox:latest")
}
