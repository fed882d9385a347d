package link

import (
	"net/netip"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

// BlueprintKey names a blueprint across tenants, such as default:shop.
func BlueprintKey(tenant, blueprint string) string { return tenant + ":" + blueprint }

// A Workload names a service across tenants and blueprints.
type Workload struct {
	Tenant    string `json:"tenant"`
	Blueprint string `json:"blueprint"`
	Workload  string `json:"workload"`
}

// BlueprintKey returns the key of the workload's blueprint.
func (w Workload) BlueprintKey() string { return BlueprintKey(w.Tenant, w.Blueprint) }

// WorkloadKey returns a key such as default:shop/web.
func (w Workload) WorkloadKey() string { return w.Tenant + ":" + w.Blueprint + "/" + w.Workload }

// Name returns the workload's name inside its tenant, such as shop/web.
func (w Workload) Name() string { return w.Blueprint + "/" + w.Workload }

// Sibling returns another workload of the same blueprint.
func (w Workload) Sibling(name string) Workload {
	w.Workload = name
	return w
}

// A Delta carries desired state down to a node. In each map, nil removes the key.
type Delta struct {
	// Full replaces all that the node was told before, but for the Bulletin.
	Full bool `json:"full,omitempty"`
	// Refusal comes in place of the first delta, or ends the link.
	Refusal *Refusal `json:"refusal,omitempty"`
	// Beat answers a Beat. Lease is its Clock, if the leader has made sure since then that it still leads.
	Beat  bool          `json:"beat,omitempty"`
	Lease time.Duration `json:"lease,omitempty"`
	// Generation grows with each change to the network that something waits for. It is sent only after one that concerns the node.
	Generation  int64                  `json:"generation,omitempty"`
	Assignments map[string]*Assignment `json:"assignments,omitempty"`
	Templates   map[string]*Template   `json:"templates,omitempty"`
	// Endpoints holds those that concern the node.
	Endpoints map[string]*Endpoint `json:"endpoints,omitempty"`
	Volumes   map[string]*Volume   `json:"volumes,omitempty"`
	// Certificates is by the host of a route.
	Certificates map[string]*Certificate `json:"certificates,omitempty"`
	// Reboot comes when it is ordered, and with each full delta until the node is back.
	Reboot *Reboot `json:"reboot,omitempty"`
	// Restore comes when it changes, and with each full delta of a cluster that has had one.
	Restore *Restore `json:"restore,omitempty"`
	// Unknown is a key in it that only a newer release knows.
	Unknown string `json:"-"`

	// The rest is from the Bulletin, and so the same for every node. Edition names what the node has of that afterwards.
	Edition string `json:"edition,omitempty"`
	// Anew replaces all that it had.
	Anew     bool                `json:"anew,omitempty"`
	Peers    map[string]*Peer    `json:"peers,omitempty"`
	Networks map[string]*Network `json:"networks,omitempty"`
	Services map[string]*Service `json:"services,omitempty"`
	Policies map[string]*Policy  `json:"policies,omitempty"`
	// Images holds, by name, the images that the node may keep.
	Images map[string]*Image `json:"images,omitempty"`
}

// ChangesNetwork reports whether the delta bears on links, rules or names.
func (d Delta) ChangesNetwork() bool {
	return d.Full || d.Anew || d.Generation != 0 || len(d.Peers)+len(d.Networks)+len(d.Services)+len(d.Endpoints)+len(d.Policies)+len(d.Certificates) > 0
}

// Empty reports whether the delta says nothing.
func (d Delta) Empty() bool {
	return !d.ChangesNetwork() && d.Edition == "" && !d.Beat && d.Lease == 0 && d.Reboot == nil && d.Restore == nil && len(d.Assignments)+len(d.Templates)+len(d.Images)+len(d.Volumes) == 0
}

// A Refusal says why a server keeps no link with a node.
type Refusal struct {
	Reason string `json:"reason"`
	// Leader is the HOST:PORT to try instead.
	Leader string `json:"leader,omitempty"`
	// Fatal says that trying again is no use. Removed says so too, and that the node's instances run elsewhere.
	Fatal   bool `json:"fatal,omitempty"`
	Removed bool `json:"removed,omitempty"`
	// Tell asks the node to dial again with its Belongings.
	Tell bool `json:"tell,omitempty"`
}

func (r *Refusal) Error() string { return r.Reason }

// MaxNodes is how many addresses there are for the nodes themselves on a network.
const MaxNodes = 16_000

// A Beat says that a node is alive. It is never stored.
type Beat struct {
	// Clock is the time since the machine started. It is set if the node needs a lease for exclusive instances.
	Clock    time.Duration `json:"clock,omitempty"`
	Time     time.Time     `json:"time"`
	DiskFree int64         `json:"disk_free"`
	// DiskSpare is what images may still take.
	DiskSpare int64 `json:"disk_spare"`
	// Slack is how much longer than BeatEvery it is until the next.
	Slack time.Duration `json:"slack,omitempty"`
}

// An Assignment tells a node to run an instance.
type Assignment struct {
	Workload
	ID         string      `json:"id"`
	Index      int         `json:"index"`
	Template   string      `json:"template"`
	Interfaces []Interface `json:"interfaces,omitempty"`
	Devices    []api.Grant `json:"devices,omitempty"`
	// Volumes holds the IDs of the copies that it mounts, by the names in its template.
	Volumes map[string]string `json:"volumes,omitempty"`
	// Generation grows each time the instance is to be started afresh.
	Generation int64 `json:"generation"`
	// Stop asks for the instance to be stopped and removed.
	Stop bool `json:"stop,omitempty"`
	// Replaced says that another takes its index, so that its log is to outlast it.
	Replaced bool `json:"replaced,omitempty"`
	// Hurry says that it has lost a grant, and gets no more than the default time to stop.
	Hurry bool `json:"hurry,omitempty"`
	// SpareDisks has a stop set a VM's disks aside, because the order may rest on a state that was restored.
	SpareDisks bool `json:"spare_disks,omitempty"`
	// Attached marks an instance that starts when a client attaches, and runs once.
	Attached bool `json:"attached,omitempty"`
	// Pooled marks a pool's instance, which starts once, and is in no balancer.
	Pooled bool `json:"pooled,omitempty"`
	// Over says that the leader has counted it as finished, and may have given its room and its work to another.
	Over bool `json:"over,omitempty"`
	// Power is what a VM is kept as. Force says that the end of its last generation is not to be waited for.
	Power Power `json:"power,omitempty"`
	Force bool  `json:"force,omitempty"`
	// Migration is set while a VM moves. The assignment then goes to both nodes.
	Migration Migration `json:"migration,omitzero"`
	// Mould tells apart the memory images that a pool's VMs may be cloned from.
	Mould string `json:"mould,omitempty"`
	// Yields says that a VM's disks are to become an image if it succeeds.
	Yields bool `json:"yields,omitempty"`
	// Next is the image of the instance's successor, to fetch while this one still serves.
	Next Prefetch `json:"next,omitzero"`
	// Unknown is as in Delta.
	Unknown string `json:"-"`
}

// A Prefetch asks for an image. A new Attempt asks again at once.
type Prefetch struct {
	Image
	Attempt int `json:"attempt"`
}

// Prefetched answers a Prefetch.
type Prefetched struct {
	Prefetch
	Error string `json:"error,omitempty"`
}

// Name returns the instance's name, such as shop/web-0.
func (a Assignment) Name() string {
	return a.Blueprint + "/" + api.InstanceName(a.Workload.Workload, a.Index)
}

// A Template is what instances are made from. Its key is a hash of its content.
type Template struct {
	Spec  api.Template `json:"spec"`
	Image Image        `json:"image,omitzero"`
	// SecretStamp changes with the values of its secrets, and says nothing of them.
	SecretStamp string `json:"secret_stamp,omitempty"`
	// Confined says that a container runs in a user namespace, with a limit on its processes.
	Confined bool `json:"confined,omitempty"`
	// Unknown is as in Delta.
	Unknown string `json:"-"`
}

// A Report carries observed state up to the leader. What is absent is unchanged.
type Report struct {
	// Machine opens each connection.
	Machine *Machine `json:"machine,omitempty"`
	// Process tells this run of the agent from another with the same certificate. It comes with Machine.
	Process string `json:"process,omitempty"`
	// Epoch, that of the latest Restore that it knows, comes with Machine too, and so do Belongings if they were asked for.
	Epoch      int64       `json:"epoch,omitempty"`
	Belongings *Belongings `json:"belongings,omitempty"`
	// Edition is that of the Bulletin which it has, and comes with Machine.
	Edition string `json:"edition,omitempty"`
	// A Beat comes alone, and so does a Usage.
	Beat  *Beat  `json:"beat,omitempty"`
	Usage *Usage `json:"usage,omitempty"`
	// Originals holds the digests of the imported images that the node can give to others.
	Originals []string `json:"originals,omitzero"`
	// Images holds the digests of all the images that it could start from without a pull. It is never stored.
	Images []string `json:"images,omitzero"`
	// Complete marks the report that follows a full delta and covers every assignment.
	Complete  bool              `json:"complete,omitempty"`
	Instances map[string]Status `json:"instances,omitempty"`
	Network   *NetworkStatus    `json:"network,omitempty"`
	Reboot    *RebootFailure    `json:"reboot,omitempty"`
}

// A Machine is what a node says of itself.
type Machine struct {
	Place
	// MilliCPU and Memory are what instances may have.
	MilliCPU     int64             `json:"milli_cpu"`
	Memory       int64             `json:"memory"`
	Disk         int64             `json:"disk"`
	Version      string            `json:"version"`
	Architecture string            `json:"architecture"`
	Labels       map[string]string `json:"labels,omitempty"`
	Traits       map[string]string `json:"traits,omitempty"`
	Devices      []api.Device      `json:"devices,omitempty"`
	// Boot changes each time the machine starts.
	Boot string `json:"boot,omitempty"`
	// Partition is the one that it enters when it first joins.
	Partition string `json:"partition,omitempty"`
	// Ingress is where it listens while there are routes.
	Ingress IngressPorts `json:"ingress,omitzero"`
	// Routes holds the ranges that the host already routes, which networks avoid.
	Routes []netip.Prefix `json:"routes,omitempty"`
	// Protocol is the number of its release's.
	Protocol   int `json:"protocol"`
	Supervisor Lag `json:"supervisor,omitzero"`
}

// A Lag is set while a node's supervisor is of another binary than its agent.
type Lag struct {
	Version string `json:"version"`
	Cause   string `json:"cause"`
}

// Status is the observed state of an instance.
type Status struct {
	// Generation is that of the assignment which this status answers.
	Generation int64     `json:"generation"`
	State      api.State `json:"state"`
	Ready      bool      `json:"ready,omitempty"`
	// Failing says that waiting for the instance is no use.
	Failing  bool       `json:"failing,omitempty"`
	Reason   string     `json:"reason,omitempty"`
	PID      int        `json:"pid,omitempty"`
	Restarts int        `json:"restarts,omitempty"`
	Started  time.Time  `json:"started,omitzero"`
	LastExit *api.Exit  `json:"last_exit,omitempty"`
	Next     Prefetched `json:"next,omitzero"`
	// RanBefore says that its log has an earlier run.
	RanBefore bool `json:"ran_before,omitempty"`
	// Refused says that the node has never been able to start it, so another may do better.
	Refused bool       `json:"refused,omitempty"`
	Console []api.Sign `json:"console,omitempty"`
	// Stalled says that a VM stands still, because its node's disk is full.
	Stalled bool `json:"stalled,omitempty"`
	// Transit is how the node's part of a migration has ended.
	Transit Transit `json:"transit,omitzero"`
	// Yield is the image that it has left.
	Yield ResolvedImage `json:"yield,omitzero"`
	// Gone says that nothing of a stopped instance is left on the node.
	Gone bool `json:"gone,omitempty"`
}

// SplitKey returns the tenant of a blueprint or workload key, and the rest.
func SplitKey(key string) (tenant, rest string) {
	tenant, rest, _ = strings.Cut(key, ":")
	return tenant, rest
}
