//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/hostler/hostler/e2e/lab"
)

// shellOn returns a shell that runs a script in a directory, where `hostler` is the node's.
func shellOn(node *lab.Node, dir, script string) *exec.Cmd {
	command := node.Command("bash", "-exo", "pipefail", "-c", `cd "$0"; sudo() { "$@"; }; `+script, dir)
	command.Env = slices.Concat(node.Hostler().Env, []string{"PATH=" + filepath.Dir(lab.Binary) + ":" + os.Getenv("PATH"), "no_proxy=*"})
	return command
}

// pageExamples are the lines that a test has still to type. Each method takes the first that has some words in it.
// Its standIns are pairs of a text that must be in the line, and what is typed in the place of that.
type pageExamples struct {
	t *testing.T
	// dir is the reader's directory.
	dir  string
	left []pageLine
}

// examplesFor returns the lines that lineRules gives to a test.
func examplesFor(t *testing.T) *pageExamples {
	t.Helper()
	e := &pageExamples{t, t.TempDir(), slices.DeleteFunc(allLines(t), func(l pageLine) bool {
		rule := l.rule()
		return rule == nil || rule.test != t.Name()
	})}
	t.Cleanup(func() {
		if len(e.left) > 0 && !t.Failed() && !t.Skipped() {
			t.Errorf("%s: `%s` was not typed", e.left[0].place, e.left[0].text)
		}
	})
	return e
}

// take returns a line for the test to run.
func (e *pageExamples) take(words string, standIns ...string) string {
	e.t.Helper()
	at := slices.IndexFunc(e.left, func(l pageLine) bool { return strings.Contains(l.text, words) })
	if at < 0 {
		e.t.Fatalf("the manual has no further line with %q for this test", words)
	}
	line := e.left[at]
	e.left = slices.Delete(e.left, at, at+1)
	for pair := range slices.Chunk(standIns, 2) {
		if !strings.Contains(line.text, pair[0]) {
			e.t.Fatalf("%s: there is no %q in `%s`", line.place, pair[0], line.text)
		}
	}
	return strings.NewReplacer(standIns...).Replace(line.text)
}

// upFlags returns those of a `hostler up`, which the test must start as it starts any node.
func (e *pageExamples) upFlags(standIns ...string) []string {
	e.t.Helper()
	_, flags, _ := strings.Cut(e.take("hostler up", standIns...), "hostler up")
	return strings.Fields(flags)
}

func (e *pageExamples) command(node *lab.Node, line string) *exec.Cmd {
	// These two would write to the machine's own data directory.
	line = regexp.MustCompile(`hostler (restore|recover)\b`).ReplaceAllString(line, `$0 --data-dir "$$DATA_DIR"`)
	command := shellOn(node, e.dir, "set +x; "+line)
	command.Env = append(command.Env, "DATA_DIR="+node.Dir)
	return command
}

// run types a line, which must succeed.
func (e *pageExamples) run(node *lab.Node, words string, standIns ...string) lab.Result {
	e.t.Helper()
	return lab.Start(e.t, e.command(node, e.take(words, standIns...))).Wait().Want(0)
}

// begin starts a line that is a single command.
func (e *pageExamples) begin(node *lab.Node, words string, standIns ...string) *lab.Process {
	e.t.Helper()
	return lab.Start(e.t, e.command(node, "exec "+e.take(words, standIns...)))
}

// answer runs a line at a terminal, at which the answers have been typed ahead.
func (e *pageExamples) answer(node *lab.Node, answers, words string, standIns ...string) lab.Result {
	e.t.Helper()
	terminal, device, err := pty.Open()
	lab.Check(e.t, err)
	defer terminal.Close()
	defer device.Close()
	go func() { _, _ = io.Copy(io.Discard, terminal) }()
	fmt.Fprint(terminal, answers)
	command := e.command(node, e.take(words, standIns...))
	command.Stdin = device
	return lab.Start(e.t, command).Wait().Want(0)
}

func TestExamplesThatAskOrGoOn(t *testing.T) {
	t.Parallel()
	node, examples := lab.StartNode(t), examplesFor(t)
	lab.Contains(t, examples.answer(node, "tty; exit\n", "run -it", "debian:12", "busybox", "bash", "sh").Stdout, "/dev/pts/")

	// The partition has no node, and its command is not the one that would reboot the machine that runs the tests.
	node.Must("partition", "create", "empty")
	examples.run(node, "--reboot-window", "set default", "set empty --reboot-command false")
	lab.Contains(t, node.Must("partition", "ls"), "0 3 * * sat; 0 3 * * sun")

	audit, events := examples.begin(node, "audit -f"), examples.begin(node, "events -f")
	events.Stdout.Await(t, "node")
	node.Must("tenant", "create", "later")
	node.TryApply("name: late\njobs: {fails: {image: busybox, command: ['false']}}")
	events.Stdout.Await(t, "late/fails")
	lab.Eventually(t, func() error {
		written, _ := os.ReadFile(examples.dir + "/audit.jsonl")
		return lab.Unless(strings.Contains(string(written), `"later"`), "the audit's file has %s; %s", written, &audit.Stderr)
	})

	const passphrase = "swordfish\n"
	examples.answer(node, passphrase+passphrase, "--encrypt")
	examples.answer(node, passphrase, "backup verify")
	node.Daemon.Kill()
	fresh := lab.NewHost(t).NewNode()
	examples.answer(fresh, passphrase, "hostler restore")
	lab.Contains(t, fresh.Up(examples.upFlags()...).Must("tenant", "ls"), "later")
}
