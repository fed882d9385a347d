package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// headStart is how long a server has to answer before the next is tried beside it.
const headStart = 250 * time.Millisecond

// servers is the addresses of a cluster, best first.
type servers struct {
	trust   *trust
	connect func(ctx context.Context, network, address string) (net.Conn, error)
	// learnt is called when the cluster has named others than were known.
	learnt func([]string)

	mu        sync.Mutex
	addresses []string
}

// A dialError says that no server could be reached, and so that nothing was sent.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func (s *servers) known() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.addresses)
}

// dial returns a connection to the first server that completes a handshake, which one that is frozen does not.
func (s *servers) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	addresses := s.known()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		address string
		conn    net.Conn
		err     error
	}
	attempts := make(chan attempt, len(addresses))
	var first error
	for started, ended := 0, 0; ended < len(addresses); {
		if started < len(addresses) {
			go func(address string) {
				conn, err := s.greet(ctx, address, 10*time.Second) // one that is starting holds its connections until it has its certificate
				attempts <- attempt{address, conn, err}
			}(addresses[started])
			started++
		}
		select {
		case <-time.After(headStart):
		case result := <-attempts:
			if ended++; result.err != nil {
				first = cmp.Or(first, result.err)
				continue
			}
			go func() {
				for range started - ended {
					if late := <-attempts; late.err == nil {
						_ = late.conn.Close()
					}
				}
			}()
			s.prefer(result.address)
			return watchedConn{result.conn, s, result.address}, nil
		}
	}
	return nil, dialError{first}
}

// directly probes quiet connections, because a server that has lost its power sends no reset.
var directly = &net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}}

func (s *servers) greet(ctx context.Context, address string, patience time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	raw, err := s.connect(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, s.trust.tls())
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	s.trust.learn(conn.ConnectionState())
	return conn, nil
}

// quietFor is how long a server may say nothing before it is asked whether it is alive, and then has to answer.
const quietFor = 3 * time.Second

// A watchedConn is closed if its server freezes while there are others. The kernel of a frozen one still answers keep-alives.
type watchedConn struct {
	net.Conn
	servers *servers
	address string
}

func (c watchedConn) Read(p []byte) (int, error) {
	ctx, heard := context.WithCancel(context.Background())
	defer heard()
	defer time.AfterFunc(quietFor, func() { c.probe(ctx) }).Stop()
	count, err := c.Conn.Read(p)
	if errors.Is(err, net.ErrClosed) {
		err = errSilent // a request whose own context has closed it reports that
	}
	return count, err
}

var errSilent = errors.New("it has stopped answering")

func (c watchedConn) probe(ctx context.Context) {
	for len(c.servers.known()) > 1 {
		conn, err := c.servers.greet(ctx, c.address, quietFor)
		if err == nil {
			_ = conn.Close()
		} else if ctx.Err() == nil {
			_ = c.Close()
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(quietFor):
		}
	}
}

func (s *servers) prefer(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addresses = append([]string{address}, slices.DeleteFunc(s.addresses, func(other string) bool { return other == address })...)
}

// learn adds the servers that the cluster names.
func (s *servers) learn(named []string) {
	s.mu.Lock()
	known := len(s.addresses)
	for _, address := range named {
		if !slices.Contains(s.addresses, address) {
			s.addresses = append(s.addresses, address)
		}
	}
	grown := len(s.addresses) > known
	s.mu.Unlock()
	if grown && s.learnt != nil {
		s.learnt(named)
	}
}
