package client

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Where a configuration is looked for.
const (
	// ConfigVariable is the environment variable that names a configuration file.
	ConfigVariable = "HOSTLER_CONFIG"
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
	// Path says where the configuration was read from.
	Path string `json:"-"`
	// Memory, if set, is a directory in which the client keeps the servers that it has learnt of, for its next run.
	Memory string `json:"-"`
	// Dial, if set, makes the TCP connections, as through a tunnel.
	Dial func(ctx context.Context, network, address string) (net.Conn, error) `json:"-"`
}

// ReadConfig reads a configuration file.
func ReadConfig(path string) (config Config, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrPermission) {
		return config, fmt.Errorf("%w; use sudo, or set %s to a copy of your own", err, ConfigVariable)
	}
	if err != nil {
		return config, err
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err = json.Unmarshal(data, &config); err == nil && (config.Address == "" || config.CA == "" || config.Token == "") {
		err = errors.New(`it needs "address", "ca" and "token"`)
	}
	if err != nil {
		return config, fmt.Errorf("%s is not a client configuration: %w; copy %s from the server's data directory", path, err, AdminFile)
	}
	config.Path = path
	return config, nil
}

// FindConfig reads the file that HOSTLER_CONFIG names, else hostler/config.json in
// the user's configuration directory, else the default data directory's admin.json.
func FindConfig() (Config, error) {
	config, err := findConfig()
	if cache, missing := os.UserCacheDir(); missing == nil {
		config.Memory = filepath.Join(cache, "hostler")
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

func findConfig() (Config, error) {
	if path := os.Getenv(ConfigVariable); path != "" {
		config, err := ReadConfig(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s names %s, which does not exist; `hostler up` writes it once it can take work", ConfigVariable, path)
		}
		return config, err
	}
	paths := []string{filepath.Join(DefaultDataDir, AdminFile)}
	if dir, err := os.UserConfigDir(); err == nil {
		paths = []string{filepath.Join(dir, "hostler", "config.json"), paths[0]}
	}
	for _, path := range paths {
		if config, err := ReadConfig(path); !errors.Is(err, fs.ErrNotExist) {
			return config, err
		}
	}
	return Config{}, fmt.Errorf("no cluster is configured; start one with `hostler up`, or set %s to a server's %s", ConfigVariable, AdminFile)
}
