//go:build linux

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

const oneContainer = "name: bench\nservices: {web: *idle}"

// BenchmarkApply times one new container whose image is present: from the server's getting the
// request, and from the start of the command, to its running; and to the command's exit.
func BenchmarkApply(b *testing.B) {
	node, path := lab.StartNode(b), lab.Blueprint(b, oneContainer)
	var accepted, running, ready series
	for b.Loop() {
		began := time.Now()
		ready.time(func() { node.Must("apply", "-f", path) })
		started, operations := lab.JSON[[]api.Instance](node, "ps")[0].Started, lab.JSON[[]api.Operation](node, "operation", "ls")
		running, accepted = append(running, started.Sub(began)), append(accepted, started.Sub(operations[len(operations)-1].Started))
		node.Must("destroy", "bench")
	}
	accepted.report(b, "request-running-")
	running.report(b, "command-running-")
	ready.report(b, "command-exit-")
}

// BenchmarkRun times `hostler run busybox true`, which includes removing the instance.
func BenchmarkRun(b *testing.B) {
	node := lab.StartNode(b)
	var runs series
	for b.Loop() {
		runs.time(func() { node.Must("run", "busybox", "--", "true") })
	}
	runs.report(b, "")
}

// bareRunc returns commands for `runc run` of true, with runc's own default configuration: no overlay, seccomp profile or network.
func bareRunc(b *testing.B) func(worker int) *exec.Cmd {
	host, bundle := lab.NewHost(b), b.TempDir()
	host.Shell(`cd "$1"; mkdir rootfs; tar -C rootfs -xf "$2"; runc spec`, bundle, lab.BusyboxTar())
	content, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	lab.Check(b, err)
	var config specs.Spec
	lab.Check(b, json.Unmarshal(content, &config))
	config.Process.Args, config.Process.Terminal = []string{"true"}, false
	content, err = json.Marshal(config)
	lab.Check(b, err)
	lab.Check(b, os.WriteFile(filepath.Join(bundle, "config.json"), content, 0o600))
	return func(worker int) *exec.Cmd {
		return host.Command("runc", "--root", filepath.Join(bundle, "state"), "run", "--bundle", bundle, fmt.Sprint("hostler-bench-", os.Getpid(), "-", worker))
	}
}

func BenchmarkBareRunc(b *testing.B) {
	command := bareRunc(b)
	var runs series
	for b.Loop() {
		runs.time(func() { lab.Start(b, command(0)).Wait().Want(0) })
	}
	runs.report(b, "")
}

// BenchmarkFootprint measures Hostler's own two processes at rest: with nothing to run, and with 200 containers.
func BenchmarkFootprint(b *testing.B) {
	const containers, window = 200, 20 * time.Second
	node := lab.StartNode(b)
	rest := func(name string) (resident float64) {
		pids := ownProcesses(b, node)
		before := cpuTime(b, pids)
		time.Sleep(window) // the span that is measured
		b.ReportMetric(100*(cpuTime(b, pids)-before).Seconds()/window.Seconds(), name+"-%core")
		b.ReportMetric(memory(b, pids, "Pss"), name+"-PSS-MiB")
		resident = memory(b, pids, "Rss")
		b.ReportMetric(resident, name+"-RSS-MiB")
		return resident
	}
	idle := rest("idle")
	began := time.Now()
	node.Apply(fmt.Sprintf("name: bench\nservices: {web: {<<: *idle, count: %d}}", containers))
	b.ReportMetric(time.Since(began).Seconds(), "apply-200-s")
	b.ReportMetric((rest("full")-idle)/containers, "MiB/container")
	b.ReportMetric(0, "ns/op")
}
