package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/hostler/hostler/api"
)

func imageRequest(method, path, name string) request {
	return request{method: method, path: path, query: url.Values{"name": {name}}}
}

func withTar(r request, content io.Reader) request {
	r.stream, r.header = io.NopCloser(content), http.Header{"Content-Type": {"application/x-tar"}}
	return r
}

// Images lists the images.
func (c *Client) Images(ctx context.Context) ([]api.Image, error) {
	return list[api.Image](ctx, c, "/v1/images", nil)
}

// PullImage fetches an image from its registry. It calls progress, unless that is nil, with the bytes so far.
func (c *Client) PullImage(ctx context.Context, name string, progress func(done, total int64)) (api.Image, error) {
	for message, err := range serverSent[api.PullProgress](ctx, c, imageRequest(http.MethodPost, "/v1/images/pull", name)) {
		switch {
		case err != nil:
			return api.Image{}, err
		case message.Error != "":
			return api.Image{}, fmt.Errorf("pull %s: %s", name, message.Error)
		case message.Image != nil:
			return *message.Image, nil
		case progress != nil:
			progress(message.Done, message.Total)
		}
	}
	return api.Image{}, c.unreachable(ctx, io.ErrUnexpectedEOF)
}

// ImportImage stores an OCI or Docker archive, a tar of a root directory, or a disk under a name. It may be compressed.
func (c *Client) ImportImage(ctx context.Context, name string, archive io.Reader) (api.Image, error) {
	return call[api.Image](ctx, c, withTar(imageRequest(http.MethodPost, "/v1/images/import", name), archive))
}

// RemoveImage removes an image that no blueprint uses.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.do(ctx, imageRequest(http.MethodDelete, "/v1/images", name))
}
