package blueprint_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hostler/hostler/internal/blueprint"
)

var update = flag.Bool("update", false, "rewrite the .golden files in testdata")

func TestBadFiles(t *testing.T) {
	golden(t, "testdata/bad", func(t *testing.T, name string) string {
		_, err := blueprint.Load(name)
		if _, ok := errors.AsType[blueprint.Errors](err); !ok {
			t.Fatalf("got %v, want errors with positions", err)
		}
		return err.Error() + "\n"
	})
}

func TestGoodFiles(t *testing.T) {
	golden(t, "testdata/good", func(t *testing.T, name string) string {
		b, err := blueprint.Load(name)
		if err != nil {
			t.Fatal(err)
		}
		document, err := json.Marshal(b)
		var text strings.Builder
		if err := errors.Join(err, blueprint.WriteYAML(&text, document)); err != nil {
			t.Fatal(err)
		}
		return text.String()
	})
}

// golden compares the result for each blueprint in dir with the .golden file beside it.
func golden(t *testing.T, dir string, result func(t *testing.T, name string) string) {
	t.Chdir(dir)
	yamlFiles, _ := filepath.Glob("*.yaml")
	jsonFiles, _ := filepath.Glob("*.json")
	if len(yamlFiles) == 0 {
		t.Fatalf("%s holds no blueprints", dir)
	}
	for _, name := range append(yamlFiles, jsonFiles...) {
		t.Run(name, func(t *testing.T) {
			got := result(t, name)
			if *update {
				if err := os.WriteFile(name+".golden", []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(name + ".golden")
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("-want +got (accept it with -update):\n%s", diff)
			}
		})
	}
}
