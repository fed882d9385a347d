// Package atomicfile keeps small files that are replaced whole or not at all.
package atomicfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Durability says what a write must outlive.
type Durability bool

const (
	// SurviveCrash outlives the process. After a power cut the file may be old or empty.
	SurviveCrash Durability = false
	// SurvivePowerCut is on the disk when the write returns.
	SurvivePowerCut Durability = true
)

// Write replaces the file at path with data, readable by its owner alone.
// One path must not be written from two places at once.
func Write(path string, data []byte, durability Durability) error {
	temporary := path + ".new"
	_ = os.Remove(temporary) // one that was left behind would keep its permissions
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil && durability == SurvivePowerCut {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
		return err
	}
	if durability == SurviveCrash {
		return nil
	}
	return Sync(filepath.Dir(path))
}

// Sync puts a file's content, or a directory's entries, on the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Format is the version of the records that Save writes.
const Format = 1

// ErrNewer marks a record that a later release wrote.
var ErrNewer = errors.New("it was written by a newer Hostler; run that version")

type record[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// Save writes value as a JSON record that carries its format version.
func Save[T any](path string, value T, durability Durability) error {
	data, err := Encode(value)
	if err != nil {
		return err
	}
	return Write(path, data, durability)
}

// Encode returns what Save writes.
func Encode[T any](value T) ([]byte, error) {
	data, err := json.Marshal(record[T]{Format: Format, Value: value})
	return append(data, '\n'), err
}

// Load reads a record that Save wrote.
func Load[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	return Decode[T](path, data)
}

// Decode is Load for a file that has been read.
func Decode[T any](path string, data []byte) (value T, err error) {
	var stored record[json.RawMessage]
	if err = json.Unmarshal(data, &stored); err == nil {
		if stored.Format > Format {
			return value, fmt.Errorf("cannot read %s: %w", path, ErrNewer)
		}
		err = json.Unmarshal(stored.Value, &value)
	}
	if err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}
