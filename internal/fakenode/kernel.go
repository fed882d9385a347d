//go:build linux

package fakenode

import (
	"errors"
	"maps"
	"net/netip"
	"path"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/dns"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/ingress"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
	"github.com/hostler/hostler/internal/network"
)

type kernel struct{ hand }

func (k kernel) BootID() string                 { return look(k.Machine, k.bootID) }
func (k kernel) Clock() time.Duration           { return look(k.Machine, k.clock) }
func (k kernel) Group(id string) agent.Group    { return group{k.hand, id} }
func (kernel) PrepareLaunch()                   {}
func (kernel) MountVault(driver.Instance) error { return nil }
func (kernel) UnmountBelow(string) error        { return nil }

func (kernel) Confine(driver.Instance, string, func() error) (namespace.Range, error) {
	return 1 << 20, nil
}

func (k kernel) Groups() []string {
	return look(k.Machine, func() []string { return slices.Sorted(maps.Keys(k.groups)) })
}

func (k kernel) Describe() (link.Machine, error) {
	return link.Machine{
		Place:    link.Place{Address: k.config.Address, Addresses: []netip.Addr{k.config.Address}, MTU: 1500},
		MilliCPU: k.config.MilliCPU, Memory: k.config.Memory, Architecture: "amd64", Traits: map[string]string{api.TraitVM: "true", api.TraitKVM: "true"},
	}, nil
}

func (k kernel) Usage() link.Usage {
	return link.Usage{Cores: int(k.config.MilliCPU / 1000), Memory: k.config.Memory}
}

type group struct {
	hand
	id string
}

func (g group) Create(cgroup.Limits) error {
	return g.take(Step{Name: "make the cgroup", Of: g.id}, func() error {
		g.groups[g.id] = true
		return nil
	})
}

func (g group) Destroy() error {
	return g.take(Step{Name: "destroy the cgroup", Of: g.id}, func() error {
		g.signal(g.running(g.id), true, ByAgent)
		delete(g.groups, g.id)
		return nil
	})
}

func (g group) Signal(int) {
	_ = g.take(Step{Name: "signal the cgroup", Of: g.id, Sure: true}, func() error {
		g.signal(g.running(g.id), false, ByAgent)
		return nil
	})
}

func (g group) Processes() []int {
	return look(g.Machine, func() []int {
		if p := g.running(g.id); p != nil {
			return []int{p.PID}
		}
		return nil
	})
}

// CPUTime is a thousandth of the time for which its process has run.
func (g group) CPUTime() time.Duration {
	return look(g.Machine, func() time.Duration {
		if p := g.running(g.id); p != nil {
			return time.Since(p.Started) / 1000
		}
		return 0
	})
}

func (g group) Asleep() bool  { return g.Processes() != nil }
func (group) Memory() int64   { return int64(api.MiB) }
func (group) OOMKills() int64 { return 0 }

// A host is the machine's network.
type host struct{ hand }

func (h host) Sync(plan network.Plan) ([]dns.Zone, error) {
	return nil, h.take(Step{Name: "set up the network"}, func() error {
		h.plan = plan
		for _, endpoint := range plan.Endpoints {
			if endpoint.Node == plan.Self || endpoint.Bound == plan.Self {
				for _, i := range endpoint.Interfaces {
					h.ruled[i.Address] = endpoint.Name()
				}
			}
		}
		return nil
	})
}

func (h host) Attach(namespace string, attachments []network.Attachment) error {
	id := path.Base(path.Dir(namespace))
	return h.take(Step{Name: "attach", Of: id}, func() error {
		if len(h.plan.Networks) == 0 {
			return errors.New("its network is not set up")
		}
		h.links[id] = attachments
		return nil
	})
}

func (h host) Detach(namespace string, _ []network.Attachment) error {
	id := path.Base(path.Dir(namespace))
	return h.take(Step{Name: "detach", Of: id}, func() error {
		delete(h.links, id)
		return nil
	})
}

func (h host) NodeAddress(network.Attachment) (netip.Addr, error)          { return h.config.Address, nil }
func (host) Ports([]network.Attachment) ([]network.Port, error)            { return nil, nil }
func (host) HasClients([]network.Attachment) bool                          { return false }
func (host) Flows([]network.Attachment) ([]network.Flow, error)            { return nil, nil }
func (host) AdoptFlows([]network.Attachment, string, []network.Flow) error { return nil }
func (host) Targets(link.Service, int) []ingress.Target                    { return nil }
func (host) Traffic(netip.Addr) (link.Traffic, map[string]link.Traffic)    { return link.Traffic{}, nil }
func (host) Drops(string) link.Drops                                       { return link.Drops{} }
func (host) Suspect(int)                                                   {}
func (host) Teardown() error                                               { return nil }
func (host) Close()                                                        {}
