//go:build linux

package agent

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/logs"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/tarcopy"
)

// routes answers the leader's requests, which it has authorised and whose parameters it has checked.
func (a *Agent) routes(ctx context.Context) http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, link.Handler(ctx, handler))
	}
	handleInstance := func(method, verb string, handler func(target, http.ResponseWriter, *http.Request) error) {
		handle(method+" /instances/{id}/"+verb, func(w http.ResponseWriter, r *http.Request) error {
			found, err := a.find(r.Context(), r.PathValue("id"))
			if err != nil {
				return err
			}
			return handler(found, w, r)
		})
	}
	handle("POST /images/resolve", a.resolveImage)
	handle("POST /images/pull", a.pullImage)
	handle("POST /images/import", a.importImage)
	handle("POST /images/copy", a.copyImage)
	handle("POST /blobs", a.serveBlob)
	handle("POST /survey", a.survey)
	handle("POST /drops", func(w http.ResponseWriter, r *http.Request) error {
		return json.NewEncoder(w).Encode(a.host.Drops(r.URL.Query().Get("workload")))
	})
	handle("POST /ports/probe", a.probePorts)
	handleInstance("GET", "logs", target.logs)
	handleInstance("GET", "exec", target.exec)
	handleInstance("GET", "attach", target.attach)
	handleInstance("GET", "forward", target.forward)
	handleInstance("GET", "files", target.download)
	handleInstance("PUT", "files", target.upload)
	return mux
}

// A target is an instance as a request found it. It uses only what its worker never changes.
type target struct {
	worker     *worker
	assignment link.Assignment
	status     link.Status
}

// find waits a moment, because a request can overtake the assignment that it is about.
func (a *Agent) find(ctx context.Context, id string) (t target, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if a.await(ctx, func() bool {
		assignment, w := a.desired.Assignments[id], a.workers[id]
		if assignment != nil && w != nil {
			t = target{w, *assignment, a.statuses[id]}
		}
		return t.worker != nil
	}) != nil {
		return t, api.Problemf(http.StatusNotFound, "the instance %s is not on this node any more", id)
	}
	return t, nil
}

func (t target) requireRunning() error {
	if t.status.PID == 0 {
		return api.Problemf(http.StatusConflict, "%s is not running; `hostler why %[1]s` says why", t.assignment.Name())
	}
	return nil
}

func (a *Agent) probePorts(w http.ResponseWriter, r *http.Request) error {
	var published []api.Publish
	if err := json.NewDecoder(r.Body).Decode(&published); err != nil {
		return err
	}
	var ports []supervisor.Port
	for _, publish := range published {
		ports = append(ports, supervisor.PortOf(publish))
	}
	refusals, err := a.supervisor.ProbePorts(r.Context(), ports)
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(refusals)
}

func (t target) logs(w http.ResponseWriter, r *http.Request) error {
	query, a, id := r.URL.Query(), t.worker.agent, t.assignment.ID
	tail, _ := strconv.Atoi(query.Get("tail"))
	since, _ := time.Parse(time.RFC3339Nano, query.Get("since"))
	reader, err := logs.NewReader(supervisor.LogDir(t.worker.instance.Dir), tail)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	buffered := bufio.NewWriterSize(w, 32<<10)
	lines := json.NewEncoder(buffered)
	emit := func(line api.LogLine) error {
		if line.Time.Before(since) {
			return nil
		}
		return lines.Encode(line)
	}
	flush := func() {
		_ = buffered.Flush()
		_ = http.NewResponseController(w).Flush()
	}
	if query.Get("follow") == "true" {
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_ = a.await(r.Context(), func() bool { return a.workers[id] == nil || a.statuses[id].Gone || a.statuses[id].State.Finished() })
		}()
		err = reader.Follow(r.Context(), ended, emit, flush)
	} else {
		err = reader.Drain(emit)
	}
	if flush(); err != nil {
		panic(http.ErrAbortHandler) // the client must not take a broken stream for a whole one
	}
	return nil
}

func (t target) exec(w http.ResponseWriter, r *http.Request) error {
	if err := t.requireRunning(); err != nil {
		return err
	}
	s, err := acceptSession(w, r)
	if err != nil {
		return nil //nolint:nilerr // the handshake has answered already
	}
	if len(s.start.Command) == 0 {
		s.end(failedEnd(errors.New("no command was given")))
		return nil
	}
	command, err := t.worker.agent.drivers[t.worker.template.Spec.Kind].Exec(t.worker.instance, t.status.PID, s.start)
	if err != nil {
		s.end(failedEnd(err))
		return nil
	}
	s.end(s.run(r.Context(), command, nil))
	return nil
}

func (t target) attach(w http.ResponseWriter, r *http.Request) error {
	s, err := acceptSession(w, r)
	if err != nil {
		return nil //nolint:nilerr // the handshake has answered already
	}
	select {
	case t.worker.clients <- s:
		<-s.ctx.Done()
	case <-time.After(2 * time.Second):
		s.end(failedEnd(errors.New("the instance is not waiting for a client")))
	}
	return nil
}

// forward joins a session's input and output to a TCP port of the instance.
func (t target) forward(w http.ResponseWriter, r *http.Request) error {
	if err := t.requireRunning(); err != nil {
		return err
	}
	port, _ := strconv.ParseUint(r.URL.Query().Get("port"), 10, 16)
	var conn net.Conn
	var err error
	for _, address := range []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback(), t.assignment.Interfaces[0].Address} {
		if conn, err = t.worker.dial(r.Context(), netip.AddrPortFrom(address, uint16(port))); err == nil {
			break
		}
	}
	if err != nil {
		return api.Problemf(http.StatusBadGateway, "nothing in %s accepts connections on port %d: %v", t.assignment.Name(), port, err)
	}
	defer conn.Close()
	s, err := acceptSession(w, r)
	if err != nil {
		return nil // the handshake has answered already
	}
	context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	go s.copyInput(conn, func() {
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	})
	_, _ = io.Copy(channelWriter{s, api.ChannelStdout}, conn)
	s.end(api.SessionEnd{})
	return nil
}

// inRoot runs do inside the instance's root, so that its links cannot lead to the host's files.
func (t target) inRoot(r *http.Request, do func(file string, owner *tarcopy.Owner) error) error {
	file := r.URL.Query().Get("path")
	if !path.IsAbs(file) {
		file = "/" + file
	}
	root, user, err := t.worker.agent.drivers[t.worker.template.Spec.Kind].Root(t.worker.instance, t.status.PID)
	if err == nil {
		err = namespace.InRoot(root, func() error { return do(file, &tarcopy.Owner{UID: int(user.UID), GID: int(user.GID)}) })
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return api.Problemf(http.StatusNotFound, "%s: %v", t.assignment.Name(), err)
	case errors.Is(err, unix.EBUSY):
		return api.Problemf(http.StatusConflict, "%s: %v; Hostler provides that file, so change it in the blueprint", t.assignment.Name(), err)
	}
	return api.Problemf(http.StatusConflict, "%s: %v", t.assignment.Name(), err)
}

func (t target) download(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-tar")
	body := &startedWriter{Writer: w}
	err := t.inRoot(r, func(file string, _ *tarcopy.Owner) error { return tarcopy.Pack(body, file) })
	if err != nil && body.started {
		panic(http.ErrAbortHandler)
	}
	return err
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(p []byte) (int, error) {
	w.started = true
	return w.Writer.Write(p)
}

func (t target) upload(w http.ResponseWriter, r *http.Request) error {
	err := t.inRoot(r, func(file string, owner *tarcopy.Owner) error { return tarcopy.Unpack(r.Body, file, owner) })
	_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would see a broken pipe instead of the answer
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
