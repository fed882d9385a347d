//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/internal/namespace"
)

// A Net is the network namespace of a host or an instance, in which the test opens sockets of its own.
type Net struct {
	t    testing.TB
	path string
}

// NetOf returns the network of a process.
func NetOf(t testing.TB, pid int) Net { return Net{t, fmt.Sprintf("/proc/%d/ns/net", pid)} }

// Do runs a function in the network.
func (n Net) Do(do func() error) error { return namespace.InNet(n.path, do) }

// Dial connects from the network.
func (n Net) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens on TCP until the test ends.
func (n Net) Listen(address string) (listener net.Listener) {
	n.t.Helper()
	Check(n.t, n.Do(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenPacket listens on UDP until the test ends.
func (n Net) ListenPacket(address string) (conn net.PacketConn) {
	n.t.Helper()
	Check(n.t, n.Do(func() (err error) {
		conn, err = net.ListenPacket("udp4", address)
		return err
	}))
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Echo answers every message to an address, on TCP and UDP, with "NAME SOURCE".
func (n Net) Echo(name, address string) {
	n.t.Helper()
	reply := func(from net.Addr) []byte {
		source, _, _ := net.SplitHostPort(from.String())
		return []byte(name + " " + source)
	}
	listener, packets := n.Listen(address), n.ListenPacket(address)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				for buffer := make([]byte, 64); ; _, _ = conn.Write(reply(conn.RemoteAddr())) {
					if _, err := conn.Read(buffer); err != nil {
						return
					}
				}
			}(conn)
		}
	}()
	go func() {
		for buffer := make([]byte, 64); ; {
			_, from, err := packets.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = packets.WriteTo(reply(from), from)
		}
	}()
}

// Silence is how long nothing must come back for a packet to count as dropped.
const Silence = 400 * time.Millisecond

// Ask sends a message to an Echo on an open connection, and returns its answer.
func Ask(conn net.Conn, patience time.Duration) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write([]byte("?")); err != nil {
		return "", err
	}
	buffer := make([]byte, 256)
	count, err := conn.Read(buffer)
	return string(buffer[:count]), err
}

// Try asks an Echo on a new connection.
func (n Net) Try(network, address string, patience time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := n.Dial(ctx, network, address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return Ask(conn, patience)
}

// Reaches checks that an Echo answers the first attempt, and returns its name and the source that it saw.
func (n Net) Reaches(network, address string) (name, source string) {
	n.t.Helper()
	answer, err := n.Try(network, address, Patience/6)
	if err != nil {
		n.t.Fatalf("%s %s does not answer: %v", network, address, err)
	}
	name, source, _ = strings.Cut(answer, " ")
	return name, source
}

// Dropped checks that nothing at all comes back from an address.
func (n Net) Dropped(network, address string) {
	n.t.Helper()
	if answer, err := n.Try(network, address, Silence); !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) {
		n.t.Fatalf("%s %s was not dropped: %q, %v", network, address, answer, err)
	}
}

// Transport returns an HTTP transport that makes a new connection from the network for each request.
func (n Net) Transport() *http.Transport {
	return &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}
}

// Get returns the page at a URL.
func (n Net) Get(url string) (string, error) { return n.GetWithin(url, Patience/6) }

// GetWithin is Get for a page that may be dropped.
func (n Net) GetWithin(url string, patience time.Duration) (string, error) {
	response, err := (&http.Client{Transport: n.Transport(), Timeout: patience}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	return string(page), errors.Join(err, Unless(response.StatusCode == http.StatusOK, "%s answered %s", url, response.Status))
}

// Page is Get for a page that must answer.
func (n Net) Page(url string) string {
	n.t.Helper()
	page, err := n.Get(url)
	Check(n.t, err)
	return page
}
