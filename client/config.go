package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Where a configuration is looked for.
const (
	// ConfigVariable is the environment variable that names a configuration file.
	ConfigVariable = "HOSTLER_CONFIG"
	// ContextVariable is the one that names a context in it.
	ContextVariable = "HOSTLER_CONTEXT"
	// DefaultDataDir is where a node keeps its data unless it is told otherwise.
	DefaultDataDir = "/var/lib/hostler"
	// AdminFile is the configuration that a server writes into its data directory.
	AdminFile = "admin.json"
)

// A Config says how to reach a cluster.
type Config struct {
	// Address is the server's URL, such as https://127.0.0.1:7460.
	Address string `json:"address"`
	// Servers holds the HOST:PORT of further servers, which are tried if that one does not answer.
	Servers []string `json:"servers,omitempty"`
	// CA is the certificate of the cluster's authority, as PEM.
	CA    string `json:"ca"`
	Token string `json:"token"`
	// Tenant, if set, is used in place of the token's own.
	Tenant string `json:"tenant,omitempty"`
	// SignIn is set in a context that `hostler login` has made.
	SignIn SignIn `json:"sign_in,omitzero"`
	// Path and Context say where the configuration was read from.
	Path    string `json:"-"`
	Context string `json:"-"`
	// Memory, if set, is a directory in which the client keeps the servers that it has learnt of, for its next run.
	Memory string `json:"-"`
	// Dial, if set, makes the TCP connections, as through a tunnel.
	Dial func(ctx context.Context, network, address string) (net.Conn, error) `json:"-"`
}

// A SignIn says how a context got its token.
type SignIn struct {
	Method  string    `json:"method"`
	Name    string    `json:"name,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// ReadConfig reads the current context of a configuration file.
func ReadConfig(path string) (Config, error) {
	file, err := ReadConfigFile(path)
	if err != nil {
		return Config{}, err
	}
	return file.signedIn("")
}

// FindConfig is FindContext with no name.
func FindConfig() (Config, error) { return FindContext("") }

// FindContext reads a context of the file that FindConfigFile finds: the named one, else the one that HOSTLER_CONTEXT names, else the current one.
func FindContext(name string) (Config, error) {
	file, err := FindConfigFile()
	if err != nil {
		return Config{}, err
	}
	config, err := file.signedIn(cmp.Or(name, os.Getenv(ContextVariable)))
	config.Memory = UserMemory()
	return config, err
}

// UserMemory returns the directory that suits Config.Memory, or nothing if the user has no cache.
func UserMemory() string {
	if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "hostler")
	}
	return ""
}

func (f ConfigFile) signedIn(name string) (Config, error) {
	config, err := f.Context(name)
	if err == nil && config.Token == "" {
		err = fmt.Errorf("you are signed out of %s; run `hostler login --context %s`", config.Address, config.Context)
	}
	return config, err
}

// recall returns the servers in the client's memory, and a function that replaces them.
func (c Config) recall() (known []string, keep func([]string)) {
	if c.Memory == "" {
		return nil, nil
	}
	path := filepath.Join(c.Memory, fmt.Sprintf("servers-%.16x", sha256.Sum256([]byte(c.CA))))
	content, _ := os.ReadFile(path)
	return strings.Fields(string(content)), func(servers []string) {
		// Without it the client only knows less. A wrong address fails the handshake.
		if len(servers) > 1 && os.MkdirAll(c.Memory, 0o700) == nil {
			_ = os.WriteFile(path, []byte(strings.Join(servers, "\n")+"\n"), 0o600)
		}
	}
}

// UserConfigPath returns the file that HOSTLER_CONFIG names, else hostler/config.json in the user's configuration directory.
func UserConfigPath() (string, error) {
	if path := os.Getenv(ConfigVariable); path != "" {
		return path, nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("%w; set %s to the file that is to hold your contexts", err, ConfigVariable)
	}
	return filepath.Join(dir, "hostler", "config.json"), nil
}

// FindConfigFile reads the file at UserConfigPath. If that has no context and HOSTLER_CONFIG is not set, it reads the default data directory's admin.json.
func FindConfigFile() (ConfigFile, error) {
	if path, err := UserConfigPath(); err == nil {
		file, err := ReadConfigFile(path)
		named, missing := os.Getenv(ConfigVariable) != "", errors.Is(err, fs.ErrNotExist)
		if named && missing {
			return file, unconfigured(fmt.Sprintf("%s names %s, which does not exist; `hostler up` writes it once it can take work, or `hostler login ADDRESS` does", ConfigVariable, path))
		}
		if named || len(file.Contexts) > 0 || err != nil && !missing {
			return file, err
		}
	}
	file, err := ReadConfigFile(filepath.Join(DefaultDataDir, AdminFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = unconfigured(fmt.Sprintf("no cluster is configured; start one with `hostler up`, sign in to one with `hostler login ADDRESS`, or set %s to a server's %s", ConfigVariable, AdminFile))
	}
	return file, err
}

// An unconfigured error counts as fs.ErrNotExist.
type unconfigured string

func (e unconfigured) Error() string { return string(e) }
func (e unconfigured) Unwrap() error { return fs.ErrNotExist }
