package ingress

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/hostler/hostler/api"
)

// Bounds on clients.
const (
	maxHeaderBytes = 64 << 10
	maxClients     = 20_000
	headerTimeout  = 10 * time.Second
	// idleTimeout is how long a client may keep us waiting for its next request, for more of a body, or to take an answer.
	idleTimeout = 75 * time.Second
)

// quiet keeps strangers from filling the node's disk.
var quiet = log.New(io.Discard, "", 0)

// A Proxy answers requests by the last Config that it was given.
type Proxy struct {
	dial  Dial
	table atomic.Pointer[table]
	// retired has it send each client to its successor after one more answer.
	retired atomic.Bool
}

// New returns a proxy with no routes.
func New(dial Dial) *Proxy {
	p := &Proxy{dial: dial}
	p.table.Store(&table{})
	return p
}

// Apply puts a config in force. Once it returns, no connection is made or kept idle to a target that has left. Calls must not overlap.
func (p *Proxy) Apply(config Config) {
	old := p.table.Load()
	next := newTable(config, old, p.dial)
	p.table.Store(next)
	for target, b := range old.backends {
		if next.backends[target] == nil {
			b.retire()
		}
	}
}

// Serve serves HTTP, or if secure HTTPS, until the listener fails.
func (p *Proxy) Serve(listener net.Listener, secure bool) error {
	server := &http.Server{
		Handler: p, ErrorLog: quiet, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, Protocols: new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(secure)
	server.Protocols.SetUnencryptedHTTP2(!secure)
	if listener = netutil.LimitListener(listener, maxClients); !secure {
		return server.Serve(listener)
	}
	server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		name := hello.ServerName
		if name == "" { // a client that was given an address sends no name
			name = hello.Conn.LocalAddr().String()
		}
		if c := p.table.Load().certificateFor(hostOf(name)); c != nil {
			return &c.Certificate, nil
		}
		return nil, nil // the client is told that the name is unknown
	}}
	return server.ServeTLS(listener, "", "")
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.retired.Load() && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close") // in HTTP/2, this becomes a GOAWAY
	}
	body := watchBody(w, r)
	defer body.finish()
	t, host := p.table.Load(), hostOf(r.Host)
	route := t.match(host, r.URL.Path)
	switch challenge := t.challenges[host]; {
	case challenge.Path != "" && challenge.Path == r.URL.Path:
		_, _ = io.WriteString(w, challenge.Answer)
	case r.Method == http.MethodConnect:
		http.Error(w, "This server opens no tunnels.", http.StatusMethodNotAllowed)
	case climbs(r.URL.Path):
		http.Error(w, `The path has a ".." in it.`, http.StatusBadRequest)
	case route == nil:
		http.Error(w, "Nothing is served at this host and path.", http.StatusNotFound)
	case r.TLS == nil && !route.AllowHTTP && t.secures(host):
		if t.httpsPort != api.DefaultHTTPSPort {
			host = net.JoinHostPort(host, strconv.Itoa(t.httpsPort))
		}
		secure := url.URL{Scheme: "https", Host: host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery}
		http.Redirect(w, r, secure.String(), http.StatusPermanentRedirect)
	default:
		(&exchange{proxy: p, route: route, host: host, path: r.URL.Path, body: body}).serve(w, r)
	}
}

// climbs reports whether an instance might take a path for one outside the prefix that it was routed by.
func climbs(path string) bool {
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if segment == ".." || strings.HasPrefix(segment, "..;") {
			return true
		}
	}
	return false
}

var errNoInstance = errors.New("no instance is ready")

func explain(w http.ResponseWriter, _ *http.Request, err error) {
	if errors.Is(err, errNoInstance) {
		w.Header().Set("Retry-After", "5")
		http.Error(w, "The service has no instance that is ready. Try again shortly.", http.StatusServiceUnavailable)
		return
	}
	http.Error(w, "The service did not answer.", http.StatusBadGateway)
}
