package server

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type (
	logsRequest struct {
		ByID
		Tail   int       `query:"tail" default:"-1" minimum:"-1" doc:"Only so many of the last lines; -1 for all."`
		Since  time.Time `query:"since"`
		Follow bool      `query:"follow" doc:"Go on until the instance has ended."`
	}
	forwardRequest struct {
		ByID
		Port int `query:"port" required:"true" minimum:"1" maximum:"65535"`
	}
	filesRequest struct {
		ByID
		Path string `query:"path" required:"true"`
	}
)

// addSessionRoutes adds the routes that an instance's node answers.
func (l *Leader) addSessionRoutes() {
	socket := func(pattern, id, summary string) huma.Operation {
		operation := route(pattern, id, summary)
		operation.Description = "A WebSocket. The manual's page on the API describes its messages."
		return withStatus(http.StatusSwitchingProtocols, operation)
	}
	stream(l, streaming[api.LogLine](l, "application/x-ndjson", route("GET /v1/instances/{id}/logs", "read-logs", "An instance's output")),
		func(ctx context.Context, in *logsRequest) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, "logs", url.Values{
				"tail": {strconv.Itoa(in.Tail)}, "since": {in.Since.Format(time.RFC3339Nano)}, "follow": {strconv.FormatBool(in.Follow)},
			})
		})
	stream(l, socket("GET /v1/instances/{id}/exec", "exec", "Run a command in an instance"),
		func(ctx context.Context, in *ByID) (http.HandlerFunc, error) { return l.relay(ctx, in.ID, "exec", nil) })
	stream(l, socket("GET /v1/runs/{id}/attach", "attach", "Wait until a run has a node, and start its instance, which is removed when the client leaves"), l.attach)
	stream(l, socket("GET /v1/instances/{id}/forward", "forward", "Connect to a TCP port of an instance"),
		func(ctx context.Context, in *forwardRequest) (http.HandlerFunc, error) {
			return l.relay(ctx, in.ID, "forward", url.Values{"port": {strconv.Itoa(in.Port)}})
		})
	files := func(ctx context.Context, in *filesRequest) (http.HandlerFunc, error) {
		return l.relay(ctx, in.ID, "files", url.Values{"path": {in.Path}})
	}
	download := route("GET /v1/instances/{id}/files", "download", "Copy a file or a directory out of an instance")
	download.Responses = map[string]*huma.Response{"200": {Description: "A tar whose first entry is the thing itself.", Content: tarContent()}}
	stream(l, download, files)
	upload := withStatus(http.StatusNoContent, route("PUT /v1/instances/{id}/files", "upload", "Copy a file or a directory into an instance"))
	stream(l, upload, files)
	l.api.OpenAPI().Paths[upload.Path].Put.RequestBody = &huma.RequestBody{Required: true, Content: tarContent()}
}

func (l *Leader) attach(ctx context.Context, in *ByID) (http.HandlerFunc, error) {
	if err := l.Store.Changed.Until(ctx, func() (placed bool) {
		l.Store.Read(func(v *store.View) {
			instance := state.Instances.Get(v, in.ID)
			placed = instance == nil || !instance.Attached || instance.Node != ""
		})
		return placed
	}); err != nil {
		return nil, cmp.Or(l.Control.EndRun(l.term, in.ID), err)
	}
	serve, err := l.relay(ctx, in.ID, "attach", nil)
	return func(w http.ResponseWriter, r *http.Request) {
		defer func() { _ = l.Control.EndRun(l.term, in.ID) }() // if this fails, the next leader ends all runs
		serve(w, r)
	}, err
}

// relay returns a handler that passes its request on to an instance's node, with only the given parameters.
func (l *Leader) relay(ctx context.Context, id, verb string, query url.Values) (http.HandlerFunc, error) {
	instance, err := read(l, func(v *store.View) (*state.Instance, error) { return findInstance(v, id) })
	if err != nil {
		return nil, err
	}
	if instance.Node == "" {
		return nil, api.Problemf(http.StatusConflict, "%s is pending; `hostler why %[1]s` says why", instance.Name())
	}
	node, err := l.awaitNode(ctx, instance.Node)
	if err != nil {
		return nil, err
	}
	proxy := &httputil.ReverseProxy{
		Transport: node.Transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: "node", Path: "/instances/" + instance.ID + "/" + verb, RawQuery: query.Encode()}
			r.Out.Header.Del("Authorization") // a node must not learn a user's token
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { link.WriteProblem(w, node.NoAnswer(err)) },
	}
	return proxy.ServeHTTP, nil
}
