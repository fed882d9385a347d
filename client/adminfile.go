package client

import (
	"os"
	"path/filepath"
	"sync"
)

// A credential is a client's token. One that came from an admin.json follows that file, which a rotation rewrites.
type credential struct {
	// path is empty for any other, and address is what the file must go on naming.
	path, address string

	mu    sync.Mutex
	token string
	read  os.FileInfo
}

func newCredential(config Config) *credential {
	c := &credential{address: config.Address, token: config.Token}
	if path, err := filepath.EvalSymlinks(config.Path); err == nil && filepath.Base(path) == AdminFile {
		// The caller may have put another token in place of the file's.
		if info, err := os.Stat(path); err == nil {
			if stored, err := ReadConfig(path); err == nil && stored.Token == config.Token {
				c.path, c.read = path, info
			}
		}
	}
	return c
}

// currentToken returns the token to send.
func (c *Client) currentToken() string {
	held := c.credential
	held.mu.Lock()
	defer held.mu.Unlock()
	if held.path == "" {
		return held.token
	}
	info, err := os.Stat(held.path)
	if err != nil || os.SameFile(info, held.read) && info.ModTime().Equal(held.read.ModTime()) {
		return held.token
	}
	held.read = info
	if config, err := ReadConfig(held.path); err == nil && config.Address == held.address && config.Token != held.token {
		// The token must go only to the cluster that the file names now.
		held.token = config.Token
		c.servers.trust.replace(config.CA)
		c.http.CloseIdleConnections()
	}
	return held.token
}
