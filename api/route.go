package api

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The ports of a node's ingress, unless it is started with others.
const (
	DefaultHTTPPort  = 80
	DefaultHTTPSPort = 443
)

// AnyHost is the host of the routes that get what no other host matches.
const AnyHost = "*"

// Limits on routes.
const (
	maxRoutes    = 1000
	maxRoutePath = 1024
)

// A Route brings HTTP requests from every node's ingress to a service's ready instances.
type Route struct {
	Host      string        `json:"host" doc:"A name, *.domain for all below a domain, or * for what no other route's host matches."`
	Path      string        `json:"path,omitempty" doc:"A prefix. Default: /."`
	Port      int           `json:"port,omitempty" doc:"The port in the instance. Default: 80, unless the service publishes or checks only others."`
	StripPath bool          `json:"strip_path,omitempty" doc:"Take the prefix off before the instance sees the path."`
	Protocol  RouteProtocol `json:"protocol,omitempty" enum:"http,h2c" doc:"What the instance speaks. gRPC needs h2c. Default: http."`
	TLS       RouteTLS      `json:"tls,omitzero" doc:"Where the host's certificate comes from. It holds for all the host's routes."`
	AllowHTTP bool          `json:"allow_http,omitempty" doc:"Serve plain HTTP too, instead of redirecting it to HTTPS."`
}

// A RouteProtocol is what the ingress speaks to an instance.
type RouteProtocol string

// The protocols. Neither is encrypted.
const (
	RouteHTTP RouteProtocol = "http"
	RouteH2C  RouteProtocol = "h2c"
)

// RouteTLS is the source of a certificate. The zero value is none.
type RouteTLS struct {
	Auto        bool   `json:"auto,omitempty" doc:"Order and renew it by ACME."`
	Certificate string `json:"certificate,omitempty" doc:"The secret that holds the chain, as PEM."`
	Key         string `json:"key,omitempty" doc:"The secret that holds its key, as PEM."`
}

// String returns the host and the path, which no other route may have.
func (r Route) String() string { return r.Host + r.Path }

// Contradicts reports whether two routes want different certificates for one host.
func (r Route) Contradicts(other Route) bool {
	return r.Host == other.Host && r.TLS != other.TLS && r.TLS != RouteTLS{} && other.TLS != RouteTLS{}
}

// A RouteStatus is a route that is in force.
type RouteStatus struct {
	Route
	Tenant    string    `json:"tenant"`
	Blueprint string    `json:"blueprint"`
	Workload  string    `json:"workload"`
	Ready     int       `json:"ready" doc:"How many instances get its requests."`
	Expires   time.Time `json:"expires,omitzero" doc:"When the host's certificate does. Absent while it has none."`
	Problem   string    `json:"problem,omitempty" doc:"Why a node does not serve it, or its certificate cannot be had or renewed."`
}

// RouteSecrets returns the names of the secrets that hold its routes' certificates and keys, in order.
func (s Service) RouteSecrets() (names []string) {
	for _, route := range s.Routes {
		if route.TLS.Certificate != "" {
			names = append(names, route.TLS.Certificate, route.TLS.Key)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// otherPort returns a port that the service publishes or checks, or 0 if it has none or one is 80.
func (s Service) otherPort() int {
	var ports []int
	if s.Health != nil {
		ports = append(ports, s.Health.Port, s.Health.TCP)
	}
	for _, p := range s.Publish {
		if p.Protocol != UDP {
			ports = append(ports, cmp.Or(p.To, p.Port))
		}
	}
	if slices.Contains(ports, DefaultHTTPPort) {
		return 0
	}
	return cmp.Or(ports...)
}

// routesWithDefaults guesses no port but 80, since another may be one that is not for the world.
func (s Service) routesWithDefaults() []Route {
	port := DefaultHTTPPort
	if s.otherPort() != 0 {
		port = 0
	}
	return mapped(s.Routes, func(r Route) Route {
		r.Host = strings.ToLower(r.Host)
		if !strings.HasSuffix(r.Host, "..") && r.Host != "." {
			r.Host = strings.TrimSuffix(r.Host, ".")
		}
		r.Path, r.Port, r.Protocol = cmp.Or(strings.TrimRight(r.Path, "/"), "/"), cmp.Or(r.Port, port), cmp.Or(r.Protocol, RouteHTTP)
		return r
	})
}

func (b Blueprint) validateRoutes(f field) {
	owners, secured, count := map[string]string{}, map[string]Route{}, 0
	for _, name := range slices.Sorted(maps.Keys(b.Services)) {
		routes, list := b.Services[name].Routes, f.at("services", name, "routes")
		if count += len(routes); count > maxRoutes {
			list.fail("the blueprint has more than %d routes, which is the limit; split it, or use a wildcard", maxRoutes)
			return
		}
		for i, route := range routes {
			place := list.item(i)
			if route.Port == 0 {
				place.given(place.at("port")).fail("the service publishes or checks %d, and not 80; give the route the port that speaks HTTP, even if that is 80", b.Services[name].otherPort())
			} else {
				place.at("port").port(route.Port)
			}
			if !route.validate(place) {
				continue
			}
			if owner, taken := owners[route.String()]; taken {
				place.given(place.at("path")).fail("%s is already routed to %s; choose another host or path", route, owner)
			}
			if owners[route.String()] = name; route.Contradicts(secured[route.Host]) {
				place.at("tls").fail("another route gives %s a different certificate; make them the same, or leave one out", route.Host)
			} else if route.TLS != (RouteTLS{}) {
				secured[route.Host] = route
			}
		}
	}
}

var routeHost = regexp.MustCompile(`^(\*|(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]+)$`)

// validate reports whether the route has a host that can be compared with others.
func (r Route) validate(f field) bool {
	oneOf(f.at("protocol"), r.Protocol, string(RouteHTTP), string(RouteH2C))
	if len(r.Path) > maxRoutePath {
		f.at("path").fail("the path is %d bytes long, over the limit of %d", len(r.Path), maxRoutePath)
	} else if !strings.HasPrefix(r.Path, "/") || path.Clean(r.Path) != r.Path || strings.ContainsFunc(r.Path, notInPrefix) {
		f.at("path").fail("%q is not a prefix of a path, which takes no pattern, query, space or escape; write it like /api", r.Path)
	}
	switch {
	case r.Host == "":
		f.given(f.at("host")).fail(`a route needs a host; write it like {host: shop.example.com}, or {host: "*"} for any`)
	case len(r.Host) > 253 || !routeHost.MatchString(r.Host):
		f.at("host").fail(`%.80q is not a host, which is ASCII and takes no scheme, port or path; write it like shop.example.com or "*.example.com"`, r.Host)
	default:
		r.TLS.validate(f.at("tls"), r.Host)
		return true
	}
	return false
}

func notInPrefix(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`?#%*\`, r) }

func (t RouteTLS) validate(f field, host string) {
	const supply = "{certificate: SECRET, key: SECRET}"
	_, notAddress := netip.ParseAddr(host)
	switch {
	case t == RouteTLS{}:
	case t.Auto && t.Certificate+t.Key != "":
		f.fail("a certificate is either ordered or supplied; write auto, or %s", supply)
	case t.Auto && (strings.ContainsAny(host, "*_") || notAddress == nil):
		f.fail("a certificate can be ordered only for one DNS name, and not for %s; name each host, or supply one with %s", host, supply)
	case t.Auto:
	case t.Certificate == "" || t.Key == "":
		f.given(f.at("certificate"), f.at("key")).fail("a supplied certificate needs the names of two secrets; write it like %s", supply)
	default:
		f.at("certificate").check(CheckSecretName(t.Certificate))
		f.at("key").check(CheckSecretName(t.Key))
	}
}

// Describe says in a word or two where the certificate comes from, or returns "".
func (t RouteTLS) Describe() string {
	switch {
	case t.Auto:
		return "auto"
	case t.Certificate != "":
		return "secret:" + t.Certificate
	}
	return ""
}
