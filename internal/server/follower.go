package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

const forwardedHeader = "Hostler-Forwarded"

func leaderChanged() *api.Problem {
	problem := api.Problemf(http.StatusServiceUnavailable, "the leader changed during the request; a change may or may not have been made, so check and try again")
	problem.Retry = true
	return problem
}

// forward passes a request on to the leader. It reports false, with the request untouched, if that cannot be reached.
func (f *Front) forward(w http.ResponseWriter, r *http.Request, address string) bool {
	if r.Header.Get(forwardedHeader) != "" {
		link.WriteProblem(w, leaderChanged())
		return true
	}
	// A leader that is cut off does not hang up.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		_ = f.changed.Until(ctx, func() bool { return f.elected().Address != address })
		cancel()
	}()
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: 2 * time.Second}, Config: f.Dialing}).DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	proxy := &httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: quiet,
		Transport: &http.Transport{
			DisableKeepAlives: true, DisableCompression: true,
			DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "https", address
			r.Out.Header.Set(forwardedHeader, "1")
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { link.WriteProblem(w, leaderChanged()) },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	return true
}

const noQuorum = "the cluster has no quorum: no leader can be reached, and there can be none while half or more of its servers are down or cut off"

// serveWithoutLeader answers a plain read from this server's own copy, and refuses all else.
func (f *Front) serveWithoutLeader(w http.ResponseWriter, r *http.Request, etcd *store.Etcd) {
	if r.Method == http.MethodGet && !strings.HasSuffix(r.URL.Path, "/stream") && strings.Count(r.URL.Path, "/") <= 3 {
		if reader := f.stale.get(r.Context(), f.Base, etcd); reader != nil {
			w.Header().Set(api.StaleHeader, noQuorum)
			reader.serveRequest(w, r)
			return
		}
	}
	cause := noQuorum
	if !etcd.Embedded() {
		cause = "the cluster has no leader, because its etcd cannot be reached or has no quorum"
	}
	link.WriteProblem(w, api.Problemf(http.StatusServiceUnavailable, "%s; workloads keep running, and nothing can be changed until that is mended", cause))
}

// A staleReader is a Leader without a term, which can only read.
type staleReader struct {
	mu     sync.Mutex
	reader *Leader
	loaded time.Time
}

func (s *staleReader) get(ctx context.Context, config Config, etcd *store.Etcd) *Leader {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.loaded) > electionWait {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var err error
		s.reader, s.loaded, config.Etcd = nil, time.Now(), etcd
		if config.Store, err = store.Open(ctx, state.Schema, etcd.LocalCopy()); err == nil {
			s.reader = newLeader(context.Background(), config)
		}
	}
	return s.reader
}
