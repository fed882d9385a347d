package ingress

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// A table is a Config arranged for look-ups. It is replaced, and never changed.
type table struct {
	httpsPort int
	// routes is by host, with the longest path first.
	routes       map[string][]*route
	backends     map[Target]*backend
	certificates map[string]*certificate
	challenges   map[string]link.Challenge
}

type route struct {
	api.Route
	backends []*backend
	turn     atomic.Uint64
}

type certificate struct {
	chain, key string
	tls.Certificate
}

// newTable takes over the old table's connections and parsed keys, as far as they are still wanted.
func newTable(config Config, old *table, dial Dial) *table {
	t := &table{
		httpsPort: config.Ports.HTTPS, routes: map[string][]*route{}, backends: map[Target]*backend{},
		certificates: map[string]*certificate{}, challenges: map[string]link.Challenge{},
	}
	for _, declared := range config.Routes {
		r := &route{Route: declared.Route}
		for _, target := range declared.Targets {
			b := cmp.Or(t.backends[target], old.backends[target])
			if b == nil {
				b = newBackend(target, dial)
			}
			t.backends[target], r.backends = b, append(r.backends, b)
		}
		t.routes[r.Host] = append(t.routes[r.Host], r)
	}
	for _, routes := range t.routes {
		slices.SortStableFunc(routes, func(a, b *route) int { return len(b.Path) - len(a.Path) })
	}
	for host, given := range config.Certificates {
		t.challenges[host] = given.Challenge
		if known := old.certificates[host]; known != nil && known.chain == given.Chain && known.key == given.Key {
			t.certificates[host] = known
		} else if pair, err := tls.X509KeyPair([]byte(given.Chain), []byte(given.Key)); err == nil {
			t.certificates[host] = &certificate{given.Chain, given.Key, pair}
		} else if known != nil && given.Chain != "" {
			t.certificates[host] = known // its two secrets are changed one after the other
		}
	}
	return t
}

// hostOf returns the name in a Host header.
func hostOf(header string) string {
	if host, _, err := net.SplitHostPort(header); err == nil {
		header = host
	}
	return strings.TrimSuffix(strings.ToLower(header), ".")
}

// mostSpecific returns the entry of a host, or else of the nearest wildcard above it.
func mostSpecific[T any](entries map[string]T, host string) T {
	const longestName = 253
	found, ok := entries[host]
	for rest := host[max(len(host)-longestName, 0):]; !ok && strings.Contains(rest, "."); {
		_, rest, _ = strings.Cut(rest, ".")
		found, ok = entries["*."+rest]
	}
	if !ok {
		return entries[api.AnyHost]
	}
	return found
}

// match returns the route of a request, or nil. A prefix matches whole segments.
func (t *table) match(host, path string) *route {
	for _, r := range mostSpecific(t.routes, host) {
		if rest, ok := strings.CutPrefix(path, r.Path); r.Path == "/" || ok && (rest == "" || rest[0] == '/') {
			return r
		}
	}
	return nil
}

// certificateFor returns a host's certificate, or nil. That of AnyHost is not for hosts with routes of their own, which may be another tenant's.
func (t *table) certificateFor(host string) *certificate {
	c := mostSpecific(t.certificates, host)
	if routes := mostSpecific(t.routes, host); c == t.certificates[api.AnyHost] && len(routes) > 0 && routes[0].Host != api.AnyHost {
		return nil
	}
	return c
}

// secures reports whether a browser that is sent to the host over HTTPS would be shown a certificate for it.
func (t *table) secures(host string) bool {
	c := t.certificateFor(host)
	return t.httpsPort != 0 && c != nil && c.Leaf.VerifyHostname(host) == nil
}

// next returns the backend whose turn it is among those not tried, or nil. One that has just failed comes last.
func (r *route) next(tried []*backend) (chosen *backend) {
	turn := r.turn.Add(1)
	for i := range uint64(len(r.backends)) {
		b := r.backends[(turn+i)%uint64(len(r.backends))]
		if slices.Contains(tried, b) {
			continue
		}
		if !b.shunned() {
			return b
		}
		chosen = cmp.Or(chosen, b)
	}
	return chosen
}
