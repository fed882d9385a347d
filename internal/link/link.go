// Package link is the one connection between an agent and the leader.
//
// The agent dials it over mutual TLS, and yamux multiplexes it. The first
// stream carries Deltas down and Reports up, as JSON. The leader opens further
// streams to send HTTP requests to the agent, for logs, exec and the like.
package link

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

// Protocol is the ALPN name that tells a link from an API request on the same port.
const Protocol = "hostler-link/1"

// A Conn is one end of a link. It sends Out and receives In.
type Conn[Out, In Delta | Report] struct {
	session *yamux.Session
	encoder *json.Encoder
	decoder *json.Decoder
}

// AgentConn is the agent's end of a link.
type AgentConn = Conn[Report, Delta]

// ServerConn is the leader's end of a link.
type ServerConn = Conn[Delta, Report]

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval = 5 * time.Second
	config.MaxStreamWindowSize = 1 << 20
	// Its default would discard the end of a stream whose reader is slow, such as a pager.
	config.StreamCloseTimeout = 0
	config.LogOutput = io.Discard
	return config
}

// Dial connects an agent to the server at address.
func Dial(ctx context.Context, address string, config *tls.Config) (*AgentConn, error) {
	config = config.Clone()
	config.NextProtos = []string{Protocol}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: 5 * time.Second}, Config: config}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("reach the server at %s: %w", address, err)
	}
	session, err := yamux.Client(conn, muxConfig())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return over[Report, Delta](session, session.Open)
}

// Accept takes over a connection on which an agent has shown its certificate.
func Accept(conn net.Conn) (*ServerConn, error) {
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return nil, err
	}
	return over[Delta, Report](session, session.Accept)
}

func over[Out, In Delta | Report](session *yamux.Session, first func() (net.Conn, error)) (*Conn[Out, In], error) {
	stream, err := first()
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return &Conn[Out, In]{session: session, encoder: json.NewEncoder(stream), decoder: json.NewDecoder(stream)}, nil
}

// Send must not be called from two goroutines at once.
func (c *Conn[Out, In]) Send(message Out) error { return c.encoder.Encode(message) }

// Receive must not be called from two goroutines at once.
func (c *Conn[Out, In]) Receive() (message In, err error) {
	err = c.decoder.Decode(&message)
	return message, err
}

// Open starts a stream to the other end.
func (c *Conn[Out, In]) Open() (net.Conn, error) {
	stream, err := c.session.Open()
	if err != nil {
		return nil, err
	}
	return drainingStream{stream}, nil
}

// A drainingStream reads on after Close, which in yamux closes only the sending
// half. Otherwise the other end could wait for ever to finish a write.
type drainingStream struct{ net.Conn }

func (s drainingStream) Close() error {
	go func() { _, _ = io.Copy(io.Discard, s.Conn) }()
	return s.Conn.Close()
}

// Streams accepts the streams that the other end opens.
func (c *Conn[Out, In]) Streams() net.Listener { return c.session }

// Close ends the link and all of its streams.
func (c *Conn[Out, In]) Close() { _ = c.session.Close() }
