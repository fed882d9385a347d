//go:build linux

package agent

import (
	"errors"
	"io/fs"
	"net/http"
	"path"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/link"
)

// withFiles calls do with the file that a request names.
func (t target) withFiles(w http.ResponseWriter, r *http.Request, do func(files driver.Files, w http.ResponseWriter, file string) error) error {
	file := r.URL.Query().Get("path")
	if !path.IsAbs(file) {
		file = "/" + file
	}
	return link.Streaming(w, r, func(w http.ResponseWriter) error {
		files, err := t.driver().Files(t.worker.instance, t.status.PID)
		if paused := t.requireUnpaused(); paused != nil {
			return paused
		} else if err == nil {
			err = do(files, w, file)
		}
		if problem, failed := errors.AsType[*api.Problem](driver.FileProblem(err)); failed {
			return api.Problemf(problem.Status, "%s: %v", t.assignment.Name(), problem)
		}
		return nil
	})
}

func (t target) download(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-tar")
	return t.withFiles(w, r, func(files driver.Files, w http.ResponseWriter, file string) error {
		return files.Pack(r.Context(), w, file)
	})
}

func (t target) upload(w http.ResponseWriter, r *http.Request) error {
	return answerNothing(w, t.withFiles(w, r, func(files driver.Files, _ http.ResponseWriter, file string) error {
		return files.Unpack(r.Context(), r.Body, file)
	}))
}

func (t target) readFile(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/octet-stream")
	return t.withFiles(w, r, func(files driver.Files, w http.ResponseWriter, file string) error {
		return files.Read(r.Context(), w, file)
	})
}

func (t target) writeFile(w http.ResponseWriter, r *http.Request) error {
	var mode *fs.FileMode
	if parsed, err := api.ParseFileMode(r.URL.Query().Get("mode")); err == nil {
		mode = new(fs.FileMode(parsed))
	}
	return answerNothing(w, t.withFiles(w, r, func(files driver.Files, _ http.ResponseWriter, file string) error {
		return files.Write(r.Context(), r.Body, file, mode)
	}))
}
