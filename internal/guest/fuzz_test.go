//go:build linux

package guest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/fuzz"
)

// Whatever a guest leaves on its drive is an exit status or none, and nothing beyond the outcome's place counts.
func FuzzOutcomes(f *testing.F) {
	sample := func(code int) string { encoded, _ := json.Marshal(Outcome{Code: code}); return string(encoded) }
	texts, path := fuzz.Text(sample(7), sample(-1), sample(1<<40), "\x00\x00\x00", strings.Repeat(" ", outcomeSize-4)+sample(7)), filepath.Join(f.TempDir(), "plan")
	fuzz.Run(f, 500, func(t *rapid.T) {
		read := func(drive string) (Outcome, bool) {
			if err := os.WriteFile(path, []byte(drive), 0o600); err != nil {
				t.Fatal(err)
			}
			return ReadOutcome(path)
		}
		text := texts.Draw(t, "text")
		place := (text + strings.Repeat("\x00", outcomeSize))[:outcomeSize]
		outcome, written := read(place)
		other, otherWritten := read(place + text[min(len(text), outcomeSize):] + sample(9))
		if outcome.Code < 0 || outcome.Code > 255 || other != outcome || written != otherWritten || text == sample(7) && (!written || outcome.Code != 7) {
			t.Fatalf("got %+v, %t; with more behind it %+v, %t", outcome, written, other, otherWritten)
		}
	})
}
