package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hostler/hostler/api"
)

type (
	sandboxPost[T any] struct {
		ByID
		Body T
	}
	outputRequest struct {
		ByCommand
		Offset int64 `query:"offset" minimum:"0" doc:"The next of the last message that was received."`
	}
	inputRequest struct {
		ByCommand
		Offset int64 `query:"offset" default:"-1" minimum:"-1" doc:"Where in the input this belongs, which makes a retry harmless; -1 for the end."`
		Close  bool  `query:"close" doc:"End the input after this."`
	}
	signalRequest struct {
		ByCommand
		Body api.SignalRequest
	}
	writeFileRequest struct {
		ByPath
		Mode string `query:"mode" doc:"Octal permissions. Default: those that it has, or 0644."`
	}
)

// ByCommand is the parameters that pick a command.
type ByCommand struct {
	ByID
	Name string `path:"name"`
}

func (c ByCommand) check(*Leader) error {
	if !api.IsCommandName(c.Name) {
		return api.Problemf(http.StatusNotFound, "there is no command %.80q", c.Name)
	}
	return nil
}

// A sandbox is one of the two ways to name an instance that a client works in: by its own ID, or by its lease's.
type sandbox struct{ base, suffix string }

// inLease ends the ID of an operation that is named by a lease.
const inLease = "-in-lease"

func (s sandbox) route(pattern, id, summary string) huma.Operation {
	return route(strings.Replace(pattern, " ", " "+s.base, 1), id+s.suffix, summary)
}

func (l *Leader) addCommandRoutes(s sandbox) {
	stream(l, answering[api.ExecResult](l, s.route("POST /exec", "exec-whole", "Run a command, and answer with its exit status and output")),
		func(ctx context.Context, in *sandboxPost[api.ExecRequest]) (http.HandlerFunc, error) {
			entryOf(ctx).Detail = spellCommand(in.Body.Command)
			return relayJSON(ctx, l, in.ID, "exec", in.Body)
		})
	stream(l, answering[api.Command](l, s.route("POST /commands", "start-command", "Start a command that goes on without its client")),
		func(ctx context.Context, in *sandboxPost[api.CommandSpec]) (http.HandlerFunc, error) {
			if in.Body.Name == "" {
				in.Body.Name = strings.ToLower(rand.Text())
			}
			entryOf(ctx).Detail = spellCommand(in.Body.Command)
			return relayJSON(ctx, l, in.ID, "commands", in.Body)
		})
	stream(l, answering[api.Page[api.Command]](l, s.route("GET /commands", "list-commands", "List the commands, oldest first")),
		func(ctx context.Context, in *ByID) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, "commands", nil, looks)
		})
	named := func(ctx context.Context, in *ByCommand) (http.HandlerFunc, error) {
		return l.relay(ctx, in.ID, "commands/"+in.Name, nil, looks)
	}
	stream(l, answering[api.Command](l, s.route("GET /commands/{name}", "get-command", "A command")), named)
	stream(l, withStatus(http.StatusNoContent, s.route("DELETE /commands/{name}", "remove-command", "Kill a command if it runs, and forget it")), named)
	stream(l, streaming[api.Output](l, "application/x-ndjson", s.route("GET /commands/{name}/output", "follow-command", "A command's output, and then its end")),
		func(ctx context.Context, in *outputRequest) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, "commands/"+in.Name+"/output", url.Values{"offset": {strconv.FormatInt(in.Offset, 10)}}, looks)
		})
	receive(l, rawType, s.route("POST /commands/{name}/input", "feed-command", "Give a command input; the answer comes when it has taken it"),
		func(ctx context.Context, in *inputRequest) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, "commands/"+in.Name+"/input", url.Values{"offset": {strconv.FormatInt(in.Offset, 10)}, "close": {strconv.FormatBool(in.Close)}}, looks)
		})
	stream(l, withStatus(http.StatusNoContent, s.route("POST /commands/{name}/signal", "signal-command", "Signal a command's process group")),
		func(ctx context.Context, in *signalRequest) (http.HandlerFunc, error) {
			signal, err := api.ParseSignal(in.Body.Signal)
			if err != nil {
				return nil, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
			}
			serve, err := l.relay(ctx, in.ID, "commands/"+in.Name+"/signal", url.Values{"signal": {strconv.Itoa(signal)}}, looks)
			return withContent(nil, serve), err
		})
}

func (l *Leader) addFileRoutes(s sandbox) {
	relayPath := func(verb string, use access) func(context.Context, *ByPath) (http.HandlerFunc, error) {
		return func(ctx context.Context, in *ByPath) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, verb, url.Values{"path": {in.Path}}, use)
		}
	}
	stream(l, sending(tarType, "A tar whose first entry is the thing itself.", s.route("GET /files", "download", "Copy a file or a directory out of an instance")), relayPath("files", looks))
	receive(l, tarType, s.route("PUT /files", "upload", "Copy a file or a directory into an instance"), relayPath("files", touches))
	stream(l, sending(rawType, "The file's bytes.", s.route("GET /file", "read-file", "Read a file of an instance")), relayPath("file", looks))
	receive(l, rawType, s.route("PUT /file", "write-file", "Replace a file of an instance, whole or not at all, and make the directories above it"),
		func(ctx context.Context, in *writeFileRequest) (http.HandlerFunc, error) {
			if _, err := api.ParseFileMode(in.Mode); err != nil && in.Mode != "" {
				return nil, api.Problemf(http.StatusUnprocessableEntity, "mode: %v", err)
			}
			return l.relay(ctx, in.ID, "file", url.Values{"path": {in.Path}, "mode": {in.Mode}}, touches)
		})
}

// relayJSON is relay for a command, which it checks first.
func relayJSON[T interface{ Validate() []api.FieldError }](ctx context.Context, l *Leader, id, verb string, command T) (http.HandlerFunc, error) {
	if faults := command.Validate(); len(faults) > 0 {
		return nil, api.Invalid("the command", faults)
	}
	content, _ := json.Marshal(command)
	serve, err := l.relay(ctx, id, verb, nil, touches)
	return withContent(content, serve), err
}

// withContent replaces the body of a request, which has been read.
func withContent(content []byte, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(r.Context())
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(content)), int64(len(content)), nil
		serve(w, r)
	}
}
