//go:build linux

package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/serialmux"
	"github.com/hostler/hostler/internal/session"
	"github.com/hostler/hostler/internal/wake"
)

// An agent answers the node. A VM may outlive the release that started it, so routes are only ever added.
type agent struct {
	// contained says that the guest is a container's image, and we its init.
	contained bool
	clients   chan *session.Session
	changed   wake.Broadcast

	mu   sync.Mutex
	plan Plan
	main *session.Child
}

func newAgent(contained bool) *agent {
	return &agent{contained: contained, clients: make(chan *session.Session)}
}

func (a *agent) serve() {
	port, err := openPort(AgentPort)
	if err != nil {
		fmt.Fprintln(os.Stderr, "hostler: the agent has no port:", err)
		return
	}
	// After a reboot the node still holds its session with the last agent. If it holds none, the write would wait.
	if raw, err := port.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.Write(int(fd), []byte(serialmux.Farewell)) })
	}
	var listener serialmux.Listener
	for routes := a.routes(); ; {
		v := &visit{port: port}
		if streams, err := listener.Accept(v); err == nil {
			_ = http.Serve(streams, routes)
			_ = streams.Close()
		}
		v.end()
	}
}

func (a *agent) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range map[string]func(http.ResponseWriter, *http.Request) error{
		"POST /settle": a.settle, "POST /renew": a.renew, "POST /clock": setClock, "POST /signal": a.signal, "GET /exec": a.exec, "GET /attach": a.attach, "GET /dial": dial,
		"POST /credentials": a.refreshCredentials,
		"POST /sync":        func(http.ResponseWriter, *http.Request) error { unix.Sync(); return nil },
		"POST /pack": a.withFiles(func(files driver.Files, w http.ResponseWriter, r *http.Request, path string) error {
			return files.Pack(r.Context(), w, path)
		}),
		"POST /unpack": a.withFiles(func(files driver.Files, _ http.ResponseWriter, r *http.Request, path string) error {
			return files.Unpack(r.Context(), r.Body, path)
		}),
		"POST /read": a.withFiles(func(files driver.Files, w http.ResponseWriter, r *http.Request, path string) error {
			return files.Read(r.Context(), w, path)
		}),
		"POST /write": a.withFiles(func(files driver.Files, _ http.ResponseWriter, r *http.Request, path string) error {
			var mode *fs.FileMode
			if parsed, err := api.ParseFileMode(r.URL.Query().Get("mode")); err == nil {
				mode = new(fs.FileMode(parsed))
			}
			return files.Write(r.Context(), r.Body, path, mode)
		}),
	} {
		mux.HandleFunc(pattern, link.Handler(context.Background(), handler))
	}
	return mux
}

func (a *agent) withFiles(do func(driver.Files, http.ResponseWriter, *http.Request, string) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		root, _, err := a.root(r.Context())
		if err != nil {
			return err
		}
		user, _ := root.User(a.currentPlan().User) // one that cloud-init has yet to make gets root's files
		return link.Streaming(w, r, func(w http.ResponseWriter) error {
			return driver.FileProblem(do(driver.Tree{Root: root, User: user}, w, r, r.URL.Query().Get("path")))
		})
	}
}

func (a *agent) currentPlan() Plan {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.plan
}

// settle answers once the program has started up and waits, or has had a second, as a container's does.
func (a *agent) settle(_ http.ResponseWriter, r *http.Request) error {
	root, pid, err := a.root(r.Context())
	if err != nil || pid == 0 {
		return err
	}
	for began, calm := time.Now(), 0; calm < 2 && time.Since(began) < time.Second && wake.Sleep(r.Context(), 5*time.Millisecond); {
		if calm++; isBusy(root) {
			calm = 0
		}
	}
	if a.main.Exited() {
		<-r.Context().Done() // the VM is about to end
	}
	return nil
}

// isBusy reports whether any process under a root wants the processor or the disk, or there is none.
func isBusy(root driver.Root) bool {
	paths, _ := filepath.Glob(string(root) + "/proc/[0-9]*/task/*/stat")
	for _, path := range paths {
		if stat, _ := os.ReadFile(path); strings.Contains(string(stat), ") R ") || strings.Contains(string(stat), ") D ") {
			return true
		}
	}
	return len(paths) == 0
}

func (a *agent) signal(_ http.ResponseWriter, r *http.Request) error {
	number, _ := strconv.Atoi(r.URL.Query().Get("signal"))
	if _, pid, err := a.root(r.Context()); err != nil || pid == 0 {
		return err
	}
	a.main.Pass(unix.Signal(number))
	return nil
}

func (a *agent) exec(w http.ResponseWriter, r *http.Request) error {
	s, err := session.Accept(w, r)
	if err != nil {
		return nil //nolint:nilerr // the handshake has answered already
	}
	if program, err := a.beside(r.Context(), s.Start); err != nil {
		s.End(session.FailedEnd(err))
	} else {
		s.End(s.Run(r.Context(), program, nil))
	}
	return nil
}

func (a *agent) attach(w http.ResponseWriter, r *http.Request) error {
	if s, err := session.Accept(w, r); err == nil {
		a.clients <- s
		<-s.Done()
	}
	return nil
}

func dial(w http.ResponseWriter, r *http.Request) (err error) {
	var conn net.Conn
	for _, host := range []string{"127.0.0.1", "::1"} {
		if conn, err = (&net.Dialer{}).DialContext(r.Context(), "tcp", net.JoinHostPort(host, r.URL.Query().Get("port"))); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := link.AcceptTunnel(w)
	if err == nil {
		link.Splice(stream, conn)
	}
	return err
}

func setClock(_ http.ResponseWriter, r *http.Request) error {
	var now time.Time
	if err := json.NewDecoder(io.LimitReader(r.Body, 100)).Decode(&now); err != nil {
		return err
	}
	return setTime(now)
}

func setTime(now time.Time) error {
	return unix.Settimeofday(new(unix.NsecToTimeval(now.UnixNano())))
}
