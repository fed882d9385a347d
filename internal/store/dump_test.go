package store

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/backup"
)

type dumpedRow struct{ Name, Text string }

func (r dumpedRow) Key() string { return r.Name }

// dyingBackend takes so many commits, each within a stock etcd's limits.
type dyingBackend struct {
	*Memory
	left int
}

func (b *dyingBackend) Commit(ctx context.Context, writes []Write) error {
	size := 0
	for _, write := range writes {
		size += len(write.Value)
	}
	if b.left--; b.left < 0 || len(writes) > 128 || size > 3<<19 {
		return errors.New("refused")
	}
	return b.Memory.Commit(ctx, writes)
}

func TestAnImportThatIsCutShortIsNotLedWith(t *testing.T) {
	ctx, schema := t.Context(), &Schema{}
	NewTable[dumpedRow](schema, "t")
	var records []backup.Record
	for i := range 300 {
		text := strings.Repeat("x", map[bool]int{true: 2 << 20, false: 10}[i == 7])
		records = append(records, backup.Record{Key: fmt.Sprintf("rows/t/%03d", i), Value: fmt.Appendf(nil, `{"format":%d,"row":{"Name":"%03d","Text":%q}}`, Format, i, text)})
	}
	for commits, cut := 1, true; cut; commits++ {
		memory := &Memory{}
		cut = Import(ctx, schema, &dyingBackend{memory, commits}, records) != nil
		if _, err := Open(ctx, schema, memory); cut != errors.Is(err, errHalfImported) || commits > 20 {
			t.Fatalf("after %d commits it is cut short: %v, and opens with %v", commits, cut, err)
		}
		if err := Import(ctx, schema, memory, records); err != nil {
			t.Fatal(err)
		}
		s, err := Open(ctx, schema, memory)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := s.Dump(func(*View) {}); err != nil || !reflect.DeepEqual(again, records) {
			t.Fatalf("after %d commits and a second try, there are %d other rows: %v", commits, len(again), err)
		}
	}
}
