//go:build linux

package network

import (
	"slices"

	"github.com/hostler/hostler/api"
)

// HasClients reports whether an instance has a TCP connection that another has opened, and that may still want an answer.
func (h *Host) HasClients(attachments []Attachment) bool {
	h.mu.Lock()
	ports, _ := h.portsOf(attachments)
	h.mu.Unlock()
	return slices.ContainsFunc(ports, func(p port) bool {
		var flows []Flow
		_ = withTracker(p.path, func(t tracker) (err error) { // what cannot be listed is not waited for
			flows, err = t.list()
			return err
		})
		return slices.ContainsFunc(flows, func(f Flow) bool { return f.Protocol == api.TCP && f.open() && f.Reached.Addr() == p.address })
	})
}
