//go:build linux && soak

package soak

import (
	"syscall"
	"testing"

	"github.com/hostler/hostler/e2e/lab"
)

func TestSoakASupervisorThatStaysFrozen(t *testing.T) {
	node := lab.StartNode(t)
	node.Apply("name: shop\nservices: {web: {<<: *idle, command: [sh, -c, 'trap \"head -c 1000000 /dev/zero; echo; echo through\" USR1; while :; do sleep infinity & wait; done']}}")
	web := node.Instances()["shop/web-0"]
	node.Sh("shop/web", `until ps | grep -q " [s]leep infinity$"; do sleep 0.1; done`)
	node.SignalSupervisor(syscall.SIGSTOP)
	lab.Check(t, syscall.Kill(web.PID, syscall.SIGUSR1)) // it writes more than a pipe holds
	node.Apply("name: more\nservices: {web: *idle}")
	node.Begin("logs", "-f", "shop/web").Stdout.Await(t, "through")
	lab.Check(t, lab.Unless(node.Instances()["shop/web-0"].PID == web.PID, "the instance was restarted"))
}
