//go:build linux

package supervisor

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/logs"
)

var pipes = []struct {
	name   string
	stream logs.Stream
}{{"stdout", logs.Stdout}, {"stderr", logs.Stderr}}

// openPipes makes an instance's named pipes and returns the ends that it
// writes to. They are open for reading too, so that a write without a supervisor
// waits instead of raising SIGPIPE.
func openPipes(dir string) (ends []int, err error) {
	for _, pipe := range pipes {
		path := filepath.Join(dir, pipe.name)
		_ = os.Remove(path)
		// An instance may reopen /dev/stdout as any user. Others cannot enter dir.
		fd := -1
		if err = unix.Mkfifo(path, 0o666); err == nil {
			if err = unix.Chmod(path, 0o666); err == nil {
				fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
			}
		}
		if err != nil {
			closeAll(ends)
			return nil, &os.PathError{Op: "create", Path: path, Err: err}
		}
		ends = append(ends, fd)
	}
	return ends, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// An output copies an instance's pipes to its log.
type output struct {
	log     *logs.Writer
	files   []*os.File
	copying sync.WaitGroup
}

func copyOutput(dir string, logSize int64) *output {
	o := &output{log: logs.NewWriter(LogDir(dir), logSize)}
	for _, pipe := range pipes {
		if file, err := os.OpenFile(filepath.Join(dir, pipe.name), os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
			o.files = append(o.files, file)
			o.copying.Go(func() { o.copy(file, pipe.stream) })
		}
	}
	return o
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copy borrows a buffer only while there is something to read, so a quiet instance holds none.
func (o *output) copy(pipe *os.File, stream logs.Stream) {
	raw, err := pipe.SyscallConn()
	for ended := false; err == nil && !ended; {
		err = raw.Read(func(fd uintptr) bool {
			buffer, _ := buffers.Get().(*[64 << 10]byte)
			defer buffers.Put(buffer)
			count, err := unix.Read(int(fd), buffer[:])
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if ended = count <= 0; !ended {
				_ = o.log.Write(stream, buffer[:count]) // a full disk loses output, and never stalls the instance
			}
			return true
		})
	}
}

// finish waits for the last output. Children that outlive the main process get a moment only.
func (o *output) finish() {
	for _, file := range o.files {
		_ = file.SetReadDeadline(time.Now().Add(time.Second))
	}
	o.copying.Wait()
	for _, file := range o.files {
		_ = file.Close()
	}
	o.log.Close()
}
