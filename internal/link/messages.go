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
func (w Workload) WorkloadKey() string { return w.BlueprintKey() + "/" + w.Workload }

// Sibling returns another workload of the same blueprint.
func (w Workload) Sibling(name string) Workload {
	w.Workload = name
	return w
}

// A Delta carries desired state down to a node. In each map, nil removes the key.
type Delta struct {
	// Full replaces all that the node was told before.
	Full        bool                   `json:"full,omitempty"`
	Assignments map[string]*Assignment `json:"assignments,omitempty"`
	Templates   map[string]*Template   `json:"templates,omitempty"`
	Networks    map[string]*Network    `json:"networks,omitempty"`
	Services    map[string]*Service    `json:"services,omitempty"`
	Endpoints   map[string]*Endpoint   `json:"endpoints,omitempty"`
	Policies    map[string]*Policy     `json:"policies,omitempty"`
	// Images holds, by name, the images that the node may keep.
	Images map[string]*Image `json:"images,omitempty"`
}

// Empty reports whether the delta says nothing.
func (d Delta) Empty() bool {
	return !d.Full && len(d.Assignments)+len(d.Templates)+len(d.Networks)+len(d.Services)+len(d.Endpoints)+len(d.Policies)+len(d.Images) == 0
}

// An Assignment tells a node to run an instance.
type Assignment struct {
	Workload
	ID       string     `json:"id"`
	Index    int        `json:"index"`
	Template string     `json:"template"`
	Address  netip.Addr `json:"address,omitzero"`
	// Generation grows each time the instance is to be started afresh.
	Generation int64 `json:"generation"`
	// Stop asks for the instance to be stopped and removed.
	Stop bool `json:"stop,omitempty"`
	// Attached marks an instance that starts when a client attaches, and runs once.
	Attached bool `json:"attached,omitempty"`
	// Next is the image of the instance's successor, to fetch while this one still serves.
	Next Prefetch `json:"next,omitzero"`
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
}

// An Image is image content, and where to get it.
type Image struct {
	Digest string `json:"digest"`
	// Repository is empty for an imported image.
	Repository string `json:"repository,omitempty"`
}

// A Network is a tenant's address range. Its key is the tenant.
type Network struct {
	// Number is unique in the cluster, and names the network's links.
	Number int          `json:"number"`
	Range  netip.Prefix `json:"range"`
	// Generation grows with each change to the network's services and rules.
	Generation int64 `json:"generation"`
}

// Instances returns the lower half of the range, which is on the bridge.
func (n Network) Instances() netip.Prefix { return netip.PrefixFrom(n.Range.Addr(), n.Range.Bits()+1) }

// Services returns the upper half of the range, which holds the balanced addresses.
func (n Network) Services() netip.Prefix {
	bytes, bit := n.Range.Addr().As4(), n.Range.Bits()
	bytes[bit/8] |= 0x80 >> (bit % 8)
	return netip.PrefixFrom(netip.AddrFrom4(bytes), bit+1)
}

// Gateway returns the address that routes and answers DNS, the same on every node.
func (n Network) Gateway() netip.Addr { return n.Range.Addr().Next() }

// A Service is a workload as the network sees it.
type Service struct {
	Workload
	Address netip.Addr    `json:"address"`
	Publish []api.Publish `json:"publish,omitempty"`
	After   []string      `json:"after,omitempty"`
}

// An Endpoint is an instance as the network sees it. Its key is the instance's ID.
type Endpoint struct {
	Workload
	Index   int        `json:"index"`
	Address netip.Addr `json:"address"`
	Ready   bool       `json:"ready,omitempty"`
}

// A Policy is the traffic rules of one blueprint.
type Policy struct {
	Tenant    string     `json:"tenant"`
	Blueprint string     `json:"blueprint"`
	Rules     []api.Rule `json:"rules,omitempty"`
}

// A Report carries observed state up to the leader. What is absent is unchanged.
type Report struct {
	// Machine opens each connection.
	Machine *Machine `json:"machine,omitempty"`
	// Complete marks the report that follows a full delta and covers every assignment.
	Complete  bool              `json:"complete,omitempty"`
	Instances map[string]Status `json:"instances,omitempty"`
	Network   *NetworkStatus    `json:"network,omitempty"`
}

// A Machine is what a node says of itself.
type Machine struct {
	Version      string            `json:"version"`
	Architecture string            `json:"architecture"`
	MilliCPU     int64             `json:"milli_cpu"`
	Memory       int64             `json:"memory"`
	Labels       map[string]string `json:"labels,omitempty"`
	// Routes holds the ranges that the host already routes, which networks avoid.
	Routes []netip.Prefix `json:"routes,omitempty"`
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
	// Gone says that nothing of a stopped instance is left on the node.
	Gone bool `json:"gone,omitempty"`
}

// NetworkStatus says how far a node's rules have come.
type NetworkStatus struct {
	// Generations holds the generation in force for each network.
	Generations map[string]int64 `json:"generations,omitempty"`
	// Error says why the newest rules are not in force.
	Error string `json:"error,omitempty"`
	// Blocked says, by workload key, why a published port is not being served.
	Blocked map[string]string `json:"blocked,omitempty"`
}

// ResolvedImage is a node's answer about an image.
type ResolvedImage struct {
	Image
	Size int64 `json:"size"`
}

// PullProgress is one message of a pull. The last has Image or Error set.
type PullProgress struct {
	Done  int64          `json:"done"`
	Total int64          `json:"total"`
	Image *ResolvedImage `json:"image,omitempty"`
	Error string         `json:"error,omitempty"`
}

// SplitKey returns the tenant of a blueprint or workload key, and the rest.
func SplitKey(key string) (tenant, rest string) {
	tenant, rest, _ = strings.Cut(key, ":")
	return tenant, rest
}
