//go:build linux

package network

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/policy"
)

// A clause is a piece of an nftables rule. This file is the vocabulary in which rules are written.
type clause []expr.Any

// A field loads part of a packet into a register.
type field struct {
	// size is in bytes.
	size uint32
	load func(register uint32) expr.Any
}

func payload(base expr.PayloadBase, offset, size uint32) field {
	return field{size, func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: size}
	}}
}

func meta(key expr.MetaKey, size uint32) field {
	return field{size, func(register uint32) expr.Any { return &expr.Meta{Key: key, Register: register} }}
}

func conntrack(key expr.CtKey) field {
	return field{4, func(register uint32) expr.Any { return &expr.Ct{Key: key, Register: register} }}
}

var (
	inLink          = meta(expr.MetaKeyIIFNAME, unix.IFNAMSIZ)
	outLink         = meta(expr.MetaKeyOIFNAME, unix.IFNAMSIZ)
	transport       = meta(expr.MetaKeyL4PROTO, 1)
	sourceMAC       = payload(expr.PayloadBaseLLHeader, 6, 6)
	etherType       = payload(expr.PayloadBaseLLHeader, 12, 2)
	arpSenderMAC    = payload(expr.PayloadBaseNetworkHeader, 8, 6)
	arpSender       = payload(expr.PayloadBaseNetworkHeader, 14, 4)
	source          = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	destination     = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	destinationPort = payload(expr.PayloadBaseTransportHeader, 2, 2)
	flowMark        = conntrack(expr.CtKeyMARK)
)

func (f field) compare(op expr.CmpOp, value []byte) clause {
	return clause{f.load(1), &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func (f field) is(value []byte) clause    { return f.compare(expr.CmpOpEq, value) }
func (f field) isNot(value []byte) clause { return f.compare(expr.CmpOpNeq, value) }

func (f field) masked(mask []byte, op expr.CmpOp, value []byte) clause {
	return clause{
		f.load(1),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: f.size, Mask: mask, Xor: make([]byte, f.size)},
		&expr.Cmp{Op: op, Register: 1, Data: value},
	}
}

func (f field) within(cidr netip.Prefix) clause {
	return f.masked(net.CIDRMask(cidr.Bits(), 32), expr.CmpOpEq, cidr.Addr().AsSlice())
}

func (f field) beyond(cidr netip.Prefix) clause {
	return f.masked(net.CIDRMask(cidr.Bits(), 32), expr.CmpOpNeq, cidr.Addr().AsSlice())
}

func (f field) hasUnder(mask, bits uint32) clause {
	return f.masked(binary.NativeEndian.AppendUint32(nil, mask), expr.CmpOpEq, binary.NativeEndian.AppendUint32(nil, bits))
}

func (f field) hasAny(bits uint32) clause {
	return f.masked(binary.NativeEndian.AppendUint32(nil, bits), expr.CmpOpNeq, make([]byte, 4))
}

// concatenate loads fields side by side, each padded to whole registers.
func concatenate(fields []field) (c clause) {
	register := uint32(unix.NFT_REG32_00)
	for _, f := range fields {
		c = append(c, f.load(register))
		register += (f.size + 3) / 4
	}
	return c
}

func inSet(name string, fields ...field) clause {
	return append(concatenate(fields), &expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: name})
}

func notInSet(name string, f field) clause {
	return clause{f.load(1), &expr.Lookup{SourceRegister: 1, SetName: name, Invert: true}}
}

// dispatch jumps to the chain that a verdict map holds for the fields, if it holds one.
func dispatch(name string, fields ...field) clause {
	return append(concatenate(fields), &expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: name, IsDestRegSet: true})
}

// outside is the twin of policy.IsOutside.
func outside(f field) clause {
	return slices.Concat(f.beyond(policy.LinkLocal), f.beyond(policy.Loopback), notInSet(nodesSet, f))
}

func linkName(name string) []byte {
	return append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
}

func bigEndian16(number int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(number)) }

func protocolNumber(protocol api.Protocol) byte {
	if protocol == api.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

func protocolOf(number byte) api.Protocol {
	return map[byte]api.Protocol{unix.IPPROTO_TCP: api.TCP, unix.IPPROTO_UDP: api.UDP}[number]
}

// isOverlay matches VXLAN with one of our identifiers.
var isOverlay = append(toPort(api.UDP, link.OverlayPort), payload(expr.PayloadBaseTransportHeader, 12, 1).is([]byte{overlayMark})...)

func markFlow(mark uint32) clause {
	return clause{&expr.Immediate{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, mark)}, &expr.Ct{Key: expr.CtKeyMARK, Register: 1, SourceRegister: true}}
}

// markPacket gives a packet its flow's mark, for routing to see.
var markPacket = clause{flowMark.load(1), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}

func toPorts(ports api.PortRange) clause {
	if ports.Protocol == api.AllProtocols {
		return nil
	}
	c := transport.is([]byte{protocolNumber(ports.Protocol)})
	if ports.First == ports.Last {
		return append(c, destinationPort.is(bigEndian16(ports.First))...)
	}
	return append(c, destinationPort.load(1),
		&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: bigEndian16(ports.First), ToData: bigEndian16(ports.Last)})
}

func toPort(protocol api.Protocol, port int) clause {
	return toPorts(api.PortRange{Protocol: protocol, First: port, Last: port})
}

const statusDestinationNAT = 1 << 5 // IPS_DST_NAT

var (
	established = conntrack(expr.CtKeySTATE).hasAny(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
	invalid     = conntrack(expr.CtKeySTATE).hasAny(expr.CtStateBitINVALID)
	redirected  = conntrack(expr.CtKeySTATUS).hasAny(statusDestinationNAT)
	toThisHost  = clause{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}

	accept     = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	count      = clause{&expr.Counter{}}
	masquerade = clause{&expr.Masq{}}
	resetTCP   = append(transport.is([]byte{unix.IPPROTO_TCP}), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST})
	// portUnreachable is ICMP's code 3.
	portUnreachable = clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: 3}}
)

func jump(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

func address(value netip.Addr) clause {
	return clause{&expr.Immediate{Register: 1, Data: value.AsSlice()}}
}

// nextOf yields the addresses of a map in turn. Its keys count from 0.
func nextOf(name string, size int) clause {
	return clause{
		&expr.Numgen{Register: 1, Type: unix.NFT_NG_INCREMENTAL, Modulus: uint32(size)},
		&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: name},
	}
}

// redirect rewrites the destination to the address that target yields, and to port unless it is 0.
func redirect(target clause, port int) clause {
	nat := &expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1}
	if port == 0 {
		return slices.Concat(target, clause{nat})
	}
	nat.RegProtoMin, nat.Specified = 2, true
	return slices.Concat(target, clause{&expr.Immediate{Register: 2, Data: bigEndian16(port)}, nat})
}

func appearAs(value netip.Addr) clause {
	return append(address(value), &expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1})
}
