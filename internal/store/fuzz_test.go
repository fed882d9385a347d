package store

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/fuzz"
)

// A damaged record is refused by name, or gives a row that is found under its own key.
func FuzzStoredRecords(f *testing.F) {
	const key = rowPrefix + "pets/rex"
	records := fuzz.Text(`{"format":1,"row":{"Name":"rex","Owner":"ann"}}`, `{"format":1,"chunks":["chunks/a","chunks/b"]}`, `{"format":1,"row":null}`)
	chunks := fuzz.Text(`"rex","Notes":"é"}`)
	fuzz.Run(f, 2000, func(t *rapid.T) {
		backend := &Memory{}
		must(t, backend.Commit(t.Context(), []Write{
			{key, []byte(records.Draw(t, "record"))}, {"chunks/a", []byte(`{"Name":`)}, {"chunks/b", []byte(chunks.Draw(t, "chunk"))},
		}))
		s, err := Open(t.Context(), schema, backend)
		if err != nil && (!errors.Is(err, ErrUnreadable) || !strings.Contains(err.Error(), key)) {
			t.Fatalf("refused with %v", err)
		} else if err == nil && (count(s) != 1 || get(s, "rex").Key() != "rex") {
			t.Fatalf("rex is %+v", get(s, "rex"))
		}
	})
}
