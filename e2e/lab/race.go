//go:build linux

package lab

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// concurrent holds the commands that have several goroutines at work. The others are run by the thousand, and gain nothing from the race detector.
var concurrent = []string{"up", "down", "apply", "run", "exec", "logs", "cp", "forward", "top", "vm"}

// binaryFor returns the binary that `make race` has built, if there is one and the command can have a race.
func (n *Node) binaryFor(args []string) string {
	if len(args) > 0 && slices.Contains(concurrent, args[0]) {
		return n.DaemonBinary()
	}
	return n.Binary
}

// DaemonBinary returns what the node's `hostler up` and supervisor run.
func (n *Node) DaemonBinary() string {
	if raced := os.Getenv("HOSTLER_RACE_BINARY"); raced != "" && n.Binary == Binary {
		return raced
	}
	return n.Binary
}

func (n *Node) raceLog() string { return filepath.Join(filepath.Dir(n.made), "race") }

func (n *Node) raceOptions() string {
	return "GORACE=atexit_sleep_ms=0 log_path=" + n.raceLog()
}

// reportRaces fails the test for each race in a node's processes. The supervisor and its children get no variables, and report in its log.
func (n *Node) reportRaces() {
	logs, _ := filepath.Glob(n.raceLog() + ".*")
	for _, path := range append(logs, filepath.Join(n.made, "supervisor", "errors.log")) {
		if log, _ := os.ReadFile(path); strings.Contains(string(log), "DATA RACE") {
			n.t.Errorf("%s:\n%.20000s", path, log)
		}
	}
}
