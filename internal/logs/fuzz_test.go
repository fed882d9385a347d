//go:build linux

package logs

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/fuzz"
)

// A damaged file gives the same lines whether it is read at once or while it grows, and the records after the damage are among them.
func FuzzDamagedFiles(f *testing.F) {
	dir := f.TempDir()
	records := rapid.SliceOfN(fuzz.Text("1700000000000000000 o F hello\n", "17 e P é\xff\n", "1 o F \n", strings.Repeat("\x00", 5*maxRecord)), 0, 5)
	fuzz.Run(f, 200, func(t *rapid.T) {
		content := strings.Join(records.Draw(t, "records"), "") + "\n2 o F the end\n"
		must(t, os.WriteFile(segmentPath(dir, 1), nil, 0o600))
		var inParts []api.LogLine
		reader := readerAt(t, dir, -1)
		for _, size := range []int{rapid.IntRange(0, len(content)).Draw(t, "cut"), len(content)} {
			must(t, os.WriteFile(segmentPath(dir, 1), []byte(content[:size]), 0o600))
			inParts = append(inParts, drain(t, reader)...)
		}
		atOnce := drain(t, readerAt(t, dir, -1))
		if !reflect.DeepEqual(atOnce, inParts) || len(atOnce) == 0 || atOnce[len(atOnce)-1].Text != "the end" {
			t.Fatalf("%d lines at once, and %d in parts", len(atOnce), len(inParts))
		}
		if last := text(drain(t, readerAt(t, dir, 1))); !strings.HasSuffix(last, "the end\n") {
			t.Fatalf("the tail is %.100q", last)
		}
	})
}
