//go:build linux

package vm

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hostler/hostler/internal/guest"
	"github.com/hostler/hostler/internal/supervisor"
)

// countingFirmware counts for ever in each page of the first 512 KiB but one, and does nothing that would empty a TLB.
func countingFirmware() []byte {
	rom := make([]byte, 64<<10)
	copy(rom[0xff00:], []byte{
		0xb8, 0x00, 0x01, // again: mov ax, 0x100
		0x8e, 0xd8, // next: mov ds, ax
		0x66, 0xff, 0x06, 0x00, 0x00, // inc dword [0]
		0x05, 0x00, 0x01, // add ax, 0x100
		0x3d, 0x00, 0x80, // cmp ax, 0x8000
		0x72, 0xf1, // jb next
		0xeb, 0xec, // jmp again
	})
	copy(rom[0xfff0:], []byte{0xe9, 0x0d, 0xff}) // jmp again
	return rom
}

// A counter is an emulated machine that runs countingFirmware.
type counter struct {
	*monitor
	t    *testing.T
	home home
}

func startCounter(t *testing.T, flags ...string) counter {
	t.Helper()
	c, sockets := counter{t: t, home: home{dir: t.TempDir()}}, []string{controlSocket, taskSocket, consoleSocket, eventSocket}
	hw := hardware{CPUs: 1, Memory: 16, Identity: guest.Identity{Machine: strings.Repeat("0", 32)}}
	hw.pad()
	command := exec.CommandContext(t.Context(), qemu, append(append(hw.arguments(sockets), "-bios", firmwareFile), flags...)...)
	if command.Err != nil {
		t.Skip("needs QEMU:", command.Err)
	}
	command.Dir, command.Stderr = c.home.dir, t.Output()
	c.must(os.WriteFile(c.home.path(firmwareFile), countingFirmware(), 0o600))
	for _, name := range sockets {
		socket, err := supervisor.ListenIn(c.home.dir, name)
		c.must(err)
		command.ExtraFiles = append(command.ExtraFiles, socket)
	}
	err := command.Start()
	for _, socket := range command.ExtraFiles {
		_ = socket.Close()
	}
	c.must(err)
	t.Cleanup(func() { _ = command.Wait() })
	c.monitor, err = c.home.monitor(t.Context(), taskSocket)
	c.must(err)
	return c
}

func (c counter) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c counter) counts() []byte {
	c.t.Helper()
	fmt.Fprintf(c.conn, `{"execute": "pmemsave", "arguments": {"val": 0, "size": %d, "filename": %q}}`, 512<<10, memoryFile)
	for c.lines.Scan() && bytes.Contains(c.lines.Bytes(), []byte(`"event"`)) {
		continue
	}
	memory, err := os.ReadFile(c.home.path(memoryFile))
	c.must(err)
	return memory
}

func TestAnEmulatedMachineLosesNoWriteOnItsWay(t *testing.T) {
	from, to := startCounter(t), startCounter(t, "-S", "-incoming", "defer")
	for len(bytes.Trim(from.counts(), "\x00")) == 0 {
		continue // until it counts
	}
	type rounds struct {
		status
		RAM struct {
			Count int `json:"dirty-sync-count"`
		} `json:"ram"`
	}
	from.must(inTurn(
		func() error { return from.bridge("memory", func() (net.Conn, error) { return to.connect("memory") }) },
		func() error { return to.do("migrate-incoming", arguments{URI: "fd:memory"}) },
		// So slow a link has the same pages sent round after round, unless QEMU overlooks that they have changed.
		func() error { return from.do("migrate-set-parameters", arguments{Bandwidth: 2 << 20, Downtime: 1}) },
		func() error { return from.do("migrate", arguments{URI: "fd:memory"}) },
		func() error {
			return poll(from.monitor, "query-migrate", 10*time.Millisecond, func(r rounds) (bool, error) {
				return r.RAM.Count > 4 || r.Status == "completed" || r.Status == "failed", nil
			})
		},
		func() error { return from.do("migrate-set-parameters", arguments{Downtime: 60_000}) },
		func() error { return from.awaitMigration("completed") },
		func() error { return to.awaitMigration("completed") },
	))
	if !bytes.Equal(from.counts(), to.counts()) {
		t.Error("the memory that has arrived is not that which has left")
	}
}
