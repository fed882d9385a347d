package control

import (
	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
)

// readersOf returns what may be named in text that is stored about an instance. That of a leased one is read by its pool's tenant and by its holder.
func readersOf(instance *state.Instance) api.Sight {
	return func(tenant string) bool {
		return api.SightOf(instance.Tenant)(tenant) && (instance.Holder == "" || api.SightOf(instance.Holder)(tenant))
	}
}

func (p Proposal) sight() api.Sight {
	if p.Sees == nil {
		return api.SightOf(p.Spec.Tenant)
	}
	return p.Sees
}

// mention names a workload in a message about a tenant's blueprint.
func mention(workload link.Workload, tenant string, sees api.Sight) string {
	if !sees(workload.Tenant) {
		return api.AnotherTenant
	}
	return nameFor(tenant, workload)
}
