//go:build linux

package agent

import (
	"bufio"
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/logs"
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
		return api.Problemf(http.StatusNotFound, "the log of the instance %s is not kept any more; `hostler events %[1]s` may still say how it ended", id)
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

// serveLog sends only one run, unless that is zero.
func (a *Agent) serveLog(w http.ResponseWriter, r *http.Request, id, dir string, only pastRun) error {
	query := r.URL.Query()
	tail, _ := strconv.Atoi(query.Get("tail"))
	since, _ := time.Parse(time.RFC3339Nano, query.Get("since"))
	reader, err := logs.NewReader(dir, tail)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	buffered := bufio.NewWriterSize(w, 32<<10)
	lines := json.NewEncoder(buffered)
	emit := func(line api.LogLine) error {
		if line.Time.Before(since) {
			return nil
		}
		return lines.Encode(line)
	}
	flush := func() {
		_ = buffered.Flush()
		_ = http.NewResponseController(w).Flush()
	}
	switch {
	case !only.Until.IsZero():
		err = logs.Between(dir, only.From, only.Until, tail, emit)
	case query.Get("follow") == "true":
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_ = a.await(r.Context(), func() bool { return a.workers[id] == nil || a.statuses[id].Gone || a.statuses[id].State.Finished() })
		}()
		err = reader.Follow(r.Context(), ended, emit, flush)
	default:
		err = reader.Drain(emit)
	}
	if flush(); err != nil {
		panic(http.ErrAbortHandler) // the client must not take a broken stream for a whole one
	}
	return nil
}
