package policy_test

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

func read(t *testing.T, texts ...string) (all []api.Blueprint) {
	t.Helper()
	for _, text := range texts {
		b, err := blueprint.Read(strings.NewReader(text), "test.yaml", ".")
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, b)
	}
	return all
}
