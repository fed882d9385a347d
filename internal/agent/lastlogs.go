//go:build linux

package agent

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostler/hostler/internal/supervisor"
)

// keptLogs is how many logs of failed instances outlast them, so that a rollback does not take the evidence with it.
const keptLogs = 10

func (a *Agent) lastLogsDir() string { return filepath.Join(a.config.Dir, "last-logs") }

// keepLog links the log of an instance that is about to be removed. A log is not worth failing for.
func (w *worker) keepLog() {
	dir, source := w.agent.lastLogsDir(), supervisor.LogDir(w.instance.Dir)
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
	for _, old := range kept[min(len(kept), keptLogs):] {
		_ = os.RemoveAll(filepath.Join(dir, old.Name()))
	}
}

// logs serves the log of an instance, or what has been kept of it.
func (a *Agent) logs(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	kept := filepath.Join(a.lastLogsDir(), filepath.Base(id))
	if _, err := os.Stat(kept); err == nil {
		return a.serveLog(w, r, id, kept)
	}
	found, err := a.find(r.Context(), id)
	if err != nil {
		return err
	}
	return a.serveLog(w, r, id, supervisor.LogDir(found.worker.instance.Dir))
}
