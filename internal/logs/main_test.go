//go:build linux

package logs

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/isolated"
)

func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1")
	}
	isolated.Main(m.Run)
}

// smallest is the lowest cap that a blueprint may set.
const smallest = 64 << 10

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T, limit int64) (string, *Writer) {
	dir := t.TempDir()
	w := NewWriter(dir, limit)
	t.Cleanup(w.Close)
	return dir, w
}

func drain(t rapid.TB, r *Reader) (lines []api.LogLine) {
	t.Helper()
	must(t, r.Drain(func(line api.LogLine) error {
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func readerAt(t rapid.TB, dir string, tail int) *Reader {
	t.Helper()
	r, err := NewReader(dir, tail)
	must(t, err)
	return r
}

// text joins the lines of the given streams, or of both, as a terminal would show them.
func text(lines []api.LogLine, streams ...string) string {
	var all strings.Builder
	for _, line := range lines {
		if len(streams) == 0 || slices.Contains(streams, line.Stream) {
			if all.Write(line.Content()); !line.Partial {
				all.WriteByte('\n')
			}
		}
	}
	return all.String()
}

func kept(t rapid.TB, dir string) string {
	t.Helper()
	return text(drain(t, readerAt(t, dir, -1)))
}
