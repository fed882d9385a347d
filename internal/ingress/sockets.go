//go:build linux

package ingress

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

// unacknowledged is how long an instance's node may take none of what is sent before its connection is given up.
const unacknowledged = 30 * time.Second

// A socketSource asks the supervisor for connections, since only root can make a socket in a network's namespace.
type socketSource struct {
	mu   sync.Mutex
	conn *net.UnixConn
}

func (s *socketSource) ask(target Target) (*os.File, error) {
	question, _ := json.Marshal(target)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.conn.Write(question); err != nil {
		return nil, err
	}
	rights := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := s.conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:size]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "instance"), nil
		}
	}
	return nil, errors.New("the supervisor gave no socket")
}

func (s *socketSource) dial(ctx context.Context, target Target) (net.Conn, error) {
	socket, err := s.ask(target)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })()
	var refusal error
	err = raw.Write(func(fd uintptr) (settled bool) {
		if code, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR); code != 0 {
			refusal = unix.Errno(code)
			return true
		}
		_, unconnected := unix.Getpeername(int(fd))
		return unconnected == nil
	})
	if err = errors.Join(err, refusal); err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}

// provideSockets is the supervisor's end. It takes the ingress for a stranger, and returns when that has gone.
func provideSockets(conn *net.UnixConn, allowed func(Target) bool) {
	_ = namespace.OnThread(func() error {
		for question := make([]byte, 2*unix.PathMax); ; {
			size, err := conn.Read(question)
			if err != nil {
				return err
			}
			var target Target
			var rights []byte
			fd := -1
			if json.Unmarshal(question[:size], &target) == nil && allowed(target) {
				if fd = beginConnecting(target); fd >= 0 {
					rights = unix.UnixRights(fd)
				}
			}
			if _, _, err = conn.WriteMsgUnix([]byte{0}, rights, nil); fd >= 0 {
				_ = unix.Close(fd)
			}
			if err != nil {
				return err
			}
		}
	})
}

// beginConnecting moves its thread to the target's network, and returns a socket or -1. It waits for nothing.
func beginConnecting(target Target) int {
	if !target.From.Is4() || !target.To.Addr().Is4() || namespace.EnterNet(target.Namespace) != nil {
		return -1
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // so that targets share the source ports
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(unacknowledged.Milliseconds()))
	if err = unix.Bind(fd, &unix.SockaddrInet4{Addr: target.From.As4()}); err == nil {
		err = unix.Connect(fd, &unix.SockaddrInet4{Addr: target.To.Addr().As4(), Port: int(target.To.Port())})
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}
