package client

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/internal/tarcopy"
)

const rawType = "application/octet-stream"

// ReadFile returns the content of a file in a lease or an instance.
func (c *Client) ReadFile(ctx context.Context, id, path string) (content []byte, err error) {
	r := get(sandboxPath(id)+"/file", url.Values{"path": {path}})
	r.whole = true
	body, err := c.send(ctx, r)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(body)
}

// WriteFile replaces a file, whole or not at all, and makes the directories above it. The mode 0 keeps the file's own, or is 0644.
func (c *Client) WriteFile(ctx context.Context, id, path string, content []byte, mode fs.FileMode) error {
	query := url.Values{"path": {path}}
	if mode != 0 {
		query.Set("mode", fmt.Sprintf("%04o", mode.Perm()))
	}
	return c.do(ctx, request{method: http.MethodPut, path: sandboxPath(id) + "/file", query: query, header: http.Header{"Content-Type": {rawType}}, content: content})
}

// Put copies a local file or directory to a path in a lease or an instance, as cp -r would.
func (c *Client) Put(ctx context.Context, id, local, path string) error {
	return tarcopy.Send(func(w io.Writer) error { return tarcopy.Pack(w, local) }, func(archive io.Reader) error { return c.Upload(ctx, id, path, archive) })
}

// Get copies a file or a directory out, as cp -r would. Whatever the instance sends, nothing lands outside local.
func (c *Client) Get(ctx context.Context, id, path, local string) error {
	archive, err := c.Download(ctx, id, path)
	if err != nil {
		return err
	}
	defer archive.Close()
	return tarcopy.Receive(archive, path, local)
}

// Download returns a tar of a file or a directory in an instance. Its first entry is the thing itself.
func (c *Client) Download(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return c.send(ctx, get(sandboxPath(id)+"/files", url.Values{"path": {path}}))
}

// Upload unpacks a tar like Download's at path in an instance, or inside it if that is a directory.
func (c *Client) Upload(ctx context.Context, id, path string, archive io.Reader) error {
	r := request{method: http.MethodPut, path: sandboxPath(id) + "/files", query: url.Values{"path": {path}}}
	return c.do(ctx, withTar(r, archive))
}
