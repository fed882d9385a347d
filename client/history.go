package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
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

// Events lists the events about what ref names, or all if it is empty, oldest first.
func (c *Client) Events(ctx context.Context, ref string) ([]api.Event, error) {
	return list[api.Event](ctx, c, "/v1/events", url.Values{"ref": {ref}})
}

// FollowEvents calls handle with each event about ref whose sequence number is above after, until
// ctx ends or handle fails. It outlasts a restart of the server, and then misses and repeats nothing.
func (c *Client) FollowEvents(ctx context.Context, ref string, after uint64, handle func(api.Event) error) error {
	return c.persist(ctx, func() (bool, error) {
		r := get("/v1/events/stream", url.Values{"ref": {ref}, "after": {strconv.FormatUint(after, 10)}})
		for event, err := range serverSent[api.Event](ctx, c, r) {
			if err != nil {
				return false, err
			}
			if err := handle(event); err != nil {
				return true, err
			}
			after = event.Sequence
		}
		return false, nil
	})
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
