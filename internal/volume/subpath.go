//go:build linux

package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

// pinsOf is not in the instance's own directory, so that deleting that can never reach into a volume.
func (s *Store) pinsOf(instance string) string { return filepath.Join(s.dir, ".subpaths", instance) }

// Pin returns a path at which a directory inside a copy's stays, whatever its users do to the names on the way there.
// One that is missing is made for the given owner.
func (s *Store) Pin(instance, dir, subpath string, uid, gid int) (string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	made := "."
	for name := range strings.SplitSeq(path.Clean(subpath), "/") {
		if made = path.Join(made, name); root.Mkdir(made, 0o755) == nil {
			err = cmp.Or(err, root.Lchown(made, uid, gid))
		}
	}
	found, failure := root.OpenFile(made, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if failure != nil {
		return "", fmt.Errorf("the subpath %s is not a directory inside the volume: %w", subpath, errors.Unwrap(failure))
	}
	defer found.Close()
	if err := cmp.Or(err, os.MkdirAll(s.pinsOf(instance), 0o700)); err != nil {
		return "", err
	}
	pin, err := os.MkdirTemp(s.pinsOf(instance), "")
	if err != nil {
		return "", err
	}
	return pin, unix.Mount(fmt.Sprint("/proc/self/fd/", found.Fd()), pin, "", unix.MS_BIND, "")
}

// Unpin undoes an instance's Pins.
func (s *Store) Unpin(instance string) error {
	pins, err := os.ReadDir(s.pinsOf(instance))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, pin := range pins {
		name := filepath.Join(s.pinsOf(instance), pin.Name())
		err = cmp.Or(err, namespace.Unmount(name), os.Remove(name))
	}
	return cmp.Or(err, os.Remove(s.pinsOf(instance)))
}
