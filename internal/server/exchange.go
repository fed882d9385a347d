package server

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/panics"
)

// An exchange watches a request's connection. It tells the audit of the answer, gives up on a client that stalls,
// and cuts one off that has been expelled, even while it blocks.
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	visit   *visit
	// whole says that the body has one deadline for all of it.
	whole bool
	// patience is for each write.
	patience    time.Duration
	began       time.Time
	instruments *Instruments

	mu                          sync.Mutex
	answered, unread, cut, over bool
}

// watch takes over a request's body too.
func watch(w http.ResponseWriter, r *http.Request, instruments *Instruments) *exchange {
	e := &exchange{ResponseWriter: w, control: http.NewResponseController(w), patience: stallPatience, unread: r.Body != http.NoBody, began: time.Now(), instruments: instruments}
	if e.unread {
		r.Body = &patientBody{ReadCloser: r.Body, exchange: e}
		e.allow(e.control.SetReadDeadline, time.Now().Add(stallPatience))
	}
	return e
}

// serve makes the exchange that of a visit, which one that is only passed on to the leader does not have.
func (e *exchange) serve(ctx context.Context, visit *visit) (stop func() bool) {
	e.visit = visit
	return context.AfterFunc(ctx, func() {
		if _, is := errors.AsType[expelled](context.Cause(ctx)); is {
			e.cutOff()
		}
	})
}

// cutOff leaves a moment to say why.
func (e *exchange) cutOff() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cut = true; !e.over {
		_ = e.control.SetReadDeadline(time.Now())
		_ = e.control.SetWriteDeadline(time.Now().Add(time.Second))
	}
}

func (e *exchange) allow(set func(time.Time) error, until time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.cut && !e.over {
		_ = set(until)
	}
}

func (e *exchange) finish() {
	e.allow(e.control.SetWriteDeadline, time.Now().Add(e.patience))
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.unread && !e.cut { // the server waits for the rest of the body, also that of a request which it has refused
		_ = e.control.SetReadDeadline(time.Now().Add(headerPatience))
	}
	e.over = true
}

// answerPanic is deferred. Without it the client would see only a broken connection, and try again, and the log nothing.
func (e *exchange) answerPanic() {
	value := recover()
	if value == nil {
		return
	}
	if value != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		if err := panics.Record(value); !e.answered {
			link.WriteProblem(e, problemOf(err))
			return
		}
	}
	panic(http.ErrAbortHandler) // half an answer must not pass for all
}

func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) answer(status int) {
	if e.answered {
		return
	}
	e.answered = true
	if e.instruments.answered(e.visit, status, time.Since(e.began)); e.visit != nil {
		e.visit.conclude(status)
	}
}

func (e *exchange) WriteHeader(status int) {
	switch status {
	case http.StatusUnauthorized:
		if e.visit != nil {
			e.Header().Add("WWW-Authenticate", "Bearer")
		}
	case http.StatusTooManyRequests:
		e.Header().Set("Retry-After", "1")
	}
	if status >= http.StatusOK {
		e.answer(status)
	}
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(p []byte) (int, error) {
	e.answer(http.StatusOK)
	e.allow(e.control.SetWriteDeadline, time.Now().Add(e.patience))
	return e.ResponseWriter.Write(p)
}

func (e *exchange) Flush() {
	e.answer(http.StatusOK)
	e.allow(e.control.SetWriteDeadline, time.Now().Add(e.patience))
	_ = e.control.Flush()
}

// Hijack hands over a session's connection, whose first message says what the audit is to know.
func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := e.control.Hijack()
	if err == nil && e.visit != nil {
		e.answer(http.StatusSwitchingProtocols)
		conn = &overheard{Conn: conn, heard: e.visit.opened}
	}
	return conn, buffered, err
}

// SetReadDeadline is called for a body that is read whole. That deadline then stands, so a client cannot trickle.
func (e *exchange) SetReadDeadline(deadline time.Time) error {
	if e.whole = true; e.unread {
		e.allow(e.control.SetReadDeadline, deadline)
	}
	return nil
}

type patientBody struct {
	io.ReadCloser
	exchange *exchange
	ended    bool
}

func (b *patientBody) Read(p []byte) (int, error) {
	e := b.exchange
	if !e.whole && !b.ended {
		e.allow(e.control.SetReadDeadline, time.Now().Add(stallPatience))
	}
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF && !b.ended { // a deadline that passed later would end the request
		b.ended = true
		e.allow(func(never time.Time) error { e.unread = false; return e.control.SetReadDeadline(never) }, time.Time{})
	}
	return n, err
}
