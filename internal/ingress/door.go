//go:build linux

package ingress

import (
	"errors"
	"net"
	"sync"
	"time"
)

// A door counts the connections of its listeners. http.Server.Shutdown would not do: it closes idle
// ones under requests that are on their way, and does not wait for WebSockets.
type door struct {
	listeners []net.Listener
	// open counts each listener too, until its last Accept has returned.
	open sync.WaitGroup
}

func (d *door) watch(listener net.Listener) net.Listener {
	d.listeners = append(d.listeners, listener)
	d.open.Add(1)
	return &countingListener{Listener: listener, open: &d.open, ended: sync.OnceFunc(d.open.Done)}
}

func (d *door) shut() {
	for _, listener := range d.listeners {
		_ = listener.Close()
	}
}

func (d *door) awaitEmpty(longest time.Duration) {
	empty := make(chan struct{})
	go func() {
		d.open.Wait()
		close(empty)
	}()
	select {
	case <-empty:
	case <-time.After(longest):
	}
}

type countingListener struct {
	net.Listener
	open  *sync.WaitGroup
	ended func()
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		if errors.Is(err, net.ErrClosed) {
			l.ended()
		}
		return nil, err
	}
	l.open.Add(1)
	return countedConn{conn, sync.OnceFunc(l.open.Done)}, nil
}

type countedConn struct {
	net.Conn
	ended func()
}

func (c countedConn) Close() error {
	defer c.ended()
	return c.Conn.Close()
}
