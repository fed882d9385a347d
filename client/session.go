package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/coder/websocket"

	"github.com/hostler/hostler/api"
)

// A Session is a connection to a command or a port in an instance. Run carries it to its end.
type Session struct {
	client *Client
	conn   *websocket.Conn
}

// Exec starts a command in a running instance.
func (c *Client) Exec(ctx context.Context, id string, start api.SessionStart) (*Session, error) {
	return c.open(ctx, get(sandboxPath(id)+"/exec", nil), start)
}

// Attach waits until the instance of StartRun has a node, and starts it, on a terminal if a size is given.
func (c *Client) Attach(ctx context.Context, id string, terminal *api.WindowSize) (*Session, error) {
	return c.open(ctx, get(runPath(id)+"/attach", nil), api.SessionStart{Terminal: terminal})
}

// Forward connects to a TCP port from inside an instance. The session's input and output are the connection's.
func (c *Client) Forward(ctx context.Context, id string, port int) (*Session, error) {
	return c.open(ctx, get(sandboxPath(id)+"/forward", url.Values{"port": {strconv.Itoa(port)}}), api.SessionStart{})
}

func (c *Client) open(ctx context.Context, r request, start api.SessionStart) (*Session, error) {
	//nolint:bodyclose // the library has closed it, and left a copy of its start
	conn, response, err := websocket.Dial(ctx, c.urlOf(r), &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: c.headerOf(r)})
	if err != nil && response != nil && response.StatusCode >= http.StatusBadRequest {
		return nil, problemIn(response)
	}
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	conn.SetReadLimit(api.MaxSessionMessage)
	s := &Session{client: c, conn: conn}
	first, _ := json.Marshal(start)
	if len(first) >= api.MaxSessionMessage {
		_ = conn.CloseNow()
		return nil, api.Problemf(http.StatusRequestEntityTooLarge, "the command and its variables are over the limit of 1 MiB; send the data as input")
	}
	if err := s.send(ctx, api.ChannelStart, first); err != nil {
		_ = conn.CloseNow()
		return nil, c.unreachable(ctx, err)
	}
	return s, nil
}

func (s *Session) send(ctx context.Context, channel byte, data []byte) error {
	return s.conn.Write(ctx, websocket.MessageBinary, append([]byte{channel}, data...))
}

// Resize changes the size of the session's terminal.
func (s *Session) Resize(ctx context.Context, size api.WindowSize) error {
	data, _ := json.Marshal(size)
	return s.send(ctx, api.ChannelResize, data)
}

// Signal sends a signal, such as SIGINT, to the session's command.
func (s *Session) Signal(ctx context.Context, name string) error {
	return s.send(ctx, api.ChannelSignal, []byte(name))
}

// Run copies input and output until the command ends, and closes the session.
// A nil stdin is empty. If ctx ends first, the command is killed.
func (s *Session) Run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) (end api.SessionEnd, err error) {
	defer func() { _ = s.conn.CloseNow() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unanswered := make(chan struct{}, api.StdinWindow)
	go s.copyInput(ctx, stdin, unanswered)
	for {
		_, message, err := s.conn.Read(ctx)
		if err != nil {
			return end, s.client.brokenOff(ctx, err)
		}
		if len(message) == 0 {
			continue
		}
		switch data := message[1:]; message[0] {
		case api.ChannelStdout:
			_, err = stdout.Write(data)
		case api.ChannelStderr:
			_, err = stderr.Write(data)
		case api.ChannelCredit:
			select {
			case <-unanswered:
			default:
			}
		case api.ChannelEnd:
			err = json.Unmarshal(data, &end)
			return end, err
		}
		if err != nil {
			return end, fmt.Errorf("write the command's output: %w", err)
		}
	}
}

// copyInput leaves failures to Run, which sees the same broken connection.
func (s *Session) copyInput(ctx context.Context, stdin io.Reader, unanswered chan<- struct{}) {
	for buffer := make([]byte, 32<<10); stdin != nil; {
		count, err := stdin.Read(buffer)
		if count > 0 {
			select {
			case unanswered <- struct{}{}:
			case <-ctx.Done():
				return
			}
			if s.send(ctx, api.ChannelStdin, buffer[:count]) != nil {
				return
			}
		}
		if err != nil {
			break
		}
	}
	_ = s.send(ctx, api.ChannelStdin, nil)
}
