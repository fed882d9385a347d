//go:build linux

package network

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// A connection whose other end knows a guest by a node's address takes a detour through that node after the guest
// has moved. The flow's mark names the node, so the detour ends with the flow and needs no agent.
const (
	detourMarks = 0x4854_0000
	detourMask  = 0xffff_0000
)

func detourMark(through link.Peer) uint32 { return detourMarks | uint32(through.Number) }
func isDetour(mark uint32) bool           { return mark&detourMask == detourMarks }

// patternMark marks the flows that a host pattern allows. No choice of pattern makes it a detour's.
func patternMark(pattern string) uint32 {
	mark := hash32(pattern)
	if isDetour(mark) {
		return ^mark
	}
	return mark
}

func (l *layout) addDetours(t *table) {
	early := &hook{nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle, nftables.ChainPolicyAccept}
	t.chain("detours", early).add(flowMark.hasUnder(detourMask, detourMarks), source.within(l.Range), markPacket)
}

// ensureDetour routes packets with a node's mark to its relay address. The route goes with the namespace.
func (s *segment) ensureDetour(through link.Peer) error {
	const beforeMainTable = 1000
	rule := netlink.NewRule()
	rule.Priority, rule.Mark, rule.Table = beforeMainTable, detourMark(through), int(detourMark(through))
	err := s.links.RouteReplace(&netlink.Route{Table: rule.Table, LinkIndex: linkIndex(s.links, bridgeName), Gw: relayOf(through).AsSlice()})
	if err == nil {
		err = s.links.RuleAdd(rule)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("route connections back through %s: %w", through.Address, err)
	}
	return nil
}

// lingers reports whether a network that the node has no other use for still carries a detour.
func (h *Host) lingers(f *facts, key string) (carries bool) {
	network := f.Networks[key]
	if network.Floating || h.checked && h.networks[network.Number] == nil || namespace.Identity(h.namespacePath(network.Number)) == 0 {
		return false
	}
	l := f.layout(key)
	return len(l.endpoints) > 0 && withTracker(h.namespacePath(network.Number), func(t tracker) error {
		flows, err := t.list()
		carries = slices.ContainsFunc(flows, func(f Flow) bool {
			return f.Protocol == api.TCP && f.open() && f.wentOut() && l.byAddress[f.From.Addr()].address.IsValid()
		})
		return err
	}) == nil && carries
}
