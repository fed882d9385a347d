//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

const bothKinds = `
	name: shop
	services: {box: *idle, host: {kind: process, command: [sleep, infinity]}}`

// waysIn holds the start of each command line that runs a command, given bothKinds.
var waysIn = map[string][]string{
	"exec container": {"exec", "shop/box"}, "exec process": {"exec", "shop/host"},
	"run container": {"run", "busybox"}, "run process": {"run", "--kind", "process"},
}

func eachWayIn(t *testing.T, test func(t *testing.T, node *lab.Node, with func(...string) []string)) {
	for name, start := range waysIn {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := lab.StartNode(t)
			node.Apply(bothKinds)
			before := node.Instances()
			test(t, node, func(rest ...string) []string { return append(start[:len(start):len(start)], rest...) })
			equal(t, "instances afterwards", node.Instances(), before)
		})
	}
}

func TestACommandKeepsItsStreamsAndStatus(t *testing.T) {
	t.Parallel()
	eachWayIn(t, keepsStreamsAndStatus)
}

func keepsStreamsAndStatus(t *testing.T, node *lab.Node, with func(...string) []string) {
	result := node.Run(with("-e", "A=x y", "-u", "nobody", "-w", "/tmp", "--", "sh", "-c", `echo "$A $1" $(id -un) $PWD; echo err >&2; exit 42`, "sh", "$HOME;")...).Want(42)
	equal(t, "the streams", []string{result.Stdout, result.Stderr}, []string{"x y $HOME; nobody /tmp\n", "err\n"})
	node.Run(with("--", "nothing-here")...).Want(127, `"nothing-here" was not found`)
	node.Run(with("--", "/etc/passwd")...).Want(126, "not an executable")

	data := make([]byte, 8<<20)
	_, _ = rand.Read(data)
	cat := node.Hostler(with("-i", "--", "cat")...)
	cat.Stdin = bytes.NewReader(data)
	if echoed := lab.Start(t, cat).Wait().Want(0).Stdout; echoed != string(data) {
		t.Fatalf("cat gave back %d bytes of %d, or other ones", len(echoed), len(data))
	}

	for script, status := range map[string]int{`trap "exit 9" INT; echo waiting; sleep infinity & wait`: 9, "echo waiting; exec sleep infinity": 130} {
		waiting := node.Begin(with("--", "sh", "-c", script)...)
		waiting.Stdout.Await(t, "waiting")
		waiting.Signal(syscall.SIGINT)
		waiting.Wait().Want(status)
	}
}

func TestATerminalIsRealAndResizes(t *testing.T) {
	t.Parallel()
	eachWayIn(t, hasARealTerminal)
}

func hasARealTerminal(t *testing.T, node *lab.Node, with func(...string) []string) {
	terminal, device, err := pty.Open()
	lab.Check(t, err)
	defer terminal.Close()
	lab.Check(t, pty.Setsize(terminal, &pty.Winsize{Rows: 31, Cols: 97}))
	command := node.Hostler(with("-it", "--", "sh")...)
	command.Stdin, command.Stdout, command.Stderr = device, device, device
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell := lab.Start(t, command)
	lab.Check(t, device.Close())
	go func() { _, _ = io.Copy(&shell.Stdout, terminal) }()
	press := func(keys, expect string) {
		t.Helper()
		_, err := terminal.WriteString(keys)
		lab.Check(t, err)
		shell.Stdout.Await(t, expect)
	}
	press("", "# ")
	press("stty size; tty\r", "31 97\r\n/dev/pts/")
	lab.Check(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	press("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re''sized\r", "resized")
	press("sh -c 'echo a''sleep; exec sleep infinity'\r", "asleep")
	press("\x03", "^C")
	press("exit 5\r", "exit 5")
	shell.Wait().Want(5)
}

func TestWhatAClientLeavesBehindIsRemoved(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply(bothKinds)
	before := node.Instances()
	begin := func(start []string) *lab.Process {
		client := node.Begin(append(start[:len(start):len(start)], "--", "sh", "-c", "echo waiting; exec sleep infinity")...)
		client.Stdout.Await(t, "waiting")
		return client
	}
	settle := func() {
		lab.Eventually(t, func() error {
			count := 0
			for _, child := range node.Cgroup().Children() {
				count += len(node.Cgroup().Child(child).Processes())
			}
			return lab.Unless(count == 3 && len(node.Instances()) == len(before), "%d processes, and the instances %v", count, node.Instances())
		})
	}
	for _, start := range waysIn {
		begin(start).Kill()
	}
	settle()

	client := begin(waysIn["run container"])
	begin(waysIn["exec container"])
	begin(waysIn["exec process"])
	node.Daemon.Kill()
	client.Wait().Want(1, "cannot reach the server")
	node.Up()
	settle()
	equal(t, "instances", node.Instances(), before)
	node.Run("run", "--memory", "16Mi", "busybox", "--", "tail", "/dev/zero").Want(137, "out of memory")
}

func TestCopy(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply("name: shop\nservices: {web: {<<: *idle, user: nobody}}")
	local, secret := t.TempDir(), lab.Write(t, "secret", "the host's")
	lab.Check(t, os.MkdirAll(local+"/site/sub dir", 0o755))
	lab.Check(t, os.WriteFile(local+"/site/sub dir/run.sh", []byte("echo copied"), 0o750))
	node.Must("cp", local+"/site", "shop/web-0:/tmp")
	equal(t, "the copy", node.Sh("shop/web", `cd /tmp/site/sub*; stat -c '%U %a' run.sh; sh run.sh`), "nobody 750\ncopied")
	node.Must("cp", "default:shop/web:/tmp/site", local+"/back")
	equal(t, "the copy back", readFile(t, local+"/back/sub dir/run.sh"), "echo copied")

	// A link in the instance leads to the instance's files, never to the host's.
	node.Sh("shop/web", "ln -s "+secret+" /tmp/link")
	node.Run("cp", "shop/web:/tmp/link", local+"/stolen").Want(1, "no such file")
	node.Run("cp", local+"/site/sub dir/run.sh", "shop/web:/tmp/link")
	equal(t, "the host's file", readFile(t, secret), "the host's")
	node.Run("cp", local+"/nothing", "shop/web:/tmp").Want(2, "no such file")
	node.Run("cp", "a", "b").Want(2, "REF:PATH")
}

func TestForward(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	page := strings.Repeat("forwarded ", 100_000)
	node.Apply(`
		name: shop
		services:
			web: {<<: *idle, command: [httpd, -f, -p, "127.0.0.1:80", -h, /www], files: {/www/index.html: {text: "` + page + `"}}}`)
	forward := node.Begin("forward", "shop/web", "9000:80")
	forward.Stdout.Await(t, "127.0.0.1:9000 forwards to port 80 of shop/web-0")
	for range 2 {
		if got := node.Net().Page("http://127.0.0.1:9000/"); got != page {
			t.Fatalf("got %d bytes of %d", len(got), len(page))
		}
		node.Must("restart", "shop/web")
	}
	node.Run("forward", "shop/web", "9000:80").Want(1, "address already in use")
	forward.Signal(syscall.SIGINT)
	forward.Wait().Want(0)

	closed := node.Begin("forward", "shop/web", "81")
	closed.Stdout.Await(t, "forwards")
	_, _ = node.Net().Get("http://127.0.0.1:81/")
	closed.Stderr.Await(t, "nothing in shop/web-0 accepts connections on port 81")
	equal(t, "the state", node.Instances()["shop/web-0"].State, api.StateRunning)
}
