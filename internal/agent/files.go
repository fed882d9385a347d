//go:build linux

package agent

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"

	"github.com/hostler/hostler/internal/link"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/tarcopy"
)

// inRoot runs do inside the instance's root, so that its links cannot lead to the host's files.
func (t target) inRoot(r *http.Request, do func(file string, owner *tarcopy.Owner) error) error {
	file := r.URL.Query().Get("path")
	if !path.IsAbs(file) {
		file = "/" + file
	}
	root, user, err := t.driver().Root(t.worker.instance, t.status.PID)
	if err == nil {
		err = namespace.InRoot(root, func() error { return do(file, &tarcopy.Owner{UID: int(user.UID), GID: int(user.GID)}) })
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return api.Problemf(http.StatusNotFound, "%s: %v", t.assignment.Name(), err)
	case errors.Is(err, unix.EBUSY):
		return api.Problemf(http.StatusConflict, "%s: %v; Hostler provides that file, so change it in the blueprint", t.assignment.Name(), err)
	}
	return api.Problemf(http.StatusConflict, "%s: %v", t.assignment.Name(), err)
}

func (t target) download(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-tar")
	body := &startedWriter{Writer: w}
	err := t.inRoot(r, func(file string, _ *tarcopy.Owner) error { return tarcopy.Pack(body, file) })
	if err != nil && body.started {
		panic(http.ErrAbortHandler)
	}
	return err
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(p []byte) (int, error) {
	w.started = true
	return w.Writer.Write(p)
}

func (t target) upload(w http.ResponseWriter, r *http.Request) error {
	err := t.inRoot(r, func(file string, owner *tarcopy.Owner) error { return tarcopy.Unpack(r.Body, file, owner) })
	_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would see a broken pipe instead of the answer
	return answerNothing(w, err)
}

func (t target) readFile(w http.ResponseWriter, r *http.Request) error {
	var content *os.File
	if err := t.inRoot(r, func(file string, _ *tarcopy.Owner) (err error) {
		content, err = tarcopy.OpenFile(file)
		return err
	}); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	link.SendBlob(w, content)
	return nil
}

func (t target) writeFile(w http.ResponseWriter, r *http.Request) error {
	var mode *fs.FileMode
	if parsed, err := api.ParseFileMode(r.URL.Query().Get("mode")); err == nil {
		mode = new(fs.FileMode(parsed))
	}
	err := t.inRoot(r, func(file string, owner *tarcopy.Owner) error { return tarcopy.WriteFile(file, mode, r.Body, owner) })
	_, _ = io.Copy(io.Discard, r.Body) // as in upload
	return answerNothing(w, err)
}
