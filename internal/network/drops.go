//go:build linux

package network

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
)

// How much is kept of where a workload could not connect to.
const (
	mostDropTargets = 128
	dropMemory      = time.Hour
)

func dropsName(workload string) string { return "dropped-" + policy.Hash(workload) }

// addDropCounter adds a chain that counts a workload's packets, in all and by target, and returns its name.
func addDropCounter(t *table, workload string) string {
	name := dropsName(workload)
	targets := t.set(name, nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService)
	targets.filled, targets.byPackets = mostDropTargets, true
	note := append(concatenate([]field{destination, transport, destinationPort}), &expr.Dynset{
		SrcRegKey: unix.NFT_REG32_00, SetName: name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: dropMemory, Exprs: []expr.Any{&expr.Counter{}},
	})
	t.chain(name, nil).add(count).add(transport.is([]byte{unix.IPPROTO_TCP}), note).add(transport.is([]byte{unix.IPPROTO_UDP}), note)
	return name
}

// Drops returns what has been dropped of the new connections of a workload's instances on this node.
func (h *Host) Drops(workload string) (drops link.Drops) {
	h.mu.Lock()
	defer h.mu.Unlock()
	name := dropsName(workload)
	for _, s := range h.networks {
		t := s.rules.applied[trafficTable]
		if t == nil || t.chains[name] == nil || s.inForce == nil {
			continue
		}
		var total, listed uint64
		rules, _ := s.rules.conn.GetRules(t.handle(), &nftables.Chain{Name: name})
		for _, rule := range rules {
			if counter, ok := rule.Exprs[0].(*expr.Counter); ok {
				total += counter.Packets
			}
		}
		elements, _ := s.rules.conn.GetSetElements(&nftables.Set{Table: t.handle(), Name: name})
		for _, element := range elements {
			if element.Counter != nil && len(element.Key) >= 10 {
				port := int(binary.BigEndian.Uint16(element.Key[8:]))
				ports := api.PortRange{Protocol: protocolOf(element.Key[4]), First: port, Last: port}
				target := s.inForce.describe(netip.AddrFrom4([4]byte(element.Key)))
				drops.Targets, listed = append(drops.Targets, link.DroppedTarget{Target: target, Port: ports.String(), Packets: element.Counter.Packets}), listed+element.Counter.Packets
			}
		}
		drops.Packets += max(total, listed) // the total starts again with the agent, and the targets do not
	}
	return drops
}

func (l *layout) describe(address netip.Addr) string {
	if e, known := l.byAddress[address]; known {
		return e.WorkloadKey()
	}
	for _, s := range l.services {
		if s.address == address {
			return s.WorkloadKey()
		}
	}
	return address.String()
}
