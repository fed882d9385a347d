//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// devices returns the paths in /dev of the devices that a pattern in /sys matches, by what the matched file says.
func devices(pattern string) map[string]string {
	found := map[string]string{}
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		found[strings.TrimSpace(string(content))] = "/dev/" + filepath.Base(filepath.Dir(path))
	}
	return found
}

const driveSerials = "/sys/block/*/serial"

// awaitDevice polls, for the kernel finds devices in its own time and there may be no udev to tell.
func awaitDevice(pattern, name string) string {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		if path := devices(pattern)[name]; path != "" {
			if _, err := os.Stat(path); err == nil {
				return path
			}
		}
		time.Sleep(pause)
	}
}

func awaitDrive(serial string) string { return awaitDevice(driveSerials, serial) }

func openPort(name string) (*os.File, error) {
	return os.OpenFile(awaitDevice("/sys/class/virtio-ports/*/name", name), os.O_RDWR, 0)
}

// A visit is the agent's port for as long as one node is connected to it.
type visit struct {
	port *os.File
	// begun is set with the first byte. Until then, that nobody is connected is no end.
	begun  bool
	closed atomic.Bool
	// using is held to read or write, so that Close can wait for those to end.
	using sync.RWMutex
}

func (v *visit) Read(p []byte) (count int, err error) {
	v.using.RLock()
	defer v.using.RUnlock()
	raw, err := v.port.SyscallConn()
	if err != nil || v.closed.Load() {
		return 0, io.EOF
	}
	if waitErr := raw.Read(func(fd uintptr) bool {
		count, err = unix.Read(int(fd), p)
		return !errors.Is(err, unix.EAGAIN) && (count != 0 || v.begun)
	}); waitErr != nil || count <= 0 {
		return 0, io.EOF
	}
	v.begun = true
	return count, nil
}

func (v *visit) Write(p []byte) (int, error) {
	v.using.RLock()
	defer v.using.RUnlock()
	if v.closed.Load() {
		return 0, io.ErrClosedPipe
	}
	return v.port.Write(p)
}

func (v *visit) Close() error {
	if !v.closed.Swap(true) {
		_ = v.port.SetDeadline(time.Now())
	}
	return nil
}

// end leaves the port ready for the next visit.
func (v *visit) end() {
	_ = v.Close()
	v.using.Lock()
	defer v.using.Unlock()
	_ = v.port.SetDeadline(time.Time{})
}
