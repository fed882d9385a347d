package atomicfile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/atomicfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWriteReplacesWholeAndPrivately(t *testing.T) {
	for _, durability := range []atomicfile.Durability{atomicfile.SurviveCrash, atomicfile.SurvivePowerCut} {
		path := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(path, []byte("old and long"), 0o644))
		must(t, os.WriteFile(path+".new", []byte("left by a crash"), 0o644))
		must(t, os.Link(path, path+".held"))
		must(t, atomicfile.Write(path, []byte("new"), durability))
		for name, want := range map[string]string{path: "new", path + ".held": "old and long", path + ".new": ""} {
			if got, _ := os.ReadFile(name); string(got) != want {
				t.Errorf("%s holds %q, want %q", name, got, want)
			}
		}
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode() != 0o600 {
			t.Errorf("the mode is %v", info.Mode())
		}
	}
}

func TestFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "taken"), 0o700))
	err := atomicfile.Write(filepath.Join(dir, "taken"), nil, atomicfile.SurviveCrash)
	if entries, _ := os.ReadDir(dir); err == nil || len(entries) != 1 {
		t.Errorf("got %v, and the directory holds %v", err, entries)
	}
}

func TestSaveThenLoad(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	if _, err := atomicfile.Load[int](path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing record gives %v", err)
	}
	must(t, atomicfile.Save(path, 7, atomicfile.SurviveCrash))
	if got, err := atomicfile.Load[int](path); got != 7 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
}

func TestLoadRefuses(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	for content, want := range map[string]string{
		"": "is damaged", "{}": "is damaged", `{"format":1,"value":"text"}`: "is damaged",
		`{"format":2,"value":"text"}`: atomicfile.ErrNewer.Error(),
	} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		if _, err := atomicfile.Load[int](path); !strings.Contains(fmt.Sprint(err), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want the path and %q", content, err, want)
		}
	}
}
