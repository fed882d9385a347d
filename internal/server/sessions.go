package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

type forwardRequest struct {
	ByID
	Port int `query:"port" required:"true" minimum:"1" maximum:"65535" doc:"The port, which is dialled from inside the instance."`
}

// addSessionRoutes adds the routes that an instance's node answers.
func (l *Leader) addSessionRoutes() {
	for _, s := range []sandbox{{"/v1/instances/{id}", ""}, {"/v1/leases/{id}", inLease}} {
		stream(l, streaming[api.LogLine](l, "application/x-ndjson", s.route("GET /logs", "read-logs", "Read or follow the log of an instance")), l.readLogs)
		stream(l, socket(s.route("GET /exec", "exec", "Run a command in an instance, with its input and output as streams")),
			func(ctx context.Context, in *ByID) (http.HandlerFunc, error) {
				return l.relay(ctx, in.ID, "exec", nil, touches)
			})
		stream(l, socket(s.route("GET /forward", "forward", "Connect to a TCP port of an instance")),
			func(ctx context.Context, in *forwardRequest) (http.HandlerFunc, error) {
				return l.relay(ctx, in.ID, "forward", url.Values{"port": {strconv.Itoa(in.Port)}}, touches)
			})
		l.addFileRoutes(s)
		l.addCommandRoutes(s)
	}
}

// An access says whether a request can change an instance.
type access bool

const looks, touches access = false, true

// relay returns a handler that passes its request on to an instance's node, with only the given parameters.
func (l *Leader) relay(ctx context.Context, id, verb string, query url.Values, use access) (http.HandlerFunc, error) {
	instance, node, env, err := l.locate(ctx, id, use)
	if err != nil {
		return nil, err
	}
	entry := entryOf(ctx)
	entry.Detail = cmp.Or(entry.Detail, query.Get("path"), query.Get("port"), query.Get("signal"))
	passed := url.Values{"env": env}
	maps.Copy(passed, query)
	return relayTo(node, instance.ID, verb, passed), nil
}

func relayTo(node *nodeLink, id, verb string, query url.Values) http.HandlerFunc {
	proxy := &httputil.ReverseProxy{
		Transport: node.Transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: "node", Path: "/instances/" + id + "/" + verb, RawQuery: query.Encode()}
			r.Out.Header.Del("Authorization") // a node must not learn a user's token
			r.Out.Header.Del("Cookie")
			r.Out.Header.Del(keyHeader)
			r.Out.Header.Del("Sec-WebSocket-Extensions") // the audit reads a session's first message
		},
		ModifyResponse: func(answer *http.Response) error { answer.Header.Del("Set-Cookie"); return faultIn(answer) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if _, answered := errors.AsType[*api.Problem](err); !answered {
				err = node.NoAnswer(err)
			}
			link.WriteProblem(w, problemOf(err))
		},
	}
	return proxy.ServeHTTP
}

// locate is findUsable, and returns the instance's node too.
func (l *Leader) locate(ctx context.Context, id string, use access) (instance *state.Instance, node *nodeLink, env []string, err error) {
	l.Store.Read(func(v *store.View) {
		if instance, env, err = findUsable(v, id, use); err != nil && use == looks {
			if instance = departedCulprit(v, id); instance != nil {
				err = nil
			}
		}
	})
	if err == nil && instance.Node == "" {
		err = api.Problemf(http.StatusConflict, "%s is pending; `hostler why %[1]s` says why", instance.Name())
	}
	if err == nil {
		node, err = l.awaitNode(ctx, instance.Node)
	}
	return instance, node, env, err
}

// findUsable returns the instance that a session's ID names, which may be a lease's, and the variables that tell it of that lease.
// It refuses to touch a pool's instance that no lease has, for the next lease must find it unused.
func findUsable(v *store.View, id string, use access) (instance *state.Instance, env []string, err error) {
	if api.IsLeaseID(id) {
		lease, err := state.FindLeaseInForce(v, id)
		if err != nil {
			return nil, nil, err
		}
		id = lease.Instances[0].ID
	}
	if instance, err = state.FindInstance(v, id); err != nil || !instance.Pooled || use == looks {
		return instance, nil, err
	}
	if instance.Lease == "" {
		return nil, nil, api.Problemf(http.StatusConflict, "%s is kept unused for the next lease; take one with `hostler lease %s`", instance.Name(), instance.Workload.Name())
	}
	lease, err := state.FindLeaseInForce(v, instance.Lease)
	if err != nil {
		return nil, nil, err
	}
	var addresses []string
	for _, leased := range lease.Instances {
		addresses = append(addresses, leased.Address)
	}
	return instance, []string{"HOSTLER_LEASE=" + lease.ID, "HOSTLER_LEASE_ADDRESSES=" + strings.Join(addresses, " ")}, nil
}

// A sandbox is one of the two ways to name an instance that a client works in: by its own ID, or by its lease's.
type sandbox struct{ base, suffix string }

// inLease ends the ID of an operation that is named by a lease.
const inLease = "-in-lease"

// route takes a pattern below the base, and a summary that speaks of "an instance".
func (s sandbox) route(pattern, id, summary string) huma.Operation {
	if s.suffix == inLease {
		summary = strings.Replace(summary, "an instance", "a lease's instance", 1)
	}
	return route(strings.Replace(pattern, " ", " "+s.base, 1), id+s.suffix, summary)
}
