//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/hostler/hostler/internal/buildinfo"
)

// Release returns this source as a release with another version, whose protocol is so many ahead. It is linked once for all tests.
func Release(t testing.TB, version string, ahead int) string {
	t.Helper()
	const info = "github.com/hostler/hostler/internal/buildinfo"
	return BuildFrom(t, Source("."), version, fmt.Sprintf("-X %s.version=%s -X %[1]s.protocol=%[3]d", info, version, buildinfo.Protocol()+ahead))
}

// BuildFrom builds a checkout, unless a binary with that name has been built.
func BuildFrom(t testing.TB, checkout, name, linkerFlags string) string {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	path := filepath.Join(scratch, "hostler-"+name)
	if _, err := os.Stat(path); err != nil {
		compile := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags", "-s -w "+linkerFlags, "-o", path, "./cmd/hostler")
		compile.Dir, compile.Env = checkout, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := compile.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", compile, err, output)
		}
	}
	return path
}

var building sync.Mutex

// Upgrade ends `hostler up` as systemd would, and starts it from another binary.
func (n *Node) Upgrade(binary string) *Node {
	n.t.Helper()
	n.Daemon.Signal(syscall.SIGTERM)
	n.Daemon.Wait()
	n.Binary = binary
	return n.Up()
}
