package blueprint_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// TestMain fixes the seed of the property tests; -rapid.seed=0 picks a random one.
func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1")
	}
	m.Run()
}

func read(text string) (api.Blueprint, error) {
	return blueprint.Read(strings.NewReader(text), "shop.yaml", ".")
}

func mustRead(t *testing.T, text string) api.Blueprint {
	t.Helper()
	b, err := read(text)
	if err != nil {
		t.Fatal(err)
	}
	return b
}
