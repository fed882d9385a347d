//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

func hasFailed(i api.Instance) bool { return i.State == api.StateFailed }

// applyOnce starts work that runs once and is not tried again, as batch/work-0.
func applyOnce(node *lab.Node, keys string) {
	node.Apply("name: batch\njobs: {work: {cpu: 0.001, retries: 0, "+keys+"}}", "--detach")
}

// staysFinished checks that neither a new agent nor a reboot changes what has become of batch/work-0.
func staysFinished(t *testing.T, node *lab.Node) {
	t.Helper()
	before := node.Instances()["batch/work-0"]
	for i, interrupt := range []func(){func() { node.Daemon.Kill() }, node.PowerCycle} {
		equal(t, "its processes", len(node.Cgroup().Child(before.ID).Processes()), 0)
		interrupt()
		node.Up().Apply(fmt.Sprintf("name: later%d\nservices: {web: *idle}", i)) // by then the agent has reported on all
		after := node.Instances()["batch/work-0"]
		equal(t, "the instance", []string{after.ID, string(after.State), after.Reason}, []string{before.ID, string(before.State), before.Reason})
	}
}

func TestAJobThatTimesOutHasFailedWhateverItsExitCode(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	applyOnce(node, `image: busybox, timeout: 1s, command: [sh, -c, 'trap "echo stopped; exit 0" TERM; echo began; sleep infinity & wait']`)
	failed := node.Await("batch/work-0", hasFailed)
	equal(t, "the reason and the code", fmt.Sprint(failed.Reason, ", ", failed.LastExit.Code), "timed out after 1s, 0")
	staysFinished(t, node)
	log := node.Must("logs", "batch/work-0")
	equal(t, "starts and stops in its log", []int{strings.Count(log, "began"), strings.Count(log, "stopped")}, []int{1, 1})
}

func TestATimeoutOutlastsTheAgentAndEndsInAKill(t *testing.T) {
	t.Parallel()
	node, dir := lab.StartNode(t), t.TempDir()
	applyOnce(node, fmt.Sprintf(`kind: process, workdir: %q, timeout: 3s, stop_grace: 3s, command: [sh, -c, 'trap "echo TERM >>journal" TERM; while :; do sleep 1 & wait; done']`, dir))
	node.Await("batch/work-0", func(i api.Instance) bool { return i.PID != 0 })
	node.Daemon.Kill()
	node.Up().Await("batch/work-0", func(i api.Instance) bool { return i.State == api.StateStopping || hasFailed(i) })
	lab.Eventually(t, func() error { _, err := os.Stat(dir + "/journal"); return err })
	node.Daemon.Kill()
	failed := node.Up().Await("batch/work-0", hasFailed)
	equal(t, "the reason and the signal", []string{failed.Reason, failed.LastExit.Signal}, []string{"timed out after 3s", "SIGKILL"})
}

func TestAJobThatCouldNotStartIsNotStartedLater(t *testing.T) {
	t.Parallel()
	node, dir := lab.StartNode(t), t.TempDir()
	applyOnce(node, fmt.Sprintf("kind: process, command: [%q, infinity]", dir+"/sleep"))
	lab.Contains(t, node.Await("batch/work-0", hasFailed).Reason, "cannot start")
	lab.Check(t, os.Symlink("/bin/sleep", dir+"/sleep"))
	staysFinished(t, node)
}

func TestAnAttachedRunTimesOut(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	result := node.Run("run", "--timeout", "1s", "busybox", "--", "sh", "-c", `trap "echo stopped; exit 0" TERM; sleep infinity & wait`).Want(124, "timed out after 1s")
	equal(t, "its output", result.Stdout, "stopped\n")
}
