package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/hostler/hostler/api"
)

// Operations lists the operations that are kept, oldest first.
func (c *Client) Operations(ctx context.Context) ([]api.Operation, error) {
	return list[api.Operation](ctx, c, "/v1/operations", nil)
}

func operationPath(id string) string { return "/v1/operations/" + url.PathEscape(id) }

// Operation returns one operation.
func (c *Client) Operation(ctx context.Context, id string) (api.Operation, error) {
	return call[api.Operation](ctx, c, get(operationPath(id), nil))
}

// Wait returns an operation once it has ended, in whatever state. It calls
// progress, unless that is nil, with each change, and outlasts a restart of the server.
func (c *Client) Wait(ctx context.Context, id string, progress func(api.Operation)) (last api.Operation, err error) {
	err = c.persist(ctx, func() (bool, error) {
		for operation, err := range serverSent[api.Operation](ctx, c, get(operationPath(id)+"/stream", nil)) {
			if err != nil {
				return false, err
			}
			if progress != nil {
				progress(operation)
			}
			if last = operation; operation.State != api.OperationRunning {
				return true, nil
			}
		}
		return false, nil
	})
	return last, err
}

// How a broken stream is opened again.
const (
	reconnectFor   = 30 * time.Second
	reconnectPause = 200 * time.Millisecond
)

// persist calls follow again whenever its stream breaks, until it is finished or the server has been away for too long.
func (c *Client) persist(ctx context.Context, follow func() (finished bool, err error)) error {
	for alive := time.Now(); ; {
		finished, err := follow()
		problem, refused := errors.AsType[*api.Problem](err)
		if passing := err == nil || errors.Is(err, ErrUnreachable) || refused && problem.Status == http.StatusServiceUnavailable; finished || !passing {
			return err
		}
		if err == nil || errors.Is(err, io.ErrUnexpectedEOF) { // the stream had been open
			alive = time.Now()
		} else if time.Since(alive) > reconnectFor {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(reconnectPause):
		}
	}
}
