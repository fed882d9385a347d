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
	if spec.IDs, err = w.agent.ranges.Claim(w.instance.ID, tenant); err != nil {
		return err
	}
	if owner, err := namespace.OwnerOf(w.instance.Network); err == nil {
		return owner.Close()
	}
	if namespace.Identity(w.instance.Network) != 0 { // a repair has made it
		if err := w.agent.host.Detach(w.instance.Network, w.record.Attachments); err != nil {
			return err
		}
	}
	return namespace.CreateOwnedNet(w.instance.Network, spec.IDs)
}
