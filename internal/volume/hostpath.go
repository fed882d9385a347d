//go:build linux

package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrLink says that a path leads through a symbolic link.
var ErrLink = errors.New("it leads through a symbolic link")

// PinHost returns a path at which a file or a directory of the node stays, whatever is done to the names on the way there.
// It follows no symbolic link, and what is mounted below does not come along.
func (s *Store) PinHost(instance, name string) (pin string, dir bool, err error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, filepath.Clean(name), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) {
		return "", false, ErrLink
	} else if err != nil {
		return "", false, err
	}
	found := os.NewFile(uintptr(fd), name)
	defer found.Close()
	info, err := found.Stat()
	if err = errors.Join(err, os.MkdirAll(s.pinsOf(instance), 0o700)); err != nil {
		return "", false, err
	}
	if pin, err = makePin(s.pinsOf(instance), info.IsDir()); err != nil {
		return "", false, err
	}
	if err := unix.Mount(fmt.Sprint("/proc/self/fd/", fd), pin, "", unix.MS_BIND, ""); err != nil {
		return "", false, err
	}
	// Or removing the pin would unmount what the node mounts below the path later.
	return pin, info.IsDir(), unix.Mount("", pin, "", unix.MS_PRIVATE, "")
}

func makePin(in string, dir bool) (string, error) {
	if dir {
		return os.MkdirTemp(in, "")
	}
	file, err := os.CreateTemp(in, "")
	if err != nil {
		return "", err
	}
	return file.Name(), file.Close()
}
