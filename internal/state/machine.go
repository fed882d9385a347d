package state

import (
	"net/http"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
)

// The tables of machines on demand.
var (
	Providers = store.NewTable[Provider](Schema, "providers")
	Machines  = store.NewTable[Machine](Schema, "machines")
)

// The indexes that bear on machines.
var (
	MachinesByGroup        = Machines.Index(func(m *Machine) string { return when(m.Group.Blueprint != "", m.Group.WorkloadKey()) })
	MachinesByBlueprint    = Machines.Index(func(m *Machine) string { return when(m.Group.Blueprint != "", m.Group.BlueprintKey()) })
	MachinesByProvider     = Machines.Index(func(m *Machine) string { return m.Provider })
	BlueprintsWithMachines = Blueprints.Index(func(b *Blueprint) string { return when(len(b.Spec.Machines) > 0 && !b.Deleting, Yes) })
)

// A Provider is a source of machines.
type Provider struct {
	// Spec lacks its configuration file or its private key, which is SealedCredential.
	Spec             api.Provider `json:"spec"`
	SealedCredential []byte       `json:"sealed_credential,omitempty"`
	// Measured holds, by size, what the latest machine to join has turned out to be.
	Measured map[string]Hardware `json:"measured,omitempty"`
	// Failures counts launches in a row, the last of which was at Failed, for Problem.
	Failures int       `json:"failures,omitempty"`
	Failed   time.Time `json:"failed,omitzero"`
	Problem  string    `json:"problem,omitempty"`
	// SweepProblem says why the latest listing has failed.
	SweepProblem string `json:"sweep_problem,omitempty"`
	// LastHost is the address that was tried last, so that a bad host does not get every turn.
	LastHost string `json:"last_host,omitempty"`
}

// Key implements store.Row.
func (p Provider) Key() string { return p.Spec.Name }

// CredentialLabel is the name to which its credential is sealed.
func (p Provider) CredentialLabel() string { return "the credential of the provider " + p.Spec.Name }

// Object names it in events.
func (p Provider) Object() string { return "provider:" + p.Spec.Name }

// RetryAt returns when it may be asked for a machine again.
func (p Provider) RetryAt() time.Time {
	if p.Failures == 0 {
		return time.Time{}
	}
	return p.Failed.Add(ProviderPause(p.Failures))
}

// ProviderPause returns how long to leave a provider alone after so many failures in a row.
func ProviderPause(failures int) time.Duration {
	return min(5*time.Second<<min(failures-1, 10), 10*time.Minute)
}

// FindProvider returns one, or the error for a name that there is none under.
func FindProvider(v *store.View, name string) (*Provider, error) {
	if provider := Providers.Get(v, name); provider != nil {
		return provider, nil
	}
	var known []string
	for _, provider := range Providers.All(v) {
		known = append(known, provider.Key())
	}
	if len(known) == 0 {
		return nil, api.Problemf(http.StatusNotFound, "there is no provider %.80q; a cluster admin adds it with `hostler provider set`", name)
	}
	return nil, api.Problemf(http.StatusNotFound, "there is no provider %.80q; %s", name, api.Suggest(name, known))
}

// Hardware is what a node offers to instances.
type Hardware struct {
	MilliCPU     int64             `json:"milli_cpu"`
	Memory       int64             `json:"memory"`
	Disk         int64             `json:"disk"`
	Architecture string            `json:"architecture"`
	Traits       map[string]string `json:"traits,omitempty"`
	Devices      []api.Device      `json:"devices,omitempty"`
}

// A Machine is durable before its provider is asked for it, and until that has deleted it. Its node has the same name.
type Machine struct {
	Name string `json:"name"`
	// Group is zero for one that a sweep has found.
	Group    link.Workload    `json:"group,omitzero"`
	Provider string           `json:"provider"`
	Size     string           `json:"size,omitempty"`
	Host     string           `json:"host,omitempty"`
	State    api.MachineState `json:"state"`
	Reason   string           `json:"reason,omitempty"`
	// Shape is a hash of what of its group cannot change on a machine that exists.
	Shape string `json:"shape,omitempty"`
	// Whole says that it is for one instance of a pool.
	Whole bool `json:"whole,omitempty"`
	// Replaces names one of another shape, which is drained when this one is ready.
	Replaces string `json:"replaces,omitempty"`
	// Token is the ID of its join token, for as long as that exists.
	Token    string    `json:"token,omitempty"`
	Created  time.Time `json:"created"`
	Deadline time.Time `json:"deadline,omitzero"`
	Joined   bool      `json:"joined,omitempty"`
	// Dead says that its node has been down for its group's dead_after.
	Dead bool `json:"dead,omitempty"`
	// Failures counts the attempts to delete it.
	Failures int `json:"failures,omitempty"`
	// Problem is what its provider has said of the last call that failed, which only a cluster admin may see.
	Problem string `json:"problem,omitempty"`
}

// Key implements store.Row.
func (m Machine) Key() string { return m.Name }

// OnItsWay reports whether it is still expected to join.
func (m Machine) OnItsWay() bool {
	return m.State == api.MachineLaunching || m.State == api.MachineJoining
}
