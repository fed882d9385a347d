package ingress

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/hostler/hostler/api"
)

// mostAttempts keeps a request that kills an instance from killing them all.
const mostAttempts = 3

// An exchange is one request on its way to an instance.
type exchange struct {
	proxy      *Proxy
	route      *route
	host, path string
	body       *requestBody
	tried      []*backend
}

func (e *exchange) serve(w http.ResponseWriter, r *http.Request) {
	defer func() {
		for _, b := range e.tried {
			b.release()
		}
	}()
	e.body.patient = e.route.Protocol == api.RouteH2C
	w.Header()["Content-Type"] = nil // or the server would guess one where the instance gives none
	(&httputil.ReverseProxy{Rewrite: e.rewrite, Transport: e, ErrorHandler: explain, ErrorLog: quiet, BufferPool: buffers{}}).ServeHTTP(w, r)
}

func (e *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	// The transport pools connections by this host, and each backend has a transport of its own.
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", "instance", r.In.URL.RawQuery
	if out.Body != nil {
		out.Body = e.body
	}
	for name := range out.Header {
		// Many servers read an underscore as a hyphen.
		if plain := strings.ReplaceAll(strings.ToLower(name), "_", "-"); strings.HasPrefix(plain, "x-forwarded-") || plain == "x-real-ip" {
			delete(out.Header, name)
		}
	}
	r.SetXForwarded()
	out.Header.Set("X-Real-Ip", out.Header.Get("X-Forwarded-For"))
	_, port, _ := net.SplitHostPort(r.In.Host)
	out.Header.Set("X-Forwarded-Port", cmp.Or(port, map[bool]string{false: "80", true: "443"}[r.In.TLS != nil]))
	if prefix := e.route.Path; e.route.StripPath && prefix != "/" {
		escaped := (&url.URL{Path: prefix}).EscapedPath()
		out.URL.Path, out.URL.RawPath = cmp.Or(strings.TrimPrefix(out.URL.Path, prefix), "/"), strings.TrimPrefix(out.URL.RawPath, escaped)
		out.Header.Set("X-Forwarded-Prefix", escaped)
	}
}

// RoundTrip tries one instance after another, for as long as that cannot do a thing twice.
func (e *exchange) RoundTrip(r *http.Request) (response *http.Response, err error) {
	err = errNoInstance
	for len(e.tried) < mostAttempts {
		// The instances may have changed since the last attempt.
		if now := e.proxy.table.Load().match(e.host, e.path); now != nil && now.Route == e.route.Route {
			e.route = now
		}
		b := e.route.next(e.tried)
		if b == nil {
			break
		}
		transport := b.http1
		if e.route.Protocol == api.RouteH2C && r.Header.Get("Upgrade") == "" {
			transport = b.h2c
		}
		e.tried = append(e.tried, b)
		if response, err = transport.RoundTrip(r); err == nil || r.Context().Err() != nil || !e.mayRepeat(r, err) {
			break
		}
	}
	return response, err
}

func (e *exchange) mayRepeat(r *http.Request, err error) bool {
	if errors.Is(err, errUnreached) {
		return e.body.untouched()
	}
	return r.Body == nil && slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, r.Method)
}

const bufferSize = 32 << 10

var spareBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// buffers spares each request the allocation of one.
type buffers struct{}

func (buffers) Get() []byte       { return spareBuffers.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(buffer []byte) { spareBuffers.Put((*[bufferSize]byte)(buffer)) }
