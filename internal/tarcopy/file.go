package tarcopy

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// WriteFile replaces one file, whole or not at all, and makes the directories above it. A nil mode keeps the file's own, or is 0644.
func WriteFile(path string, mode *fs.FileMode, content io.Reader, owner *Owner) error {
	if strings.HasSuffix(path, "/") {
		return fmt.Errorf("%s names a directory; add the file's name", path)
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if err := makeParents(filepath.Dir(path), owner); err != nil {
		return err
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, ModTime: time.Now()}
	if mode != nil {
		header.Mode = int64(mode.Perm())
	}
	return unpacker{owner: owner, imposes: mode != nil}.file(path, header, content)
}

func makeParents(dir string, owner *Owner) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := makeParents(filepath.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) {
		return nil // another write has been quicker
	} else if err != nil || owner == nil {
		return err
	}
	return os.Lchown(dir, owner.UID, owner.GID)
}

// OpenFile opens a regular file. It refuses a pipe or a device, whose opening could hang or have effects.
func OpenFile(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
