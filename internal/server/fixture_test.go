package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/fixture"
)

// breaks returns what oasdiff finds in a document that a client of the stored one could trip over.
func breaks(t *testing.T, stored, present []byte) string {
	dir := t.TempDir()
	// Clients are told to expect more states, kinds and codes.
	levels := "response-property-enum-value-added info\nresponse-optional-property-removed err\nrequest-property-removed err\nrequest-parameter-removed err\n"
	for name, content := range map[string][]byte{"stored.json": stored, "present.json": present, "levels": []byte(levels)} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	command := exec.Command("oasdiff", "breaking", "stored.json", "present.json", "--severity-levels", "levels", "--fail-on", "WARN", "--format", "singleline")
	command.Dir = dir
	output, err := command.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip("oasdiff is not installed; `make test` does that")
	}
	if err != nil {
		return err.Error() + "\n" + string(output)
	}
	return ""
}

func TestFixtureOfTheAPIStillHolds(t *testing.T) {
	var described, present bytes.Buffer
	if err := errors.Join(Describe(&described), json.Indent(&present, described.Bytes(), "", " ")); err != nil {
		t.Fatal(err)
	}
	stored := fixture.Stored(t, "openapi.json", present.Bytes())
	if found := breaks(t, stored, present.Bytes()); found != "" {
		t.Errorf("the API breaks its clients: %s", found)
	}
	renamed := strings.NewReplacer(`"/v1/nodes"`, `"/v1/machines"`, `"last_exit"`, `"exit"`).Replace(present.String())
	if found := breaks(t, stored, []byte(renamed)); !strings.Contains(found, "/v1/nodes") || !strings.Contains(found, "last_exit") {
		t.Errorf("a renamed route and a renamed key are not both noticed: %s", found)
	}
}
