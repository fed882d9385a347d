//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
)

// A session is our end of a client's WebSocket. Its protocol is in package api.
type session struct {
	conn *websocket.Conn
	// ctx ends when the client has gone.
	ctx   context.Context
	start api.SessionStart
	// input has room for the client's whole window, so that control messages are never stuck behind it.
	input, control chan []byte
}

func acceptSession(w http.ResponseWriter, r *http.Request) (*session, error) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // the leader has checked who asks
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(api.MaxSessionMessage)
	ctx, cancel := context.WithCancel(r.Context())
	s := &session{conn: conn, ctx: ctx, input: make(chan []byte, api.StdinWindow+1), control: make(chan []byte, 16)}
	_, first, err := conn.Read(ctx)
	if err != nil || len(first) == 0 || first[0] != api.ChannelStart || json.Unmarshal(first[1:], &s.start) != nil {
		cancel()
		return nil, errors.Join(err, conn.Close(websocket.StatusProtocolError, "the first message must start the session"))
	}
	go func() {
		defer cancel()
		for {
			_, message, err := conn.Read(ctx)
			if err != nil || len(message) == 0 {
				return
			}
			queue := s.control
			if message[0] == api.ChannelStdin {
				queue = s.input
			}
			select {
			case queue <- message:
			case <-ctx.Done():
			}
		}
	}()
	return s, nil
}

func (s *session) send(channel byte, data []byte) error {
	return s.conn.Write(s.ctx, websocket.MessageBinary, append([]byte{channel}, data...))
}

type channelWriter struct {
	*session
	channel byte
}

func (w channelWriter) Write(p []byte) (int, error) { return len(p), w.send(w.channel, p) }

// copyInput passes the client's input on until it ends.
func (s *session) copyInput(to io.Writer, closeInput func()) {
	for {
		select {
		case <-s.ctx.Done():
			return
		case message := <-s.input:
			if len(message) == 1 {
				closeInput()
				return
			}
			_, _ = to.Write(message[1:]) // a command need not read all its input
			_ = s.send(api.ChannelCredit, nil)
		}
	}
}

// run joins the client to a command. It calls started, if that is set, with the running child.
func (s *session) run(ctx context.Context, command driver.Command, started func(*child)) api.SessionEnd {
	defer command.Remove()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	c, err := startChild(command, s.start.Terminal, channelWriter{s, api.ChannelStdout}, channelWriter{s, api.ChannelStderr})
	if err != nil {
		return failedEnd(err)
	}
	go s.copyInput(c.input, c.closeInput)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case message := <-s.control:
				var size api.WindowSize
				if message[0] == api.ChannelResize && json.Unmarshal(message[1:], &size) == nil {
					c.resize(size)
				} else if signal, err := api.ParseSignal(string(message[1:])); message[0] == api.ChannelSignal && err == nil {
					c.pass(unix.Signal(signal))
				}
			}
		}
	}()
	if started != nil {
		started(c)
	}
	return c.wait(ctx)
}

func failedEnd(err error) api.SessionEnd {
	if program, ok := errors.AsType[*driver.ProgramError](err); ok {
		return api.SessionEnd{Code: program.Code, Error: err.Error()}
	}
	return api.SessionEnd{Code: 1, Error: err.Error()}
}

// end tells the client the outcome, and waits for it to hang up, which says that it has read all.
func (s *session) end(end api.SessionEnd) {
	if encoded, err := json.Marshal(end); err == nil && s.send(api.ChannelEnd, encoded) == nil {
		<-s.ctx.Done()
	}
	_ = s.conn.CloseNow()
}

// attachTimeout is how long an attached instance waits for its client.
const attachTimeout = time.Minute

// runAttached runs the instance once, as the agent's own child, for the client that attaches.
func (w *worker) runAttached(ctx context.Context, assignment link.Assignment) {
	fail := func(reason string) {
		w.record.Unstarted = reason
		w.finish(ctx)
	}
	w.report(link.Status{State: api.StateStarting, Reason: "waiting for its client"})
	var client *session
	select {
	case client = <-w.clients:
	case <-time.After(attachTimeout):
		fail("no client attached")
		return
	case <-ctx.Done():
		return
	}
	spec, err := w.fetch(ctx, assignment)
	var command driver.Command
	if err == nil {
		command, err = w.prepare(ctx, spec, driver.ModeOf(client.start))
	}
	if err != nil {
		go client.end(failedEnd(err))
		fail("cannot start: " + err.Error())
		return
	}
	endLimit := func() bool { return false }
	end := client.run(ctx, command, func(c *child) {
		// The launcher says only by its file when the process has started.
		for try := 0; try < 200 && c.pid() == 0 && command.Failure() == "" && ctx.Err() == nil; try++ {
			time.Sleep(5 * time.Millisecond)
		}
		endLimit = w.limitAttached(c)
		w.report(link.Status{State: api.StateRunning, Ready: true, PID: c.pid(), Started: time.Now().UTC()})
	})
	w.record.LastExit = w.withCause(api.Exit{Code: end.Code, Time: time.Now().UTC()})
	if w.record.TimedOut = endLimit(); w.record.TimedOut {
		end.Code = api.TimedOutStatus
	}
	if w.record.TimedOut || w.record.LastExit.OutOfMemory {
		end.Error = w.describeExit()
	}
	go client.end(end)
	w.finish(ctx)
}
