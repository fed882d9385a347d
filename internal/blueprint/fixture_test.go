package blueprint_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/blueprint"
	"github.com/hostler/hostler/internal/fixture"
)

// refuses reports whether the reader calls the last key of a path unknown. A * stands for a name of the user's.
func refuses(path ...string) bool {
	text := "{}"
	for _, key := range slices.Backward(path) {
		text = fmt.Sprintf("{%q: %s}", strings.ReplaceAll(key, "*", "a"), text)
	}
	_, err := blueprint.Read(strings.NewReader(text), "shop.yaml", ".")
	return strings.Contains(fmt.Sprint(err), fmt.Sprintf("unknown key %q", path[len(path)-1]))
}

func hasKeys(path ...string) bool { return refuses(append(slices.Clone(path), "no-such-key")...) }

// keysBelow asks the reader itself, because it takes more keys than the types of package api have.
func keysBelow(candidates func(parent string) []string, path ...string) (lines []string) {
	if !hasKeys(path...) {
		if path = append(slices.Clone(path), "*"); !hasKeys(path...) {
			return nil
		}
	}
	for _, key := range candidates(strings.Join(path, ".")) {
		if child := append(slices.Clone(path), key); !refuses(child...) {
			lines = append(append(lines, strings.Join(child, ".")), keysBelow(candidates, child...)...)
		}
	}
	return lines
}

func TestFixtureOfBlueprintKeysStillHolds(t *testing.T) {
	stored, _ := os.ReadFile("testdata/keys.txt")
	candidates := func(parent string) (keys []string) {
		for line := range strings.FieldsSeq(string(stored)) {
			if key, below := strings.CutPrefix(line, strings.TrimPrefix(parent+".", ".")); below && !strings.Contains(key, ".") {
				keys = append(keys, key)
			}
		}
		return keys
	}
	if fixture.Remaking() {
		var words []string
		sources, _ := filepath.Glob("*.go")
		for _, source := range sources {
			text, _ := os.ReadFile(source)
			for _, match := range regexp.MustCompile(`"([a-z][a-z0-9_]*)"`).FindAllSubmatch(text, -1) {
				words = append(words, string(match[1]))
			}
		}
		words = slices.Compact(slices.Sorted(slices.Values(words)))
		candidates = func(string) []string { return words }
	}
	fixture.Keep(t, "keys.txt", keysBelow(candidates))
}

func TestAnItemWithNoContentIsRefusedWithItsPlace(t *testing.T) {
	_, err := read("name: a\nservices: {a: {kind: vm, image: a, ssh_keys: [{}]}}")
	if text := fmt.Sprint(err); !strings.Contains(text, "shop.yaml:2:47") || !strings.Contains(text, "no content") {
		t.Fatal(err)
	}
}
