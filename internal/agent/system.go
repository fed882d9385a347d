//go:build linux

package agent

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/ingress"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/network"
	"github.com/hostler/hostler/internal/supervisor"
	"github.com/hostler/hostler/internal/volume"
	"github.com/hostler/hostler/internal/wake"
)

// A System is what an agent acts on: this machine, or one that package fakenode makes up.
type System struct {
	Kernel     Kernel
	Disk       Disk
	Supervisor Supervisor
	Network    Network
	// Disturbed rings when someone else may have changed the network.
	Disturbed wake.Bell
	Images    Images
	Volumes   Volumes
	// Ceph is nil on a machine that is made up.
	Ceph    *volume.Ceph
	Drivers map[api.Kind]driver.Driver
}

// A Kernel has the machine's clock, its hardware, its cgroups and its namespaces.
type Kernel interface {
	// BootID and Clock are as in package supervisor.
	BootID() string
	Clock() time.Duration
	// Describe returns the hardware, with nothing kept back, and its place on the network.
	Describe() (link.Machine, error)
	Usage() link.Usage
	// Group returns an instance's cgroup, which may not exist, and Groups the IDs of the instances that have one.
	Group(id string) Group
	Groups() []string
	// PrepareLaunch takes on a wait that the next launch would have.
	PrepareLaunch()
	// Confine gives an instance a user namespace with its tenant's IDs. It calls detach if links are in the way.
	Confine(instance driver.Instance, tenant string, detach func() error) (namespace.Range, error)
	MountVault(instance driver.Instance) error
	UnmountBelow(dir string) error
}

// A Group is as cgroup.Group.
type Group interface {
	Create(limits cgroup.Limits) error
	Destroy() error
	Processes() []int
	Signal(signal int)
	Asleep() bool
	CPUTime() time.Duration
	Memory() int64
	OOMKills() int64
}

// A Disk holds the instances' directories, and in them the records from which a later agent carries on.
type Disk interface {
	Read(path string) ([]byte, error)
	Write(path string, data []byte, durability atomicfile.Durability) error
	Exists(path string) bool
	Names(dir string) []string
	MkdirAll(dir string) error
	Rename(from, to string) error
	RemoveAll(dir string) error
	Space() (image.Disk, error)
}

// A Supervisor is as supervisor.Client.
type Supervisor interface {
	Start(ctx context.Context, instance supervisor.Instance, args []string, pidFile string, fence *supervisor.Fence) (supervisor.Process, error)
	Inspect(ctx context.Context, instance supervisor.Instance) (supervisor.Process, error)
	Wait(ctx context.Context, instance supervisor.Instance) (supervisor.Process, error)
	Signal(ctx context.Context, instance supervisor.Instance, signal int) error

	LeasePath() string
	RenewLease(clock time.Duration) error
	Left(fence supervisor.Fence) time.Duration

	StartStandby(ctx context.Context, dir string, args []string, pidFile string) error
	AwaitOutput(ctx context.Context, command supervisor.Instance, taken, offset int64) (supervisor.Process, error)
	Feed(ctx context.Context, command supervisor.Instance, piece supervisor.Input) error

	SetZones(ctx context.Context, zones []dns.Zone) error
	SetIngress(ctx context.Context, config ingress.Config) error
	HoldPorts(ctx context.Context, ports []supervisor.Port) ([]string, error)
	ProbePorts(ctx context.Context, ports []supervisor.Port) ([]string, error)
	AwaitEnd(ctx context.Context)
	Upgrade(ctx context.Context, binary string) *supervisor.Holdout
	Guard(ctx context.Context, instances string, log *slog.Logger)
	Stop() error
}

// A Network is as network.Host.
type Network interface {
	Sync(plan network.Plan) ([]dns.Zone, error)
	Suspect(insides int)
	Attach(path string, attachments []network.Attachment) error
	Detach(path string, attachments []network.Attachment) error
	Ports(attachments []network.Attachment) ([]network.Port, error)
	HasClients(attachments []network.Attachment) bool
	Flows(attachments []network.Attachment) ([]network.Flow, error)
	AdoptFlows(attachments []network.Attachment, from string, flows []network.Flow) error
	Teardown() error
	Close()

	Dial(ctx context.Context, to network.Attachment, port uint16) (net.Conn, error)
	NodeAddress(on network.Attachment) (netip.Addr, error)
	Targets(of link.Service, port int) []ingress.Target
	Traffic(address netip.Addr) (host link.Traffic, instances map[string]link.Traffic)
	Drops(workload string) link.Drops
	Probe() (map[string]link.Echo, error)
}

// Images is as image.Store.
type Images interface {
	Resolve(ctx context.Context, name string) (link.ResolvedImage, error)
	Ensure(ctx context.Context, wanted link.Image, progress image.Progress) (*image.Image, error)
	Hold(digest string) (release func())
	Collect(named map[string]bool)
	MakeRoom()
	Originals() []string
	Ready() []string

	Import(ctx context.Context, content io.Reader, name string) (link.ResolvedImage, error)
	Download(ctx context.Context, name string, progress image.Progress) (link.ResolvedImage, error)
	Begun(name string) bool
	Unchanged(ctx context.Context, name string, known link.Origin) (bool, error)
	Snapshot(ctx context.Context, base string, write func(dir string) ([]image.Drive, error)) (link.ResolvedImage, error)
	Copy(ctx context.Context, wanted link.Image) error
	OpenBlob(ctx context.Context, of link.Image, blob string, offset int64) (io.ReadCloser, error)
	ExportArchive(digest, name string) (image.Export, error)
	ExportDisk(digest, format string) (image.Export, error)
}

// Volumes is as volume.Store.
type Volumes interface {
	driver.Volumes
	IDs() []string
	Found() []link.FoundVolume
	Create(ctx context.Context, spec link.Volume, archive io.Reader) error
	Export(ctx context.Context, id string, to io.Writer) error
	Remove(id string) error
	Limit(id string, size int64) (int64, error)
	Used(ctx context.Context, id string) (int64, error)
	Close() error
}
