//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/e2e/lab"
)

func script(name, text string) api.CommandSpec {
	return api.CommandSpec{Name: name, Invocation: api.Invocation{Command: []string{"sh", "-c", text}}}
}

func statusOf(err error) int {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Status
	}
	return 0
}

// A sandbox is a lease, as a Go program uses it.
type sandbox struct {
	*client.Client
	t  *testing.T
	id string
}

func newSandbox(t *testing.T, c *client.Client, pool string) sandbox {
	lease, err := c.Lease(t.Context(), api.LeaseRequest{Pools: []api.Want{{Pool: pool}}}, client.LeaseOptions{})
	lab.Check(t, err)
	return sandbox{c, t, lease.ID}
}

// run returns the end, the output and the error output of a command, in one line.
func (s sandbox) run(spec api.CommandSpec, stdin io.Reader) string {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	end, err := s.RunCommand(s.t.Context(), s.id, spec, stdin, &stdout, &stderr)
	lab.Check(s.t, err)
	return fmt.Sprintf("%d|%s|%s|%s", end.Code, end.Error, &stdout, &stderr)
}

func (s sandbox) start(spec api.CommandSpec) api.Command {
	s.t.Helper()
	command, err := s.StartCommand(s.t.Context(), s.id, spec)
	lab.Check(s.t, err)
	return command
}

func (s sandbox) await(name string, condition func(api.Command) bool) {
	s.t.Helper()
	lab.Eventually(s.t, func() error {
		command, err := s.Command(s.t.Context(), s.id, name)
		return lab.Unless(err == nil && condition(command), "the command is %+v, %v", command, err)
	})
}

func (s sandbox) follow(name string, offset int64) string {
	s.t.Helper()
	var output bytes.Buffer
	end, err := s.FollowCommand(s.t.Context(), s.id, name, offset, &output, &output)
	lab.Check(s.t, err)
	return fmt.Sprintf("%d|%s|%s", end.Code, end.Error, &output)
}

func TestSandboxCommands(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply("name: ci\npools: {container: *idle, process: {kind: process, command: [sleep, infinity], memory: 64Mi}}")
	for _, pool := range []string{"ci/container", "ci/process"} {
		s, ctx := newSandbox(t, node.Client(), pool), t.Context()
		spec := script("", `cat /dev/stdin; printf '\377' >/dev/stderr; echo $A $PWD $(id -u); exit 3`)
		spec.Env, spec.Workdir, spec.User = map[string]string{"A": "b"}, "/tmp", "1234"
		equal(t, pool, s.run(spec, strings.NewReader("in ")), "3||in b /tmp 1234\n|\xff")
		equal(t, "endless input that is not read", s.run(script("", "true"), rand.NewChaCha8([32]byte{})), "0|||")
		lab.Contains(t, s.run(api.CommandSpec{Invocation: api.Invocation{Command: []string{"absent"}}}, nil), `127|the executable "absent" was not found`)
		spec = script("", "sleep 1000 | cat")
		spec.Timeout = api.Duration(50 * time.Millisecond)
		equal(t, "a command that takes too long", s.run(spec, nil), "124|timed out after 50ms||")

		// A server that was sent to the background neither holds the command up, nor stalls when it writes.
		done := filepath.Join(map[bool]string{true: t.TempDir(), false: "/tmp"}[pool == "ci/process"], "done")
		equal(t, "the parent", s.run(script("", fmt.Sprintf("mkfifo %s.go; (cat %[1]s.go; head -c 1000000 /dev/zero && touch %[1]s) &", done)), nil), "0|||")
		s.run(script("", fmt.Sprintf("echo >%s.go; until test -e %[1]s; do :; done", done)), nil)

		server := script("server", "trap 'echo bye; exit 5' INT; echo hello; while :; do sleep 1; done")
		equal(t, "the start of a retry", s.start(server).Started, s.start(server).Started)
		_, err := s.StartCommand(ctx, s.id, script("server", "true"))
		equal(t, "another command of that name", statusOf(err), http.StatusConflict)
		equal(t, "input for one that takes none", statusOf(s.FeedCommand(ctx, s.id, "server", strings.NewReader("x"))), http.StatusConflict)
		s.await("server", func(c api.Command) bool { return c.Output == 6 && c.End == nil })
		lab.Check(t, s.SignalCommand(ctx, s.id, "server", "SIGINT"))
		equal(t, "the output, twice", s.follow("server", 0)+s.follow("server", 6), "5||hello\nbye\n5||bye\n")

		s.start(script("loud", "head -c 20000000 /dev/zero; echo last"))
		s.await("loud", func(c api.Command) bool { return c.End != nil && c.Output == 20000005 })
		kept := s.follow("loud", 0)
		if !strings.Contains(kept[:80], "bytes of output were dropped") || !strings.HasSuffix(kept, "last\n") || len(kept) < int(api.OutputWindow) || len(kept) > 9<<20 {
			t.Fatalf("%d bytes were kept: %.80q", len(kept), kept)
		}

		leaving, leave := context.WithCancel(ctx)
		left := make(chan error)
		go func() {
			_, err := s.RunCommand(leaving, s.id, script("left", "sleep 1000"), nil, nil, nil)
			left <- err
		}()
		s.await("left", func(api.Command) bool { return true })
		leave()
		equal(t, "whether it was cancelled", errors.Is(<-left, context.Canceled), true)
		lab.Check(t, s.RemoveCommand(ctx, s.id, "loud"))
		commands, err := s.Commands(ctx, s.id)
		lab.Check(t, err)
		equal(t, "the commands that are kept", fmt.Sprint(len(commands), commands[0].Name), "1server")

		s.start(script("outlived", "sleep 1000"))
		_, err = s.Release(ctx, s.id)
		lab.Check(t, err)
		_, err = s.Commands(ctx, s.id)
		equal(t, "the answer after the release", statusOf(err), http.StatusGone)
	}
	awaitOnlyIdle(t, node, 2)
}

// The first command is started by a shell that has waited for it, and the others by the runtime. Nobody should be able to tell.
func TestTheFirstCommandIsLikeAnyOther(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply("name: ci\npools: {pool: {<<: *idle, ready: 4}}")
	const hostile = "a'b\"c $(d) `e` \\ $1 * é\t\nf\n"
	report := `printf '[%s]' "$@" "$A" "$PWD" "$(id)"; grep -E '^(Sig[BI]|Cap|Seccomp:|NoNew)' /proc/self/status; ls /proc/self/fd; readlink /proc/self/fd/0 | cut -c1-4; cat; exit 7`
	for _, c := range []struct {
		command []string
		input   bool
	}{
		{[]string{"sh", "-c", report, "sh", hostile, ""}, false},
		{[]string{"sh", "-c", report}, true},
		{[]string{"awk", `BEGIN { for (name in ENVIRON) if (name != "_") print name, length(ENVIRON[name]) | "sort" }`}, false},
	} {
		s := newSandbox(t, node.Client(), "ci/pool")
		standbys := func() string { return node.Must("exec", s.id, "--", "sh", "-c", "ps | grep -c 'hostler_lin[e]'; true") }
		run := func() string {
			spec := api.CommandSpec{Invocation: api.Invocation{Command: c.command, Env: map[string]string{"A": hostile}, Workdir: "/tmp"}}
			if c.input {
				return s.run(spec, strings.NewReader("one\ntwo\n"))
			}
			return s.run(spec, nil)
		}
		lab.Eventually(t, func() error { return lab.Unless(strings.TrimSpace(standbys()) == "1", "no shell waits") })
		first := run()
		equal(t, "shells that still wait", strings.TrimSpace(standbys()), "0")
		equal(t, "the first command", first, run())
	}
}

func TestAnInstanceKeepsOnlySoManyCommands(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply("name: ci\npools: {p: {<<: *idle, memory: 256Mi}}")
	s := newSandbox(t, node.Client(), "ci/p")
	lab.Contains(t, s.run(script("", "exec dd if=/dev/zero of=/dev/null bs=400M count=1"), nil), "137|", "ran out of memory")
	for number := range api.MaxCommands {
		s.start(script(fmt.Sprint(number), "sleep 1000"))
	}
	_, err := s.StartCommand(t.Context(), s.id, script("more", "true"))
	lab.Contains(t, fmt.Sprint(err), "runs 64 commands")
	lab.Check(t, s.SignalCommand(t.Context(), s.id, "7", "KILL"))
	equal(t, "the end", s.follow("7", 0), "137||")
	s.start(script("more", "true"))
	_, err = s.Command(t.Context(), s.id, "7")
	equal(t, "the command that has made room", statusOf(err), http.StatusNotFound)
}

// A gate is a writer that calls its functions in turn, one for each 3 MiB.
type gate struct {
	io.Writer
	passed int
	steps  []func()
}

func (g *gate) Write(p []byte) (int, error) {
	if g.passed += len(p); g.passed > 3<<20 && len(g.steps) > 0 {
		g.steps[0]()
		g.passed, g.steps = 0, g.steps[1:]
	}
	return g.Writer.Write(p)
}

func TestACommandLosesNoByteWhenServersAndAgentsDie(t *testing.T) {
	t.Parallel()
	const size = 40 << 20
	c := lab.StartCluster(t, 1, 1)
	c.Nodes[0].Apply("name: ci\npools: {p: {<<: *idle, on: {node: n2}}}")
	s := newSandbox(t, c.Nodes[0].Client(), "ci/p")
	sent, received := sha256.New(), sha256.New()
	restart := func(node *lab.Node) func() {
		return func() {
			node.Daemon.Kill()
			node.BeginUp()
		}
	}
	stall := func() { // the command must wait for its reader
		s.await("echo", func(c api.Command) bool { return c.Output >= 2*int64(api.OutputWindow) })
	}
	output := &gate{Writer: received, steps: []func(){stall, restart(c.Nodes[1]), func() {}, func() {}, func() {}, restart(c.Nodes[0])}}
	input := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
	end, err := s.RunCommand(t.Context(), s.id, script("echo", "echo ran >>/runs; cat; exit 9"), input, output, output)
	lab.Check(t, err)
	equal(t, "the end", end, api.SessionEnd{Code: 9})
	equal(t, "the output", received.Sum(nil), sent.Sum(nil))
	equal(t, "the runs", s.run(script("", "cat /runs"), nil), "0||ran\n|")

	// Without its supervisor, a command's status is lost, and must not be taken for success.
	spec := script("orphan", "echo before; cat; echo after")
	spec.Input = true
	s.start(spec)
	s.await("orphan", func(c api.Command) bool { return c.Output > 0 })
	lab.Check(t, c.Nodes[1].Cgroup().Child("supervisor").Destroy())
	lab.Contains(t, s.follow("orphan", 0), "1|its exit status is not known", "before\n")
}

func TestSandboxFilesAndPorts(t *testing.T) {
	t.Parallel()
	node, ctx := lab.StartNode(t), t.Context()
	node.Apply("name: ci\npools: {p: {<<: *idle, user: '1234'}}")
	s := newSandbox(t, node.Client(), "ci/p")
	lab.Check(t, s.WriteFile(ctx, s.id, "/work/a b/run", []byte("#!/bin/sh\necho \xff"), 0o700))
	equal(t, "the program", s.run(script("", `"/work/a b/run"; touch "/work/a b/empty"; ln -s /etc/os-release /work/link; mkfifo /work/pipe`), nil), "0||\xff\n|")
	lab.Check(t, s.WriteFile(ctx, s.id, "/work/a b/run", nil, 0))
	equal(t, "the file", s.run(script("", `stat -c '%a %s %u' "/work/a b/run"`), nil), "0||700 0 1234\n|")
	for path, status := range map[string]int{"/absent": 404, "/work/link": 404, "/work": 409, "/work/pipe": 409} {
		_, err := s.ReadFile(ctx, s.id, path)
		equal(t, "reading "+path, statusOf(err), status)
	}
	equal(t, "writing over a directory", statusOf(s.WriteFile(ctx, s.id, "/work", nil, 0)), http.StatusConflict)
	equal(t, "an upload that is no tar", statusOf(s.Upload(ctx, s.id, "/work", strings.NewReader("text"))), http.StatusUnprocessableEntity)

	source, back := filepath.Dir(lab.Write(t, "main.c", "int x;")), t.TempDir()
	lab.Check(t, s.Put(ctx, s.id, source, "/work/src"))
	content, err := s.ReadFile(ctx, s.id, "/work/src/main.c")
	lab.Check(t, err)
	lab.Check(t, s.Get(ctx, s.id, "/work/src", back))
	equal(t, "the copies", string(content)+readFile(t, filepath.Join(back, "src", "main.c")), "int x;int x;")

	_, err = s.Dial(ctx, s.id, 8080)
	lab.Contains(t, fmt.Sprint(err), "accepts connections on port 8080")
	s.start(script("web", "httpd -f -p 127.0.0.1:8080 -h /work/src"))
	lab.Eventually(t, func() error {
		conn, err := s.Dial(ctx, s.id, 8080)
		if err != nil {
			return err
		}
		defer conn.Close()
		fmt.Fprint(conn, "GET /main.c HTTP/1.0\r\n\r\n")
		page, err := io.ReadAll(conn)
		lab.Contains(t, string(page), "200 OK", "int x;")
		return err
	})
}

func TestSandboxRequestsAreChecked(t *testing.T) {
	t.Parallel()
	node := lab.StartNode(t)
	node.Apply("name: ci\npools: {p: *idle}")
	c, base := apiOf(t, node), "/v1/leases/"+lease(node, "ci/p").ID
	for body, fault := range map[string]string{
		`{"command": []}`: "name a program", `{"command": ["a\u0000"]}`: "NUL", `{"command": ["a"], "timeout": "-1s"}`: "-1s", `{"command": ["a"], "name": "../x"}`: "will not do",
		`{"command": ["a"], "workdir": "x"}`: "absolute", `{"command": ["a"], "env": {"a=": ""}}`: "variable name", `{"command": ["a"], "comand": 1}`: "comand",
	} {
		lab.Contains(t, fmt.Sprintf("%+v", call[api.Problem](c, http.StatusUnprocessableEntity, "POST "+base+"/commands", body).Errors), fault)
	}
	call[api.Problem](c, http.StatusNotFound, "GET "+base+"/commands/..%2F..%2Fx", "")
	call[api.Problem](c, http.StatusUnprocessableEntity, "PUT "+base+"/file?path=/a&mode=9", "x")
	call[api.Command](c, http.StatusOK, "POST "+base+"/commands", `{"name": "cat", "command": ["cat"], "input": true}`)
	call[api.Problem](c, http.StatusConflict, "POST "+base+"/commands/cat/input?offset=5", strings.Repeat("x", 1<<20)) // for its gap, and not its size
	call[api.Problem](c, http.StatusRequestEntityTooLarge, "POST "+base+"/commands/cat/input", strings.Repeat("x", 1<<20+1))
	call[api.Problem](c, http.StatusUnprocessableEntity, "POST "+base+"/commands/cat/signal", `{"signal": "SIGNAL"}`)
	for size, want := range map[int]string{1 << 20: "2 1048576 false", 1<<20 + 1: "2 1048576 true", 2e6: "2 1048576 true"} {
		result := call[api.ExecResult](c, http.StatusOK, "POST "+base+"/exec", fmt.Sprintf(`{"command": ["sh", "-c", "head -c %d /dev/zero; exit 2"]}`, size))
		equal(t, "a long answer", fmt.Sprint(result.Code, len(result.Stdout), result.Truncated), want)
	}
	c.open(http.StatusNoContent, "PUT "+base+"/file?path=/work/shout&mode=0755", "#!/bin/sh\ntr a-z A-Z")
	equal(t, "the answer to input", call[api.ExecResult](c, http.StatusOK, "POST "+base+"/exec", `{"command": ["/work/shout"], "stdin": "hello"}`).Stdout, "HELLO")
	lab.Contains(t, call[api.ExecResult](c, http.StatusOK, "POST "+base+"/exec", `{"command": ["tail", "/dev/zero"]}`).Error, "ran out of memory")
	equal(t, "the code of a slow command", call[api.ExecResult](c, http.StatusOK, "POST "+base+"/exec", `{"command": ["sleep", "1000"], "timeout": "50ms"}`).Code, 124)
}
