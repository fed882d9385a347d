package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostler/hostler/api"
)

// PlainContext is the name of the one context in a file that has the form of admin.json.
const PlainContext = "default"

const maxConfigFile = 4 << 20

// A ConfigFile holds a named context for each cluster, or for each of several credentials of one.
type ConfigFile struct {
	// Current names the context that is used unless another is asked for.
	Current  string            `json:"current,omitempty"`
	Contexts map[string]Config `json:"contexts"`
	// Path is where the file is.
	Path string `json:"-"`
	// Plain says that it has the form of admin.json, which it keeps for as long as PlainContext is all that it holds.
	Plain bool `json:"-"`
}

// ReadConfigFile reads a file of contexts, or one in the form of admin.json. An empty file has no contexts.
func ReadConfigFile(path string) (ConfigFile, error) {
	file := ConfigFile{Path: path, Contexts: map[string]Config{}}
	source, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return file, fmt.Errorf("%w; use sudo, or `hostler login`, or set %s to a copy of your own", err, ConfigVariable)
	}
	if err != nil {
		return file, err
	}
	defer source.Close()
	data, err := io.ReadAll(io.LimitReader(source, maxConfigFile+1))
	if err != nil {
		return file, err
	}
	if err := file.decode(data); err != nil {
		return file, fmt.Errorf("%s is not a client configuration: %w; copy %s from the server's data directory, or remove it and run `hostler login`", path, err, AdminFile)
	}
	return file, nil
}

func (f *ConfigFile) decode(data []byte) error {
	if len(data) > maxConfigFile {
		return errors.New("it is over 4 MiB")
	}
	if data, _, _ = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data); len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	var either struct {
		Config
		ConfigFile
	}
	if err := json.Unmarshal(data, &either); err != nil {
		return err
	}
	if either.Contexts == nil {
		if either.Address == "" || either.CA == "" || either.Token == "" {
			return errors.New(`it needs "address", "ca" and "token"`)
		}
		f.Plain, f.Current, f.Contexts[PlainContext] = true, PlainContext, either.Config
		return nil
	}
	f.Current, f.Contexts = either.Current, either.Contexts
	for _, name := range f.Names() {
		if config := f.Contexts[name]; config.Address == "" || config.CA == "" {
			return fmt.Errorf(`the context %.80q needs "address" and "ca"`, name)
		}
	}
	return nil
}

// Names returns the contexts' names in order.
func (f ConfigFile) Names() []string { return slices.Sorted(maps.Keys(f.Contexts)) }

// Context returns the named context, or the current one if name is empty. It has no token if it is signed out.
func (f ConfigFile) Context(name string) (Config, error) {
	name = cmp.Or(name, f.Current)
	config, found := f.Contexts[name]
	switch {
	case len(f.Contexts) == 0:
		return config, fmt.Errorf("%s names no cluster; run `hostler login ADDRESS`", f.Path)
	case name == "":
		return config, fmt.Errorf("no context of %s is current; run `hostler context use NAME`, and %s", f.Path, api.Suggest("", f.Names()))
	case !found:
		return config, fmt.Errorf("there is no context %.80q in %s; %s", name, f.Path, api.Suggest(name, f.Names()))
	}
	config.Path, config.Context = f.Path, name
	return config, nil
}

// UpdateConfigFile changes a file, which need not exist yet, under a lock. It is replaced whole, and only its owner can read it.
func UpdateConfigFile(path string, change func(*ConfigFile) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so no context can be kept in it; set %s to one that is", path, ConfigVariable)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("cannot lock %s: %w", path, err)
	}
	defer func() { _ = lock.Unlock() }()
	file, err := ReadConfigFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := change(&file); err != nil {
		return err
	}
	data, err := json.MarshalIndent(file, "", "  ")
	if only := file.Contexts[PlainContext]; file.Plain && len(file.Contexts) == 1 && only.Token != "" {
		data, err = json.MarshalIndent(only, "", "  ")
	}
	if err != nil {
		return err
	}
	return replaceFile(path, append(data, '\n'))
}

// Update changes the context in the file that it was read from. It does nothing if there is no such file or context.
func (c Config) Update(change func(*Config)) error {
	if c.Path == "" {
		return nil
	}
	gone := errors.New("the context is gone")
	err := UpdateConfigFile(c.Path, func(file *ConfigFile) error {
		stored, found := file.Contexts[c.Context]
		if !found || stored.Address != c.Address {
			return gone
		}
		change(&stored)
		file.Contexts[c.Context] = stored
		return nil
	})
	if errors.Is(err, gone) {
		return nil
	}
	return err
}

func replaceFile(path string, data []byte) error {
	temporary, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = temporary.Write(data)
	if err = cmp.Or(err, temporary.Sync(), temporary.Close()); err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temporary.Name())
	}
	return err
}
