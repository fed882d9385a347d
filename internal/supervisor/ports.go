//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
)

// ports holds a socket on each published port. The kernel's rules take the
// traffic before it gets there; the socket only keeps others from binding a port
// on which they would hear nothing, and tells us if one already has.
type ports struct {
	mu   sync.Mutex
	held map[Port]io.Closer
}

// hold releases all other ports, and says of each wanted one why it cannot be had.
func (p *ports) hold(wanted []Port) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for port, socket := range p.held {
		if !slices.Contains(wanted, port) {
			_ = socket.Close()
			delete(p.held, port)
		}
	}
	refusals := make([]string, len(wanted))
	for i, port := range wanted {
		if p.held[port] != nil {
			continue
		}
		if socket, err := bind(port); err != nil {
			refusals[i] = err.Error()
		} else {
			p.held[port] = socket
		}
	}
	return refusals
}

func (p *ports) all() []Port {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.held))
}

// probe is hold without the holding. A port that we hold on any address counts as free.
func (p *ports) probe(wanted []Port) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	refusals := make([]string, len(wanted))
	for i, port := range wanted {
		socket, err := bind(port)
		if err == nil {
			_ = socket.Close()
			continue
		}
		refusals[i] = err.Error()
		for held := range p.held {
			if errors.Is(err, errInUse) && held.Port == port.Port && held.Protocol == port.Protocol {
				refusals[i] = ""
			}
		}
	}
	return refusals
}

var errInUse = errors.New("already in use")

func bind(port Port) (socket io.Closer, err error) {
	address := net.JoinHostPort(port.Address, strconv.Itoa(port.Port))
	if port.Protocol == api.UDP {
		socket, err = net.ListenPacket("udp4", address)
	} else {
		socket, err = listenAndTurnAway(address)
	}
	name := api.Publish{Address: port.Address, Port: port.Port, Protocol: port.Protocol}.NodePort()
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("port %s is %w by another program; `ss -lntup` shows which; stop it, or publish another port", name, errInUse)
	case errors.Is(err, unix.EADDRNOTAVAIL): // it is another node's
		return io.NopCloser(nil), nil
	}
	return socket, err
}

func listenAndTurnAway(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp4", address)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return listener, nil
}
