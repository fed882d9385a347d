// Package ingress is the HTTP proxy that serves routes on every node.
//
// It is a child of the supervisor with no privileges, no files and no network of its own.
// It is handed its listeners, each Config, and a socket for each connection to an instance.
package ingress

import (
	"net/netip"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// A Config is all that a node's ingress serves. Without routes, there is no ingress.
type Config struct {
	Ports  link.IngressPorts `json:"ports"`
	Routes []Route           `json:"routes,omitempty"`
	// Certificates is by the host of a route.
	Certificates map[string]link.Certificate `json:"certificates,omitempty"`
	// Retire has the process leave its listeners to a successor, and end with its last connection.
	Retire bool `json:"retire,omitempty"`
}

// A Route is a blueprint's route with the instances that are to get its requests.
type Route struct {
	api.Route
	Targets []Target `json:"targets,omitempty"`
}

// A Target is a port of an instance, and the way there.
type Target struct {
	// Namespace is the path of its network on this node, and From is the node's address in it.
	Namespace string         `json:"namespace"`
	From      netip.Addr     `json:"from"`
	To        netip.AddrPort `json:"to"`
}
