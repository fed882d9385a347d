//go:build linux

package network

import (
	"bytes"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// watch calls changed when links, addresses, routes or rules of the calling thread's namespace may need putting
// back, until stop is called. It says whether someone other than the ruleset has changed a table whose name starts with table.
func watch(rules *ruleset, table string, changed func(tampered bool)) (stop func()) {
	var sockets []*os.File
	listen := func(protocol int, judge func(syscall.NetlinkMessage), groups ...uint32) {
		// Without a socket, the periodic check still finds most changes.
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
		if err != nil {
			return
		}
		address := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
		for _, group := range groups {
			address.Groups |= 1 << (group - 1)
		}
		_ = unix.Bind(fd, address)
		socket := os.NewFile(uintptr(fd), "netlink")
		sockets = append(sockets, socket)
		go func() {
			for buffer := make([]byte, 16<<10); ; {
				size, err := socket.Read(buffer)
				if errors.Is(err, unix.ENOBUFS) {
					changed(false)
					continue
				} else if err != nil {
					return
				}
				messages, _ := syscall.ParseNetlinkMessage(buffer[:size])
				for _, message := range messages {
					judge(message)
				}
			}
		}()
	}
	listen(unix.NETLINK_ROUTE, func(m syscall.NetlinkMessage) {
		const stateOffset = 8
		static := len(m.Data) > stateOffset && m.Data[stateOffset]&(unix.NUD_PERMANENT|unix.NUD_NOARP) != 0
		// A bridge repeats each port's state 15 s after it came up. What we would repair is announced for the link itself.
		if m.Header.Type == unix.RTM_NEWLINK && len(m.Data) > 0 && m.Data[0] == unix.AF_BRIDGE {
			return
		}
		if kind := m.Header.Type; kind != unix.RTM_NEWROUTE && kind != unix.RTM_NEWNEIGH && kind != unix.RTM_GETNEIGH && (kind != unix.RTM_DELNEIGH || static) {
			changed(false)
		}
	}, unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_NETCONF)
	listen(unix.NETLINK_NETFILTER, func(m syscall.NetlinkMessage) {
		kind := m.Header.Type & 0xff
		answered := (kind == unix.NFT_MSG_NEWSETELEM || kind == unix.NFT_MSG_DELSETELEM) && bytes.Contains(m.Data, []byte(hostSetPrefix))
		if m.Header.Pid != rules.port && kind != unix.NFT_MSG_NEWGEN && !answered {
			changed(bytes.Contains(m.Data, []byte(table)))
		}
	}, unix.NFNLGRP_NFTABLES)
	return func() {
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}
}
