//go:build linux

package store

import (
	"flag"
	"os"
	"testing"

	"github.com/hostler/hostler/internal/isolated"
)

// TestMain fixes the seed of the property tests; -rapid.seed=0 picks a random one.
func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1")
	}
	isolated.Main(m.Run)
}
