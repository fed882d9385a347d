package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
)

func large(letter string) pet {
	return pet{Name: "rex", Notes: strings.Repeat(letter, 2*maxCommitBytes)}
}

func TestLargeRowIsChunkedAndSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &probe{}
		for _, step := range []struct {
			update func(*Tx) error
			want   pet
			chunks int
		}{
			{put(large("a")), large("a"), 3},
			{put(large("b")), large("b"), 3},
			{put(pet{Name: "rex"}), pet{Name: "rex"}, 0},
			{put(large("c")), large("c"), 3},
			{func(tx *Tx) error { pets.Delete(tx, "rex"); return nil }, pet{}, 0},
		} {
			s, stop := start(t, backend)
			must(t, s.Update(t.Context(), step.update))
			synctest.Wait()
			stop()
			equal(t, "row", get(load(t, backend), "rex"), step.want)
			equal(t, "chunks", len(storedKeys(t, backend, chunkPrefix)), step.chunks)
		}
	})
}

func TestLargeTransactionIsAtomicWhereverItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		version := func(letter string) []pet { return litter("p", 3, strings.Repeat(letter, maxCommitBytes*2/3)) }
		for failAt, finished := 0, false; !finished; failAt++ {
			backend := &probe{}
			s, stop := start(t, backend)
			must(t, s.Update(t.Context(), put(version("a")...)))
			synctest.Wait()
			backend.commits = 0
			backend.before = func([]Write) error {
				if backend.commits == failAt {
					return errors.New("power cut")
				}
				return nil
			}
			want := version("a")
			if s.Update(t.Context(), put(version("b")...)) == nil {
				want = version("b")
			}
			synctest.Wait()
			stop()
			finished, backend.before = backend.commits < failAt, nil

			s, stop = start(t, backend)
			must(t, s.Update(t.Context(), put(pet{Name: "tom"})))
			synctest.Wait()
			stop()
			equal(t, "chunks after the next term's sweep", len(storedKeys(t, backend, chunkPrefix)), 2)
			s = load(t, backend)
			for _, row := range want {
				equal(t, fmt.Sprint("after a failure of commit ", failAt), get(s, row.Name), row)
			}
		}
	})
}

func TestStoredFormat(t *testing.T) {
	backend := &Memory{}
	s, _ := start(t, backend)
	must(t, s.Update(t.Context(), put(pet{Name: "a/b"})))
	stored, err := backend.Load(t.Context())
	must(t, err)
	equal(t, "record", string(stored["rows/pets/a/b"]), `{"format":1,"row":{"Name":"a/b","Owner":"","Notes":""}}`)
}

func TestOpenRefuses(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"rows/pets/rex", `{"format":2,"row":{}}`, "was written by a newer Hostler"},
		{"rows/pets/rex", `{"format":1,"row":{"Name":"rex","Breed":"pug"}}`, `has the key "Breed", and so was written by a newer Hostler`},
		{"rows/plants/fern", `{"format":1,"row":{}}`, "was written by a newer Hostler"},
		{"rows/pets/rex", `{"format":1,"ro`, "is damaged"},
		{"rows/pets/rex", `{"format":1,"row":7}`, "is damaged"},
		{"rows/pets/rex", `{"format":1,"chunks":["chunks/gone"]}`, "is damaged: its part chunks/gone is missing"},
	} {
		backend := &Memory{}
		must(t, backend.Commit(t.Context(), []Write{{Key: c.key, Value: []byte(c.value)}}))
		if _, err := Open(t.Context(), schema, backend); !strings.Contains(fmt.Sprint(err), c.key+" "+c.want) {
			t.Errorf("%s: got %v, want %q", c.value, err, c.want)
		}
	}
}
