package server

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// A pipeListener accepts connections in memory, on which time can be faked.
type pipeListener struct {
	conns chan net.Conn
	close func()
}

func listenInMemory() pipeListener {
	conns := make(chan net.Conn)
	return pipeListener{conns, sync.OnceFunc(func() { close(conns) })}
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (l pipeListener) Close() error   { l.close(); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func TestSlowClientsAreDropped(t *testing.T) {
	sample := &httptest.Server{Listener: listenInMemory(), Config: &http.Server{}}
	sample.StartTLS() // for its certificate
	sample.Close()
	const token = "Authorization: Bearer TOKEN\r\n"
	for name, c := range map[string]struct {
		request, answer string
		// trickle sends a further byte each second. deaf reads nothing until the time is over.
		trickle, deaf bool
		after         time.Duration
	}{
		"endless headers":       {request: "GET /v1/version HTTP/1.1\r\nX: ", trickle: true, after: 10 * time.Second},
		"a stranger's body":     {request: "POST /v1/scale HTTP/1.1\r\nHost: h\r\nContent-Length: 9999\r\n\r\n", trickle: true, answer: " 401 ", after: 10 * time.Second},
		"a body that trickles":  {request: "POST /v1/scale HTTP/1.1\r\nHost: h\r\nContent-Length: 9999\r\n" + token + "\r\n", trickle: true, answer: " 408 ", after: 70 * time.Second},
		"a stream that is full": {request: "GET /v1/events/stream HTTP/1.1\r\nHost: h\r\n" + token + "\r\n", deaf: true, after: 5 * time.Minute},
		"a stalled browser":     {request: "GET /v1/news/stream HTTP/1.1\r\nHost: h\r\n" + token + "\r\n", deaf: true, after: 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				must := func(err error) {
					t.Helper()
					if err != nil {
						t.Fatal(err)
					}
				}
				ctx, log, listener := t.Context(), slog.New(slog.DiscardHandler), listenInMemory()
				tables, err := store.Open(ctx, state.Schema, &store.Memory{})
				must(err)
				go func() { _ = tables.Run(ctx) }()
				controller, err := control.New(ctx, tables, control.Config{Log: log})
				must(err)
				secret, err := controller.EnsureToken(ctx, "admin@n1", "")
				must(err)
				front := &Front{}
				front.Seat(newLeader(ctx, Config{Log: log, Store: tables, Control: controller, CheckDisk: func() error { return nil }}))
				front.Open()
				go func() { _ = front.Serve(ctx, listener, sample.TLS) }()

				near, far := net.Pipe()
				defer near.Close()
				listener.conns <- far
				conn := tls.Client(near, &tls.Config{InsecureSkipVerify: true})
				_, err = io.WriteString(conn, strings.Replace(c.request, "TOKEN", secret, 1))
				must(err)
				began := time.Now()
				go func() {
					for err := error(nil); c.trickle && err == nil; _, err = io.WriteString(conn, "a") {
						time.Sleep(time.Second)
					}
				}()
				if c.deaf {
					time.Sleep(c.after + 6*time.Second)
				}
				_ = conn.SetReadDeadline(began.Add(c.after + 10*time.Second)) // it may be closed already
				answer, err := io.ReadAll(conn)
				if err != nil || !strings.Contains(string(answer), c.answer) || strings.Contains(string(answer), " 200 ") {
					t.Errorf("after %s: %v, %q", time.Since(began), err, answer)
				}
				_ = near.Close()
				time.Sleep(time.Minute) // the trickle ends
			})
		})
	}
}
