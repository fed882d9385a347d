// Package machine puts a server and an agent together in one data directory:
// it brings this machine up, takes it down, and checks that it is fit for either.
package machine

import (
	"log/slog"
	"net/netip"
)

// Config describes this machine's part in the cluster.
type Config struct {
	DataDir string
	// Listen is the HOST:PORT of the API and the agents' links.
	Listen string
	// Name is the node's name. It is fixed at the first start; the default comes from the host's name.
	Name    string
	Labels  map[string]string
	Runtime string
	// Range is the network's address range. If it is zero, one is chosen.
	Range netip.Prefix
	Log   *slog.Logger
}

// A Check is one of Doctor's findings.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

// Status grades a Check.
type Status string

// The grades. With a warning, Hostler works within the limit that the detail names.
const (
	Passed  Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)
