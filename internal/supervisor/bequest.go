//go:build linux

package supervisor

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/memfile"
)

// A bequest is the descriptors that outlive exec. No child may be started while it has any.
type bequest struct {
	fds []int
	err error
}

// add returns a copy of a descriptor, or 0 if that is nil or closed.
func (b *bequest) add(open syscall.Conn) (copied int) {
	raw, err := open.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if number, err := unix.Dup(int(fd)); err != nil {
			b.err = err
		} else {
			copied, b.fds = number, append(b.fds, number)
		}
	})
	return copied
}

// write keeps it off the disk, which may be full, and must not get the keys of the routes.
func (b *bequest) write(h handover) (int, error) {
	encoded, err := json.Marshal(h)
	if err != nil {
		return 0, err
	}
	file, err := memfile.New("handover", encoded)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	copied := b.add(file)
	return copied, b.err
}

// forget leaves descriptors to the caller.
func (b *bequest) forget(fds ...int) {
	b.fds = slices.DeleteFunc(b.fds, func(fd int) bool { return slices.Contains(fds, fd) })
}

func (b *bequest) close() { closeAll(b.fds) }

// inherit returns nil for 0.
func inherit(fd int) *os.File {
	if fd == 0 {
		return nil
	}
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "inherited")
}

func listenerOf(fd int) (*net.UnixListener, error) {
	socket := inherit(fd)
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if local, ok := listener.(*net.UnixListener); ok || err != nil {
		return local, err
	}
	return nil, errors.Join(unix.ENOTSOCK, listener.Close())
}
