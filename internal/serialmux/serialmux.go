// Package serialmux carries many streams from a node into a VM, over one serial port.
//
// A port has no connections: either end may find in it what an earlier peer has left. So the node
// opens with a line that holds a nonce, the guest repeats it, and yamux runs from there on.
package serialmux

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	greeting    = "hostler-mux/1 "
	nonceLength = 26
)

func config() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive, c.LogOutput = false, io.Discard
	// A guest may be paused for any time.
	c.StreamOpenTimeout, c.ConnectionWriteTimeout = 0, 1000*time.Hour
	return c
}

// skipPast reads up to the end of a text, and not a byte more.
func skipPast(r io.Reader, text string) error {
	for window := make([]byte, len(text)); ; {
		kept := len(window)
		for !bytes.HasPrefix([]byte(text), window[len(window)-kept:]) {
			kept--
		}
		if kept == len(window) {
			return nil
		}
		copy(window, window[len(window)-kept:])
		if _, err := io.ReadFull(r, window[kept:]); err != nil {
			return err
		}
	}
}

// Connect returns once the guest has answered. Only this end can open streams.
func Connect(ctx context.Context, dial func() (net.Conn, error)) (*yamux.Session, error) {
	for {
		conn, err := dial()
		if err != nil {
			return nil, err
		}
		// A guest whose last session has ended within a frame takes the first greeting for the rest of that.
		attempt, cancel := context.WithTimeout(ctx, 3*time.Second)
		undo := context.AfterFunc(attempt, func() { _ = conn.Close() })
		hello := greeting + rand.Text()[:nonceLength]
		if _, err = io.WriteString(conn, hello); err == nil {
			err = skipPast(conn, hello)
		}
		if undo() && err == nil {
			cancel()
			return yamux.Client(&framed{ReadWriteCloser: conn, check: onlyAnswers}, config())
		}
		_ = conn.Close()
		timedOut := attempt.Err() != nil
		if cancel(); !timedOut || ctx.Err() != nil {
			return nil, errors.Join(context.Cause(ctx), err)
		}
	}
}

// Farewell ends a node's session, when a guest that knows nothing of that writes it. It is no frame, and no greeting.
const Farewell = "hostler-mux/1: begin again\n"

// A Listener is the guest's end of a port.
type Listener struct {
	// ahead is the start of a greeting that has ended the last session.
	ahead atomic.Pointer[[]byte]
}

// Accept waits for a node's greeting. The port must stay open when the session closes it.
func (l *Listener) Accept(port io.ReadWriteCloser) (*yamux.Session, error) {
	input, nonce := io.Reader(port), make([]byte, nonceLength)
	if ahead := l.ahead.Swap(nil); ahead != nil {
		input = io.MultiReader(bytes.NewReader(*ahead), port)
	}
	err := skipPast(input, greeting)
	if err == nil {
		_, err = io.ReadFull(input, nonce)
	}
	if err == nil {
		_, err = io.WriteString(port, greeting+string(nonce))
	}
	if err != nil {
		return nil, err
	}
	// A clone, or a VM that has moved, does not notice that the node of its last session has gone.
	return yamux.Server(&framed{ReadWriteCloser: port, check: func(header []byte) error {
		if header[0] == 0 {
			return nil
		}
		l.ahead.Store(new(bytes.Clone(header)))
		return io.EOF
	}}, config())
}
