//go:build linux

package agent

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/supervisor"
)

// A logShelf is a directory with the last few logs that have outlasted their instances.
type logShelf struct {
	name string
	kept int
}

// Those that have failed are kept apart, so that neither a rollback nor a rollout takes the evidence with it.
var (
	failedLogs   = logShelf{"last-logs", 10}
	replacedLogs = logShelf{"replaced-logs", 20}
)

// A pastRun is the part of the log that a process has written, which has ended and is to be followed by another.
type pastRun struct {
	// Started tells one process from the next.
	Started time.Time `json:"started"`
	From    time.Time `json:"from,omitzero"`
	Until   time.Time `json:"until"`
}

// closeRun notes where the output of a process has ended. The supervisor tells of an exit only once that is in the log.
func (w *worker) closeRun(process supervisor.Process) {
	if last := w.record.PastRun; process.PID != 0 && !process.Started.Equal(last.Started) {
		w.record.PastRun = pastRun{Started: process.Started, From: last.Until, Until: time.Now()}
		_ = w.save() // starting saves it again, and reports a failure
	}
}

// keepLog links the log of an instance that is about to be removed. A log is not worth failing for.
func (w *worker) keepLog(shelf logShelf) {
	dir, source := filepath.Join(w.agent.config.Dir, shelf.name), supervisor.LogDir(w.instance.Dir)
	files, _ := os.ReadDir(source)
	_ = os.MkdirAll(filepath.Join(dir, w.instance.ID), 0o700)
	for _, file := range files {
		if file.Type().IsRegular() {
			_ = os.Link(filepath.Join(source, file.Name()), filepath.Join(dir, w.instance.ID, file.Name()))
		}
	}
	entries, _ := os.ReadDir(dir)
	var kept []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			kept = append(kept, info)
		}
	}
	slices.SortFunc(kept, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range kept[min(len(kept), shelf.kept):] {
		_ = os.RemoveAll(filepath.Join(dir, old.Name()))
	}
}

// logs serves the log of an instance, or what has been kept of it.
func (a *Agent) logs(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	for _, shelf := range []logShelf{failedLogs, replacedLogs} {
		kept := filepath.Join(a.config.Dir, shelf.name, filepath.Base(id))
		if _, err := os.Stat(kept); err == nil {
			return a.serveLog(w, r, id, kept, pastRun{})
		}
	}
	if r.URL.Query().Get("gone") == "true" { // so there is no use in waiting for its assignment
		return api.Problemf(http.StatusNotFound, "the log of the instance %s is not kept any more", id)
	}
	found, err := a.find(r.Context(), id)
	if err != nil {
		return err
	}
	var stored record
	if r.URL.Query().Get("previous") == "true" {
		if stored, err = loadFrom[record](a.disk, found.worker.recordPath()); err != nil { // the one in memory is its goroutine's
			return err
		}
	}
	return a.serveLog(w, r, id, supervisor.LogDir(found.worker.instance.Dir), stored.PastRun)
}
