package store

import (
	"bytes"
	"context"
	"fmt"
	"testing"
)

type jar struct {
	Name     string
	Contents map[string][]byte
}

func (j jar) Key() string { return j.Name }

func TestARewriteReachesRowsThatAreThereAndRowsThatComeLate(t *testing.T) {
	pantry, backend := &Schema{}, &Memory{}
	jars := NewTable[jar](pantry, "jars")
	s, err := Open(t.Context(), pantry, backend)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _ = s.Run(ctx) }()
	shared := map[string][]byte{"a": []byte("old"), "b": []byte("other")}
	put := func(name string) {
		must(t, s.Update(ctx, func(tx *Tx) error { jars.Put(tx, jar{name, shared}); return nil }))
	}
	for i := range 3 * maxTxRows {
		put(fmt.Sprint(i))
	}
	must(t, s.Rewrite(ctx, func(data []byte) []byte {
		if bytes.Equal(data, []byte("old")) {
			return []byte("new")
		}
		return nil
	}))
	put("late")
	equal(t, "what a reader of the earlier row holds", string(shared["a"]), "old")
	loaded, err := Open(ctx, pantry, backend)
	must(t, err)
	loaded.Read(func(v *View) {
		equal(t, "rows", jars.Len(v), 3*maxTxRows+1)
		for _, row := range jars.All(v) {
			equal(t, row.Name, fmt.Sprintf("%s", row.Contents), "map[a:new b:other]")
		}
	})
}
