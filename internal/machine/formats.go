//go:build linux

package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/store"
)

// records matches what atomicfile.Save writes into a data directory, and nothing that a workload can write.
var records = []string{
	"*.json", "networks/*.json", "images/records/*", "volumes/*/record.json", "moulds/*/*.json",
	"instances/*/*.json", "instances/*/vm/hardware.json", "instances/*/kept/*/*.json",
}

// checkRecords comes before anything is written. It refuses a directory that a newer release has written to, and names the records that are damaged.
func (d *dataDir) checkRecords(log *slog.Logger) error {
	for _, pattern := range records {
		names, _ := fs.Glob(os.DirFS(d.path), pattern)
		for _, name := range names {
			_, err := atomicfile.Load[json.RawMessage](d.file(name))
			if errors.Is(err, atomicfile.ErrNewer) {
				return fmt.Errorf("%w; nothing has been changed", err)
			}
			// Other JSON, such as admin.json, has no format. A .new file is a write that was cut short.
			if err == nil || path.Ext(name) == ".new" {
				continue
			}
			if content, err := os.ReadFile(d.file(name)); !errors.Is(err, fs.ErrNotExist) && !json.Valid(content) {
				log.Warn("a file is damaged, and what it recorded is lost; no volume or disk is deleted for that", "file", d.file(name))
			}
		}
	}
	// Opening etcd changes its files, so what its rows may be is noted beside it.
	if id, err := d.loadIdentity(); err == nil && id.StateFormat > store.Format {
		return fmt.Errorf("cannot read the cluster's state in %s: %w; nothing has been changed", d.path, atomicfile.ErrNewer)
	}
	return nil
}
