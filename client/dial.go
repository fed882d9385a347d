package client

import (
	"context"
	"errors"
	"net"
	"time"
)

// Dial connects to a TCP port from inside a lease or an instance, so ports on its loopback address answer too.
// As with net.Dialer, ctx bounds only the connecting. The connection has a CloseWrite method.
func (c *Client) Dial(ctx context.Context, id string, port int) (net.Conn, error) {
	session, err := c.Forward(ctx, id, port)
	if err != nil {
		return nil, err
	}
	reading, output := net.Pipe()
	writing, input := net.Pipe()
	carrying, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_, _ = session.Run(carrying, input, output, output) // either way the connection has ended
		_, _ = input.Close(), output.Close()
	}()
	return &forwarded{Conn: reading, writing: writing, stop: stop}, nil
}

// A forwarded connection is a pipe each way, so that one can be closed alone.
type forwarded struct {
	net.Conn
	writing net.Conn
	stop    context.CancelFunc
}

func (f *forwarded) Write(p []byte) (int, error)        { return f.writing.Write(p) }
func (f *forwarded) SetWriteDeadline(t time.Time) error { return f.writing.SetWriteDeadline(t) }
func (f *forwarded) CloseWrite() error                  { return f.writing.Close() }

func (f *forwarded) SetDeadline(t time.Time) error {
	return errors.Join(f.SetReadDeadline(t), f.SetWriteDeadline(t))
}

func (f *forwarded) Close() error {
	time.AfterFunc(5*time.Second, f.stop) // what was written last may still be on its way
	return errors.Join(f.writing.Close(), f.Conn.Close())
}
