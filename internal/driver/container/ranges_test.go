//go:build linux

package container

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/namespace"
)

func TestRangesAvoidTheHostAndEachOther(t *testing.T) {
	const size = namespace.RangeSize
	ranges := &Ranges{Instances: t.TempDir(), Etc: t.TempDir()}
	// The host leaves only the third and the fifth range.
	for name, content := range map[string]string{
		"passwd": fmt.Sprintf("root:x:0:0::/:/bin/sh\n+\nann:x:%d:100::/:\n", firstID+size+7),
		"group":  fmt.Sprintf("staff:x:%d:\r\n", firstID+4*size-1),
		"subuid": fmt.Sprintf("# a comment\nann:100000:%d \r\n", firstID-100000+1),
		"subgid": fmt.Sprintf("ann:%d:4000000000", firstID+6*size-1),
	} {
		if err := os.WriteFile(filepath.Join(ranges.Etc, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	try := func(instance, tenant string) (namespace.Range, error) {
		if err := os.MkdirAll(filepath.Join(ranges.Instances, instance), 0o700); err != nil {
			t.Fatal(err)
		}
		return ranges.Claim(instance, tenant)
	}
	get := func(instance, tenant string) namespace.Range {
		t.Helper()
		ids, err := try(instance, tenant)
		if err != nil {
			t.Fatal(err)
		}
		return ids
	}
	red, blue := get("r1", "red"), get("b1", "blue")
	if min(red, blue) != firstID+2*size || max(red, blue) != firstID+4*size {
		t.Fatalf("the tenants have %#x and %#x", red, blue)
	}
	ranges = &Ranges{Instances: ranges.Instances, Etc: ranges.Etc}
	if again, old := get("b2", "blue"), get("r1", "red"); again != blue || old != red {
		t.Fatalf("after a restart they have %#x and %#x", old, again)
	}
	if _, err := try("g1", "green"); err == nil || !strings.Contains(err.Error(), "are all taken") {
		t.Fatalf("a third tenant is told: %v", err)
	}
	if err := os.RemoveAll(filepath.Join(ranges.Instances, "r1")); err != nil {
		t.Fatal(err)
	}
	if green := get("g1", "green"); green != red {
		t.Fatalf("it gets %#x, and not what was given up", green)
	}
	if ids, err := try("r2", "red"); err == nil {
		t.Fatalf("the tenant that had left gets %#x", ids)
	}
}
