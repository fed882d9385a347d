//go:build linux

package container

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/hostler/hostler/internal/driver"
)

// A runtime is the path of a program with runc's command line.
type runtime string

// runtimeNote is the annotation that says which runtime has started a container. No other can enter it.
const runtimeNote = "hostler.runtime"

func (r runtime) isCrun() bool { return filepath.Base(string(r)) == "crun" }

// hasCrun reports whether there is a crun that is no older than those we have tried. It takes a fraction of runc's CPU time.
var hasCrun = sync.OnceValue(func() bool {
	var major, minor int
	output, _ := exec.Command("crun", "--version").Output()
	_, _ = fmt.Sscanf(string(output), "crun version %d.%d", &major, &minor)
	return major*1000+minor >= 1008
})

// FindRuntime returns the path of the runtime for services, jobs and pools.
func (d Driver) FindRuntime() (string, error) {
	found, err := d.findRuntime(true)
	return string(found), err
}

func (d Driver) findRuntime(crunWillDo bool) (runtime, error) {
	names := []string{"runc", "crun"}
	if d.Runtime != "" {
		names = []string{d.Runtime}
	} else if crunWillDo && hasCrun() {
		names = []string{"crun", "runc"}
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			path, err = filepath.Abs(path)
			return runtime(path), err
		}
	}
	return "", fmt.Errorf("the container runtime %q is not installed on the node; on Debian, run `apt-get install runc crun`", names[0])
}

func statePath(instance driver.Instance) string { return filepath.Join(instance.Private(), "runtime") }

func (r runtime) command(instance driver.Instance, verb string, mode driver.Mode) (driver.Command, error) {
	command, err := driver.NewCommand(instance, mode)
	log := filepath.Join(command.Dir, "log")
	line := func(destination string) []string {
		return []string{string(r), "--root", statePath(instance), "--log", destination, "--log-format", "json", verb, "--pid-file", command.PIDFile()}
	}
	if command.Args = line(log); r.isCrun() {
		command.Args = instance.Cgroup.Unmixed(line("file:" + log)) // or it takes what comes before a colon in the path for a kind of log
	}
	command.Failure = func() string { return lastError(log) }
	return command, err
}

// lastError returns the last error in the runtime's log.
func lastError(path string) (message string) {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal([]byte(line), &entry) == nil && (entry.Level == "error" || entry.Level == "fatal") {
			message = entry.Msg
		}
	}
	return message
}
