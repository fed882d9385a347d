//go:build linux

package image

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"

	"github.com/hostler/hostler/api"
)

type fenceKey struct{}

// Fenced returns a context whose fetches reach none of the nodes' addresses, nor any that is local to this one, wherever names and redirects lead.
func Fenced(ctx context.Context, nodes []netip.Addr) context.Context {
	return context.WithValue(ctx, fenceKey{}, nodes)
}

// IsFenced reports whether a context comes from Fenced.
func IsFenced(ctx context.Context) bool { return ctx.Value(fenceKey{}) != nil }

// fencedKey keeps what is fenced from sharing a connection or a fetch with what is not.
func fencedKey(ctx context.Context, key string) string {
	if IsFenced(ctx) {
		return key + " fenced"
	}
	return key
}

// A fenceError is a refusal to connect.
type fenceError struct{ address netip.Addr }

func (e fenceError) Error() string {
	return fmt.Sprintf("it leads to %s, an address of a node's own; that needs the grant registry=HOST, with the host in the image's name", e.address)
}

func checkFence(ctx context.Context, host string) error {
	nodes, fenced := ctx.Value(fenceKey{}).([]netip.Addr)
	address, err := netip.ParseAddr(host)
	if !fenced || err != nil {
		return nil //nolint:nilerr // a name is checked once it is resolved
	}
	// The cluster knows only the nodes' IPv4 addresses.
	own, _ := net.InterfaceAddrs()
	address = address.Unmap().WithZone("")
	if api.IsNodeLocal(address) || slices.Contains(nodes, address) || slices.ContainsFunc(own, func(a net.Addr) bool {
		cidr, _ := netip.ParsePrefix(a.String())
		return cidr.Addr() == address
	}) {
		return fenceError{address}
	}
	return nil
}

// fenceFor returns the check of each address that is dialled for a host. The node's own proxy is let through, wherever it is.
func fenceFor(host, dialled string) func(context.Context, string, string, syscall.RawConn) error {
	name, _, _ := net.SplitHostPort(dialled)
	for _, scheme := range []string{"https", "http"} {
		proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: scheme, Host: host}})
		if proxy != nil && proxy.Hostname() == name && name != (&url.URL{Host: host}).Hostname() {
			return nil
		}
	}
	return func(ctx context.Context, _, address string, _ syscall.RawConn) error {
		resolved, _, _ := net.SplitHostPort(address)
		return checkFence(ctx, resolved)
	}
}
