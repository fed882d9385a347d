// Package machine puts a server and an agent together in one data directory:
// it brings this machine up, takes it down, and checks that it is fit for either.
package machine

import (
	"crypto/tls"
	"log/slog"
	"net/netip"
	"time"

	"github.com/hostler/hostler/internal/link"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/auth"
)

// Config describes this machine's part in the cluster.
type Config struct {
	DataDir string
	// Listen is the HOST:PORT of the API and the agents' links.
	Listen string
	// Name is the node's name. It is fixed once the node is in a cluster; the default comes from the host's name.
	Name    string
	Labels  map[string]string
	Runtime string
	// Partition is the one that the node enters when it first joins.
	Partition string
	// CDIDirs holds the directories of the specs that describe its devices.
	CDIDirs []string
	// GuestKernel is a root to take the kernel of VMs from, and Emulate keeps them from using KVM.
	GuestKernel string
	Emulate     bool
	// Range is the network's address range. If it is zero, one is chosen.
	Range netip.Prefix
	// Advertise is the address at which other nodes reach this one. If it is zero, one is found.
	Advertise netip.Addr
	// Ingress is where it listens while there are routes.
	Ingress link.IngressPorts
	// KeepCPU and KeepMemory are kept back for the host.
	KeepCPU    float64
	KeepMemory api.Size
	// MaxProcesses is the limit of each confined container.
	MaxProcesses int
	// Join is nil for a node that has a cluster, or founds one.
	Join            *auth.JoinToken
	CertificateLife time.Duration
	// Etcd holds the URLs of an external etcd, and EtcdTLS how to reach them.
	Etcd    []string
	EtcdTLS *tls.Config
	Log     *slog.Logger
	// SecretKey, with an external etcd, takes the place of the one in the data directory.
	SecretKey auth.SealingKey
}

// RestoreOptions overrules what a restore does by default.
type RestoreOptions struct {
	// Force sets aside the state that the data directory has.
	Force        bool
	RevokeTokens bool
}

// Restored describes a state that is ready for `hostler up`.
type Restored struct {
	// AsOf is when the backup was taken, or the time of a survivor's latest event.
	AsOf time.Time `json:"as_of"`
	// Awaited holds the nodes that must report, and Tokens the holders of those that still work.
	Awaited       []string `json:"awaited"`
	FormerServers []string `json:"former_servers"`
	Tokens        []string `json:"tokens"`
}
