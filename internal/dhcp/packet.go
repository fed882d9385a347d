//go:build linux

package dhcp

import (
	"encoding/binary"
	"math"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"
)

// The link has no address, so the kernel's IP and UDP are of no use on it.
const (
	ipSize      = 20
	udpSize     = 8
	headersSize = ipSize + udpSize
)

// onlyRequests is a socket filter for whole UDP broadcasts to the server's port. No other instance can send a guest those.
var onlyRequests = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 9},
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.IPPROTO_UDP, Jf: 8},
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 16},
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: math.MaxUint32, Jf: 6},
	{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: 6},
	{Code: unix.BPF_JMP | unix.BPF_JSET, K: 0x3fff, Jt: 4},
	{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},
	{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: 2},
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: dhcpv4.ServerPort, Jf: 1},
	{Code: unix.BPF_RET, K: largestRequest},
	{Code: unix.BPF_RET},
}

// unwrap returns the content of a UDP packet, or nil. The checksum is not looked at, since a guest may leave it to its card.
func unwrap(packet []byte) []byte {
	if len(packet) < headersSize {
		return nil
	}
	start := int(packet[0]&0xf) * 4
	if start < ipSize || start+udpSize > len(packet) {
		return nil
	}
	end := start + int(binary.BigEndian.Uint16(packet[start+4:]))
	if end < start+udpSize || end > len(packet) {
		return nil
	}
	return packet[start+udpSize : end]
}

// wrap makes a broadcast of a reply, which a client hears in any state. UDP's checksum is optional.
func wrap(from netip.Addr, reply []byte) []byte {
	const version4, hops = 0x45, 64
	packet := make([]byte, headersSize, headersSize+len(reply))
	packet[0], packet[8], packet[9] = version4, hops, unix.IPPROTO_UDP
	binary.BigEndian.PutUint16(packet[2:], uint16(headersSize+len(reply)))
	copy(packet[12:], from.AsSlice())
	binary.BigEndian.PutUint32(packet[16:], math.MaxUint32)
	var sum uint32
	for at := 0; at < ipSize; at += 2 {
		sum += uint32(binary.BigEndian.Uint16(packet[at:]))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(packet[10:], ^uint16(sum+sum>>16))
	binary.BigEndian.PutUint16(packet[ipSize:], dhcpv4.ServerPort)
	binary.BigEndian.PutUint16(packet[ipSize+2:], dhcpv4.ClientPort)
	binary.BigEndian.PutUint16(packet[ipSize+4:], uint16(udpSize+len(reply)))
	return append(packet, reply...)
}
