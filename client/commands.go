package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

func commandPath(id, name string) string {
	return sandboxPath(id) + "/commands/" + url.PathEscape(name)
}

// NewCommandName returns a name that no command has.
func NewCommandName() string { return strings.ToLower(rand.Text()) }

// RunCommand runs a command in a lease or an instance, and returns how it has ended. A nil stdin is empty, and a nil writer discards.
// It runs once, and none of its input or output is lost, even if servers or its node's agent restart. If ctx ends first, it is killed.
func (c *Client) RunCommand(ctx context.Context, id string, spec api.CommandSpec, stdin io.Reader, stdout, stderr io.Writer) (api.SessionEnd, error) {
	spec.Name, spec.Input, spec.Lossless = cmp.Or(spec.Name, NewCommandName()), stdin != nil, true
	_, err := c.StartCommand(ctx, id, spec)
	if err != nil && ctx.Err() == nil {
		return api.SessionEnd{}, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = c.RemoveCommand(ctx, id, spec.Name) // or else it goes with its instance
	}()
	running, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	if stdin != nil {
		go func() {
			// A command need not read all its input, but must not wait for what will never come.
			if err := c.FeedCommand(running, id, spec.Name, stdin); err != nil && (isOutage(err) || !isProblem(err)) {
				leave(err)
			}
		}()
	}
	return c.FollowCommand(running, id, spec.Name, 0, stdout, stderr)
}

func isProblem(err error) bool {
	_, answered := errors.AsType[*api.Problem](err)
	return answered
}

// StartCommand starts a command that goes on without its client. One that cannot be run is returned with its End.
func (c *Client) StartCommand(ctx context.Context, id string, spec api.CommandSpec) (command api.Command, err error) {
	spec.Name = cmp.Or(spec.Name, NewCommandName())
	err = c.outlast(ctx, func() (err error) {
		command, err = call[api.Command](ctx, c, withJSON(request{method: http.MethodPost, path: sandboxPath(id) + "/commands"}, spec))
		return err
	})
	return command, err
}

// Command returns one that runs, or has ended and is still kept.
func (c *Client) Command(ctx context.Context, id, name string) (api.Command, error) {
	return call[api.Command](ctx, c, get(commandPath(id, name), nil))
}

// Commands lists the commands of a lease or an instance, oldest first.
func (c *Client) Commands(ctx context.Context, id string) ([]api.Command, error) {
	return list[api.Command](ctx, c, sandboxPath(id)+"/commands", nil)
}

// FollowCommand copies a command's output from an offset on, through outages, and returns how it has ended.
// Where output has been dropped, a line on stderr says so. If ctx ends first, the command goes on.
func (c *Client) FollowCommand(ctx context.Context, id, name string, offset int64, stdout, stderr io.Writer) (api.SessionEnd, error) {
	writers := map[string]io.Writer{"stdout": cmp.Or(stdout, io.Discard), "stderr": cmp.Or(stderr, io.Discard)}
	var end *api.SessionEnd
	read := func() error {
		for output, err := range messages[api.Output](ctx, c, get(commandPath(id, name)+"/output", url.Values{"offset": {strconv.FormatInt(offset, 10)}}), "") {
			if err != nil {
				return err
			}
			if output.Skipped > 0 {
				fmt.Fprintf(writers["stderr"], "hostler: %d bytes of output were dropped here\n", output.Skipped)
			}
			if to := writers[output.Stream]; to != nil {
				if _, err := to.Write(output.Content()); err != nil {
					return fmt.Errorf("write the command's output: %w", err)
				}
			}
			offset, end = output.Next, output.End
		}
		return nil
	}
	for end == nil {
		if err := c.outlast(ctx, read); err != nil && end == nil {
			return api.SessionEnd{}, cmp.Or(context.Cause(ctx), err)
		}
	}
	return *end, nil
}

// FeedCommand gives a command that was started with Input all its input, through outages.
func (c *Client) FeedCommand(ctx context.Context, id, name string, input io.Reader) error {
	buffer := make([]byte, 256<<10)
	for offset, ended := 0, false; !ended; {
		count, err := input.Read(buffer)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return fmt.Errorf("read the command's input: %w", err)
		}
		r := request{
			method: http.MethodPost, path: commandPath(id, name) + "/input", header: http.Header{"Content-Type": {rawType}},
			query: url.Values{"offset": {strconv.Itoa(offset)}, "close": {strconv.FormatBool(ended)}}, content: buffer[:count],
		}
		if err := c.outlast(ctx, func() error { return c.do(ctx, r) }); err != nil {
			return err
		}
		offset += count
	}
	return nil
}

// SignalCommand sends a signal, such as SIGINT, to a command's process group.
func (c *Client) SignalCommand(ctx context.Context, id, name, signal string) error {
	return c.do(ctx, withJSON(request{method: http.MethodPost, path: commandPath(id, name) + "/signal"}, api.SignalRequest{Signal: signal}))
}

// RemoveCommand kills a command if it runs, and forgets it and its output.
func (c *Client) RemoveCommand(ctx context.Context, id, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: commandPath(id, name)})
}
