// Package state declares what the cluster stores. The table names and the JSON
// form of these records are the stored format.
package state

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// Schema holds all the tables.
var Schema = &store.Schema{}

// The tables.
var (
	Blueprints  = store.NewTable[Blueprint](Schema, "blueprints")
	Policies    = store.NewTable[Policy](Schema, "policies")
	Services    = store.NewTable[Service](Schema, "services")
	Templates   = store.NewTable[Template](Schema, "templates")
	Instances   = store.NewTable[Instance](Schema, "instances")
	Nodes       = store.NewTable[Node](Schema, "nodes")
	Networks    = store.NewTable[Network](Schema, "networks")
	Images      = store.NewTable[Image](Schema, "images")
	Operations  = store.NewTable[Operation](Schema, "operations")
	Events      = store.NewTable[Event](Schema, "events")
	Clusters    = store.NewTable[Cluster](Schema, "cluster")
	Tenants     = store.NewTable[Tenant](Schema, "tenants")
	JoinTokens  = store.NewTable[JoinToken](Schema, "join-tokens")
	RemovedKeys = store.NewTable[RemovedKey](Schema, "removed-keys")
	Tokens      = store.NewTable[Token](Schema, "tokens")
)

// Yes is the value under which an index of a condition holds the rows that meet it.
const Yes = "yes"

func when(condition bool, value string) string {
	if condition {
		return value
	}
	return ""
}

// AddressKey is the value under which an address is indexed.
func AddressKey(i link.Interface) string { return i.Network + "/" + i.Address.String() }

func each(interfaces []link.Interface, value func(link.Interface) string) (values []string) {
	for _, i := range interfaces {
		values = append(values, value(i))
	}
	return values
}

func networkOf(i link.Interface) string { return i.Network }

// The indexes.
var (
	ServicesByBlueprint = Services.Index((*Service).BlueprintKey)
	ServicesByTemplate  = Services.Index(func(s *Service) string { return s.Template })
	ServicesByAddress   = Services.IndexEach(func(s *Service) []string { return each(s.Addresses(), AddressKey) })
	ServicesByNetwork   = Services.IndexEach((*Service).Networks)
	ServicesBlocked     = Services.Index(func(s *Service) string { return when(s.Blocked != "", Yes) })

	InstancesByBlueprint = Instances.Index((*Instance).BlueprintKey)
	InstancesByWorkload  = Instances.Index((*Instance).WorkloadKey)
	InstancesByNode      = Instances.Index(func(i *Instance) string { return i.Node })
	InstancesByTemplate  = Instances.Index(func(i *Instance) string { return i.Template })
	InstancesByAddress   = Instances.IndexEach(func(i *Instance) []string { return each(i.Interfaces, AddressKey) })
	InstancesByNetwork   = Instances.IndexEach((*Instance).Networks)
	InstancesToPlace     = Instances.Index(func(i *Instance) string { return when(i.Node == "" && !i.Held, Yes) })
	InstancesStopping    = Instances.Index(func(i *Instance) string { return when(i.Stop && !i.Lost, Yes) })
	InstancesWithdrawing = Instances.Index(func(i *Instance) string { return when(i.Withdrawing, Yes) })
	InstancesRefused     = Instances.Index(func(i *Instance) string { return when(i.Status.Refused && !i.Stop, Yes) })

	BlueprintsByNetwork = Blueprints.IndexEach((*Blueprint).Networks)
	NetworksByNumber    = Networks.Index(func(n *Network) string { return fmt.Sprint(n.Number) })
	NodesByNumber       = Nodes.Index(func(n *Node) string { return fmt.Sprint(n.Number) })
	NodesUnlinked       = Nodes.Index(func(n *Node) string { return when(!n.Linked, Yes) })
	NodesDraining       = Nodes.Index(func(n *Node) string { return when(n.Draining, Yes) })
	NodesByOriginal     = Nodes.IndexEach(func(n *Node) []string { return n.Originals })

	OperationsRunning = Operations.Index(func(o *Operation) string {
		return when(o.State == api.OperationRunning, o.Subject())
	})
	OperationsByIdempotencyKey = Operations.Index(func(o *Operation) string { return o.IdempotencyKey })

	TokensByHash = Tokens.Index(func(t *Token) string { return t.Hash })
)

// A Blueprint is what a user asked for: one record, which loops expand into
// services, a policy and instances.
type Blueprint struct {
	Spec api.Blueprint `json:"spec"`
	// Images and Templates hold each service's resolved image and template hash.
	Images    map[string]link.Image `json:"images,omitempty"`
	Templates map[string]string     `json:"templates,omitempty"`
	// Epochs counts the restarts that were asked of each service.
	Epochs map[string]int `json:"epochs,omitempty"`
	// Version counts changes to Spec and Images, and Serial all changes to the record.
	// Attempt counts applies, each of which makes what has failed try again.
	Version  int       `json:"version"`
	Attempt  int       `json:"attempt"`
	Serial   int64     `json:"serial"`
	Deleting bool      `json:"deleting,omitempty"`
	Updated  time.Time `json:"updated"`
}

// Key implements store.Row.
func (b Blueprint) Key() string { return link.BlueprintKey(b.Spec.Tenant, b.Spec.Name) }

// Workload names one of the blueprint's workloads.
func (b Blueprint) Workload(name string) link.Workload {
	return link.Workload{Tenant: b.Spec.Tenant, Blueprint: b.Spec.Name, Workload: name}
}

// Networks returns the keys of the networks that the blueprint declares or uses.
func (b Blueprint) Networks() (keys []string) {
	for name := range b.Spec.Networks {
		keys = append(keys, link.NetworkKey(b.Spec.Tenant, name))
	}
	for _, service := range b.Spec.Services {
		for _, name := range append([]string{service.Floating}, service.NetworkNames()...) {
			if name != "" {
				keys = append(keys, link.NetworkKey(b.Spec.Tenant, name))
			}
		}
	}
	return keys
}

// A Policy is a blueprint's traffic rules. It is the last record of an
// expansion, so it also says which serial of the blueprint has been expanded.
type Policy struct {
	link.Policy
	Serial int64 `json:"serial"`
	// NetworkGeneration is the first that holds these rules and the blueprint's services.
	NetworkGeneration int64 `json:"network_generation"`
}

// Key implements store.Row.
func (p Policy) Key() string { return link.BlueprintKey(p.Tenant, p.Blueprint) }

// A Service keeps Count instances of a template.
type Service struct {
	link.Service
	Template string `json:"template"`
	Count    int    `json:"count"`
	Epoch    int    `json:"epoch,omitempty"`
	// Dependents holds the services that name this one in their after.
	Dependents []string `json:"dependents,omitempty"`
	Deleting   bool     `json:"deleting,omitempty"`
	// Avoid holds the nodes that have handed an instance back since the blueprint last changed.
	Avoid []string `json:"avoid,omitempty"`
	// Blocked says why the next old instance is not being replaced.
	Blocked string `json:"blocked,omitempty"`
}

// Key implements store.Row.
func (s Service) Key() string { return s.WorkloadKey() }

// Addresses returns the service's balanced and floating addresses.
func (s Service) Addresses() []link.Interface { return slices.Concat(s.Interfaces, s.Floating) }

// Networks returns the keys of the networks in which it has an address.
func (s Service) Networks() []string { return each(s.Addresses(), networkOf) }

// A Template is shared by the services and instances that name its hash.
type Template struct {
	link.Template
	Hash string `json:"hash"`
}

// Key implements store.Row.
func (t Template) Key() string { return t.Hash }

// NewTemplate returns the template of a spec with its defaults filled in.
func NewTemplate(spec api.Template, image link.Image) Template {
	template := link.Template{Spec: spec, Image: image}
	return Template{Template: template, Hash: Hash(template)}
}

// Hash returns a digest of a value's JSON form.
func Hash[T any](value T) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // a hash takes every write
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// An Instance is one container or process. It keeps its record, and so its
// address and its reservation, until its node reports that it is gone.
type Instance struct {
	link.Assignment
	// Node is empty until the instance is placed.
	Node string `json:"node,omitempty"`
	// Held keeps the instance from being placed before its after services are ready.
	Held bool `json:"held,omitempty"`
	// Leaving says that it has given up its index, and Lost that it did so on a silent node.
	Leaving bool `json:"leaving,omitempty"`
	Lost    bool `json:"lost,omitempty"`
	// NetworkGeneration is the first that has its latest entry into the balancer, or its exit.
	// Withdrawing keeps its stop or restart from its node until all nodes have applied that.
	NetworkGeneration int64 `json:"network_generation,omitempty"`
	Withdrawing       bool  `json:"withdrawing,omitempty"`
	// Served says that it has been ready at some time, and so may hold something of value.
	Served bool `json:"served,omitempty"`
	// Epoch and Attempt are the service's and the blueprint's when Generation last grew.
	Epoch   int         `json:"epoch,omitempty"`
	Attempt int         `json:"attempt,omitempty"`
	Created time.Time   `json:"created"`
	Status  link.Status `json:"status"`
}

// Key implements store.Row.
func (i Instance) Key() string { return i.ID }

// Networks returns the keys of the networks in which it has an address.
func (i Instance) Networks() []string { return each(i.Interfaces, networkOf) }

// Heard reports whether Status answers the instance's present assignment.
func (i Instance) Heard() bool { return !i.Stop && i.Status.Generation == i.Generation }

// Ready reports whether the instance should get traffic.
func (i Instance) Ready() bool { return i.Heard() && i.Status.Ready }

// Settled reports whether the instance has done what was asked: it is ready, or ran to success.
func (i Instance) Settled() bool {
	return i.Ready() || i.Heard() && i.Status.State == api.StateSucceeded
}

// Failing reports whether waiting for the instance is no use.
func (i Instance) Failing() bool { return i.Heard() && i.Status.Failing }

// An Image binds a name to content.
type Image struct {
	link.ResolvedImage
	Tenant  string    `json:"tenant"`
	Name    string    `json:"name"`
	Updated time.Time `json:"updated"`
}

// Key implements store.Row.
func (i Image) Key() string { return ImageKey(i.Tenant, i.Name) }

// ImageKey returns the key of the image that a tenant knows by name.
func ImageKey(tenant, name string) string { return tenant + ":" + api.CanonicalImageName(name) }

// An Operation is a change in progress, or the memory of one.
type Operation struct {
	api.Operation
	// Workload narrows what is waited for to one service, and Instance to one of its instances.
	Workload string `json:"workload,omitempty"`
	Instance string `json:"instance,omitempty"`
	// Node is the one that is being drained.
	Node string `json:"node,omitempty"`
	// RequestHash tells a retry from another request under the same IdempotencyKey.
	IdempotencyKey string `json:"idempotency_key,omitempty"`
	RequestHash    string `json:"request_hash,omitempty"`
}

// Key implements store.Row. IDs sort by age.
func (o Operation) Key() string { return o.ID }

// Subject returns the key of the blueprint that the operation changes, or its DrainKey.
func (o Operation) Subject() string {
	if o.Node != "" {
		return DrainKey(o.Node)
	}
	return link.BlueprintKey(o.Tenant, o.Blueprint)
}

// DrainKey is the Subject of a node's drains.
func DrainKey(node string) string { return "@" + node }

// An Event is something that happened. Sequence numbers have no gaps.
type Event struct{ api.Event }

// Key implements store.Row.
func (e Event) Key() string { return EventKey(e.Sequence) }

// EventKey returns the key of the event with a sequence number.
func EventKey(sequence uint64) string { return fmt.Sprintf("%016d", sequence) }
