//go:build linux

// Package linger waits a little for the TCP connections of a program that is about to end, or has just ended.
package linger

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/internal/wake"
)

const (
	// longest bounds each wait, since some clients keep their connections for ever.
	longest = time.Second
	between = 5 * time.Millisecond
	// lateClients is how long after one look a second is taken. A request may still be on its way, and the kernel's list can miss one that is just being accepted.
	lateClients = 25 * time.Millisecond
)

// ForClients lets the requests that an instance got before it left the balancer finish, since not every server does so on its stop signal.
func ForClients(ctx context.Context, hasClients func() bool) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	for ctx.Err() == nil {
		if hasClients() {
			wake.Sleep(ctx, between)
		} else if wake.Sleep(ctx, lateClients) && !hasClients() {
			return
		}
	}
}

// ForClientsOf is ForClients for a process whose sockets are this kernel's.
func ForClientsOf(ctx context.Context, pid int) {
	if dir := fmt.Sprintf("/proc/%d/net", pid); hasTCP(dir) {
		ForClients(ctx, func() bool { return hasClients(dir) })
	}
}

// ForDelivery waits for what programs have written before they ended, and the kernel is still sending, in the network of the calling thread.
func ForDelivery(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	const dir = "/proc/thread-self/net"
	for ctx.Err() == nil && hasTCP(dir) && slices.ContainsFunc(socketsIn(dir), tcpSocket.isSending) {
		wake.Sleep(ctx, between)
	}
}

// A tcpSocket is a line of the kernel's list.
type tcpSocket struct {
	port, state    string
	unacknowledged uint64
}

// isSending leaves out a FIN, which counts as a byte, and which a peer that has gone never acknowledges.
func (s tcpSocket) isSending() bool { return s.unacknowledged > 1 }

// socketsIn lists those of a network, which is given by its directory in /proc.
func socketsIn(dir string) (sockets []tcpSocket) {
	for _, table := range []string{"tcp", "tcp6"} {
		content, _ := os.ReadFile(filepath.Join(dir, table))
		for line := range strings.Lines(string(content)) {
			if fields := strings.Fields(line); len(fields) > 4 {
				_, port, _ := strings.Cut(fields[1], ":")
				queued, _, _ := strings.Cut(fields[4], ":")
				unacknowledged, _ := strconv.ParseUint(queued, 16, 32)
				sockets = append(sockets, tcpSocket{port, fields[3], unacknowledged})
			}
		}
	}
	return sockets
}

// hasClients reports whether a network has an open connection to a port on which something listens.
func hasClients(dir string) bool {
	const established, synReceived, closeWait, listening = "01", "03", "08", "0A"
	listened, used := map[string]bool{}, map[string]bool{}
	for _, s := range socketsIn(dir) {
		listened[s.port] = listened[s.port] || s.state == listening
		used[s.port] = used[s.port] || s.state == established || s.state == synReceived || s.state == closeWait
	}
	for port := range used {
		if used[port] && listened[port] {
			return true
		}
	}
	return false
}

// hasTCP is quick, whereas listing a network's sockets walks a table of the whole machine.
func hasTCP(dir string) bool {
	for file, none := range map[string]string{"sockstat": "TCP: inuse 0 ", "sockstat6": "TCP6: inuse 0\n"} {
		if counts, err := os.ReadFile(filepath.Join(dir, file)); err == nil && !strings.Contains(string(counts), none) {
			return true
		}
	}
	return false
}
