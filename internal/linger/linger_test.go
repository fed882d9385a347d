//go:build linux

package linger

import (
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/hostler/hostler/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m.Run) }

func TestAnAnswerThatIsClosedAndNotYetTakenIsWaitedFor(t *testing.T) {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	must(err)
	client, err := net.Dial("tcp4", listener.Addr().String())
	must(err)
	defer client.Close()
	server, err := listener.Accept()
	must(err)
	// It writes until the kernel takes no more, and ends as a program would.
	for written := 1; written > 0 || !slices.ContainsFunc(socketsIn("/proc/self/net"), tcpSocket.isSending); {
		must(server.SetWriteDeadline(time.Now().Add(10 * time.Millisecond)))
		written, _ = server.Write(make([]byte, 1<<20))
	}
	must(server.Close())
	must(listener.Close())

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if ForDelivery(brief); brief.Err() == nil {
		t.Error("the answer was not waited for")
	}
	_, err = io.Copy(io.Discard, client)
	must(err)
	if ForDelivery(t.Context()); slices.ContainsFunc(socketsIn("/proc/self/net"), tcpSocket.isSending) {
		t.Error("an answer that has arrived is still waited for")
	}
}
