//go:build linux

package process

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/driver"
)

// mountPoints is the ledger of the empty files and directories that we create on
// the host, because a file can be mounted only over one that exists. Each is
// removed with the last instance that needs it.
type mountPoints struct {
	path string
	mu   sync.Mutex
}

// users maps each path that we created to the instances that need it.
type users map[string][]string

func (m *mountPoints) load() users {
	ledger, _ := atomicfile.Load[users](m.path)
	if ledger == nil {
		return users{}
	}
	return ledger
}

func (m *mountPoints) claim(id string, binds []driver.Bind) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	ledger, changed := m.load(), false
	for _, bind := range binds {
		for path := bind.Target; path != "/"; path = filepath.Dir(path) {
			_, err := os.Lstat(path)
			if (errors.Is(err, fs.ErrNotExist) || ledger[path] != nil) && !slices.Contains(ledger[path], id) {
				ledger[path], changed = append(ledger[path], id), true
			}
		}
	}
	if changed {
		if err := atomicfile.Save(m.path, ledger, atomicfile.SurvivePowerCut); err != nil {
			return err
		}
	}
	for _, bind := range binds {
		if _, err := os.Lstat(bind.Target); err == nil {
			continue
		}
		err := os.MkdirAll(filepath.Dir(bind.Target), 0o755)
		if err == nil && bind.Dir {
			err = os.Mkdir(bind.Target, 0o755)
		} else if err == nil {
			err = os.WriteFile(bind.Target, nil, 0o644)
		}
		if err != nil {
			return fmt.Errorf("make a place for the file %s: %w", bind.Target, err)
		}
	}
	return nil
}

func (m *mountPoints) release(id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	ledger, changed := m.load(), false
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(ledger))) { // children first
		at := slices.Index(ledger[path], id)
		if at < 0 {
			continue
		}
		if ledger[path], changed = slices.Delete(ledger[path], at, at+1), true; len(ledger[path]) > 0 {
			continue
		}
		delete(ledger, path)
		// What someone has since put content in is theirs.
		if info, err := os.Lstat(path); err == nil && (info.IsDir() || info.Size() == 0) {
			_ = os.Remove(path)
		}
	}
	if !changed {
		return nil
	}
	return atomicfile.Save(m.path, ledger, atomicfile.SurviveCrash)
}
