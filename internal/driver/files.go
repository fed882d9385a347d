//go:build linux

package driver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/tarcopy"
)

// Files is an instance's files, by absolute path. What is written belongs to the instance's user.
type Files interface {
	// Pack writes a tar of a file or a directory, and Unpack takes one.
	Pack(ctx context.Context, to io.Writer, path string) error
	Unpack(ctx context.Context, from io.Reader, path string) error
	Read(ctx context.Context, to io.Writer, path string) error
	// Write replaces one file. A nil mode keeps its own.
	Write(ctx context.Context, from io.Reader, path string, mode *fs.FileMode) error
}

// A Tree is the Files under a root of this machine. It works inside that, so that links cannot lead out.
type Tree struct {
	Root Root
	User User
	// IDs is set for a confined container, and with it PID while that runs.
	IDs namespace.Range
	PID int
}

func (t Tree) enter(do func() error) error {
	if t.IDs == 0 {
		return namespace.InRoot(string(t.Root), do)
	}
	return namespace.InMappedRoot(string(t.Root), t.PID, t.IDs, do)
}

func (t Tree) owner() *tarcopy.Owner {
	user := t.User.Outside(t.IDs)
	return &tarcopy.Owner{UID: int(user.UID), GID: int(user.GID)}
}

// Pack implements Files.
func (t Tree) Pack(_ context.Context, to io.Writer, path string) error {
	return t.enter(func() error { return tarcopy.PackMapped(to, path, t.IDs.Inside) })
}

// Unpack implements Files.
func (t Tree) Unpack(_ context.Context, from io.Reader, path string) error {
	return t.enter(func() error { return tarcopy.Unpack(from, path, t.owner()) })
}

// Read implements Files.
func (t Tree) Read(_ context.Context, to io.Writer, path string) error {
	return t.enter(func() error {
		file, err := tarcopy.OpenFile(path)
		if err == nil {
			defer file.Close()
			_, err = io.Copy(to, file)
		}
		return err
	})
}

// Write implements Files.
func (t Tree) Write(_ context.Context, from io.Reader, path string, mode *fs.FileMode) error {
	return t.enter(func() error { return tarcopy.WriteFile(path, mode, from, t.owner()) })
}

// WriteAll writes a blueprint's or a lease's files.
func WriteAll(ctx context.Context, to Files, files map[string]api.File) error {
	for path, file := range files {
		mode, err := api.ParseFileMode(file.Mode)
		if err == nil {
			err = to.Write(ctx, bytes.NewReader(file.Content()), path, new(fs.FileMode(mode)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// FileProblem returns a failure of Files as the API answers it: the file is not found, the archive is bad, or there is a conflict.
func FileProblem(err error) error {
	problem, told := errors.AsType[*api.Problem](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist) || told && problem.Status == http.StatusNotFound:
		return api.Problemf(http.StatusNotFound, "%v", err)
	case errors.As(err, new(tarcopy.MalformedError)) || told && problem.Status == http.StatusUnprocessableEntity:
		return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	case errors.Is(err, unix.EBUSY):
		return api.Problemf(http.StatusConflict, "%v; Hostler provides that file, so change it in the blueprint", err)
	}
	return api.Problemf(http.StatusConflict, "%v", err)
}
