//go:build linux

package dhcp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/hostler/hostler/internal/namespace"
)

// What a guest can make the server do. The kernel drops what does not fit in the queue.
const (
	largestRequest = 1500
	queueSize      = 16 << 10
	mostPerSecond  = 50
)

const retryInterval = 250 * time.Millisecond

type server struct {
	Offer
	socket *os.File
	// to is everyone on the link.
	to   unix.SockaddrLinklayer
	stop context.CancelFunc
}

// Serve answers on the offer's link, or on a later one of that name. It keeps the namespace alive until it is closed.
func Serve(offer Offer) (io.Closer, error) {
	s := &server{Offer: offer, to: unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP)), Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255},
	}}
	err := offer.check()
	if err == nil {
		err = namespace.InNet(offer.Namespace, s.open)
	}
	if err != nil {
		return nil, fmt.Errorf("serve DHCP on %s: %w", offer.Link, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.run(ctx)
	return s, nil
}

func (s *server) Close() error {
	s.stop()
	return s.socket.Close()
}

func (s *server) open() error {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.socket = os.NewFile(uintptr(fd), "dhcp")
	filter := &unix.SockFprog{Len: uint16(len(onlyRequests)), Filter: &onlyRequests[0]}
	if err = errors.Join(unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, queueSize), s.bind(fd)); err != nil {
		s.socket.Close()
	}
	return err
}

// bind looks the link up in the socket's namespace, whichever the thread is in.
func (s *server) bind(fd int) error {
	request, err := unix.NewIfreq(s.Link)
	if err == nil {
		err = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request)
	}
	if err != nil {
		return err
	}
	s.to.Ifindex = int(request.Uint32())
	return unix.Bind(fd, &s.to)
}

// control keeps the descriptor from being closed, and reused, during do.
func (s *server) control(do func(fd int) error) error {
	raw, err := s.socket.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) { failure = do(int(fd)) })
	return errors.Join(err, failure)
}

func (s *server) run(ctx context.Context) {
	pace := rate.NewLimiter(mostPerSecond, mostPerSecond)
	for packet := make([]byte, largestRequest); pace.Wait(ctx) == nil; {
		size, err := s.socket.Read(packet)
		if err != nil {
			s.awaitLink(ctx)
		} else if reply := s.answer(unwrap(packet[:size])); reply != nil {
			_ = s.control(func(fd int) error { return unix.Sendto(fd, wrap(s.Gateway, reply), 0, &s.to) }) // the client asks again
		}
	}
}

// awaitLink follows a repair, in which the link goes down or is replaced. While it is down, each read fails anew.
func (s *server) awaitLink(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryInterval):
			if s.control(s.bind) == nil {
				return
			}
		}
	}
}
