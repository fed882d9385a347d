//go:build linux

package agent

import (
	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/namespace"
)

// confine gives a confined container its tenant's IDs, and a user namespace with them. That comes before its links, since it must own their namespace.
func (w *worker) confine(spec *driver.Spec) (err error) {
	if !w.template.Load().Confined || spec.Kind != api.KindContainer {
		return nil
	}
	w.mu.Lock()
	tenant := w.assignment.Tenant
	w.mu.Unlock()
	spec.IDs, err = w.agent.kernel.Confine(w.instance, tenant, func() error { return w.agent.host.Detach(w.instance.Network, w.record.Attachments) })
	return err
}

func (k localKernel) Confine(instance driver.Instance, tenant string, detach func() error) (namespace.Range, error) {
	ids, err := k.ranges.Claim(instance.ID, tenant)
	if err != nil {
		return ids, err
	}
	if owner, err := namespace.OwnerOf(instance.Network); err == nil {
		return ids, owner.Close()
	}
	if namespace.Identity(instance.Network) != 0 { // a repair has made it
		if err := detach(); err != nil {
			return ids, err
		}
	}
	return ids, namespace.CreateOwnedNet(instance.Network, ids)
}
