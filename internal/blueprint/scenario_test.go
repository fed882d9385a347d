package blueprint_test

import (
	"errors"
	"os"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

func TestBadScenarios(t *testing.T) {
	golden(t, "testdata/scenarios", func(t *testing.T, name string) string {
		file, err := os.Open(name)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		_, err = blueprint.ReadScenario(file, name, api.Scenario{})
		if _, ok := errors.AsType[blueprint.Errors](err); !ok {
			t.Fatalf("got %v, want errors with positions", err)
		}
		return err.Error() + "\n"
	})
}
