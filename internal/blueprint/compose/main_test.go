package compose

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// tree holds files by their paths. A path that ends in a slash is a directory.
type tree map[string]string

// write returns the directory, which is named shop.
func (files tree) write(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "shop")
	for name, content := range files {
		parent, base := filepath.Split(dir + "/" + name)
		check(t, os.MkdirAll(parent, 0o755))
		if base != "" {
			check(t, os.WriteFile(parent+base, []byte(content), 0o644))
		}
	}
	return dir
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, lines []string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if all := strings.Join(lines, "\n"); !strings.Contains(all, text) {
			t.Errorf("%q is not in:\n%s", text, all)
		}
	}
}

func render(t *testing.T, spec api.Blueprint) string {
	t.Helper()
	document, err := json.Marshal(spec)
	check(t, err)
	var text bytes.Buffer
	check(t, blueprint.WriteYAML(&text, document))
	return text.String()
}

// load also checks that what render would print is a blueprint, and the same one.
func load(t *testing.T, options Options) Result {
	t.Helper()
	result, err := Load(t.Context(), options)
	check(t, err)
	text := render(t, result.Blueprint)
	if Is(File{"compose.yaml", []byte(text)}) {
		t.Errorf("this is taken for a Compose file:\n%s", text)
	}
	again, err := blueprint.Read(strings.NewReader(text), "rendered", t.TempDir())
	check(t, err)
	equal(t, "the rendered blueprint", again, result.Blueprint)
	return result
}

// native reads a blueprint in which DIR stands for dir.
func native(t *testing.T, dir, text string) api.Blueprint {
	t.Helper()
	spec, err := blueprint.Read(strings.NewReader(strings.ReplaceAll(text, "DIR", dir)), "wanted", dir)
	check(t, err)
	return spec
}
