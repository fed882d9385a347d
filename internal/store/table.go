package store

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"

	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/panics"
)

// A Row is a record with a key that is unique in its table. Rows that come out
// of a table are shared: copy one to change it, and replace its maps and slices
// instead of writing to them.
type Row interface{ Key() string }

// A Schema lists the tables of a store. Declare them all before Open.
type Schema struct{ tables []*layout }

// Tables returns the type of each table's rows, by its name.
func (s *Schema) Tables() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, table := range s.tables {
		types[table.name] = table.row
	}
	return types
}

// A layout is a table without its row type.
type layout struct {
	name string
	slot int
	// hasBytes says that a row can hold a []byte.
	hasBytes bool
	row      reflect.Type
	decode   func([]byte) (Row, error)
	indexes  []func(Row) []string
}

// A Table names the rows of one type. It holds no data itself.
type Table[T Row] struct{ *layout }

// NewTable adds a table to a schema. Its name is part of the stored format.
func NewTable[T Row](schema *Schema, name string) Table[T] {
	table := &layout{name: name, slot: len(schema.tables), row: reflect.TypeFor[T](), hasBytes: holdsBytes(reflect.TypeFor[T](), map[reflect.Type]bool{}), decode: func(data []byte) (Row, error) {
		row := new(T)
		unknown, err := link.DecodeKnowing(data, row)
		if unknown != "" { // it would be lost when the row is next written
			err = fmt.Errorf("has the key %s, and so %w", unknown, ErrNewer)
		}
		return box(row), err
	}}
	schema.tables = append(schema.tables, table)
	return Table[T]{table}
}

// A pointer to a Row is a Row, which generics cannot express.
func box[T Row](row *T) Row { return any(row).(Row) }

func unbox[T Row](row Row) *T {
	typed, _ := any(row).(*T)
	return typed
}

// A View is a consistent set of tables. It is valid only inside the function
// that it was passed to.
type View struct{ tables []tableData }

type tableData struct {
	rows    map[string]Row
	indexes []map[string]map[string]Row
}

func newView(schema *Schema) *View {
	view := &View{}
	for _, table := range schema.tables {
		data := tableData{rows: map[string]Row{}}
		for range table.indexes {
			data.indexes = append(data.indexes, map[string]map[string]Row{})
		}
		view.tables = append(view.tables, data)
	}
	return view
}

// Sizes returns how many rows each table of the schema has in a view, by its name.
func (s *Schema) Sizes(v *View) map[string]int {
	sizes := map[string]int{}
	for _, table := range s.tables {
		sizes[table.name] = len(v.tables[table.slot].rows)
	}
	return sizes
}

// set stores row under key, or deletes the key if row is nil. An index that panics over a row leaves it out, which is the error.
func (v *View) set(table *layout, key string, row Row) (err error) {
	data := v.tables[table.slot]
	for i, valuesOf := range table.indexes {
		index := data.indexes[i]
		if old := data.rows[key]; old != nil {
			values, _ := indexed(valuesOf, old)
			for _, value := range values {
				if delete(index[value], key); len(index[value]) == 0 {
					delete(index, value)
				}
			}
		}
		if row == nil {
			continue
		}
		values, failure := indexed(valuesOf, row)
		err = cmp.Or(err, failure)
		for _, value := range values {
			if index[value] == nil {
				index[value] = map[string]Row{}
			}
			index[value][key] = row
		}
	}
	if row == nil {
		delete(data.rows, key)
	} else {
		data.rows[key] = row
	}
	return err
}

func indexed(valuesOf func(Row) []string, row Row) (values []string, err error) {
	defer panics.Handle(func(caught error) { err = caught })
	return valuesOf(row), nil
}

// Get returns the row with the given key, or nil.
func (t Table[T]) Get(v *View, key string) *T { return unbox[T](v.tables[t.slot].rows[key]) }

// All returns every row, in the order of their keys.
func (t Table[T]) All(v *View) []*T { return inOrder[T](v.tables[t.slot].rows) }

// Each yields every row, in no order.
func (t Table[T]) Each(v *View) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, row := range v.tables[t.slot].rows {
			if !yield(unbox[T](row)) {
				return
			}
		}
	}
}

// Len returns the number of rows.
func (t Table[T]) Len(v *View) int { return len(v.tables[t.slot].rows) }

// Put stores a row. One that is unchanged is not written and wakes nobody.
func (t Table[T]) Put(tx *Tx, row T) {
	if tx.rewrite != nil && t.hasBytes {
		tx.rewrite.apply(reflect.ValueOf(&row).Elem())
	}
	if old := t.Get(tx.View, row.Key()); old == nil || !reflect.DeepEqual(*old, row) {
		tx.write(t.layout, row.Key(), box(&row))
	}
}

// Delete removes a row, if it exists.
func (t Table[T]) Delete(tx *Tx, key string) {
	if t.Get(tx.View, key) != nil {
		tx.write(t.layout, key, nil)
	}
}

// Changed yields each of this table's rows in changes, before and after.
// Before is nil for a new row, and after is nil for a deleted one.
func (t Table[T]) Changed(changes Changes) iter.Seq2[*T, *T] {
	return func(yield func(before, after *T) bool) {
		for _, change := range changes {
			if change.table == t.layout && !yield(unbox[T](change.before), unbox[T](change.after)) {
				return
			}
		}
	}
}

// An Index finds a table's rows by a value that is derived from each.
type Index[T Row] struct{ table, slot int }

// Index adds an index. Rows for which value returns "" are left out of it.
func (t Table[T]) Index(value func(*T) string) Index[T] {
	return t.IndexEach(func(row *T) []string {
		if only := value(row); only != "" {
			return []string{only}
		}
		return nil
	})
}

// IndexEach adds an index that holds a row under each of its values.
func (t Table[T]) IndexEach(values func(*T) []string) Index[T] {
	t.indexes = append(t.indexes, func(row Row) []string { return values(unbox[T](row)) })
	return Index[T]{table: t.slot, slot: len(t.indexes) - 1}
}

// Find returns the rows with the given value, in the order of their keys.
func (ix Index[T]) Find(v *View, value string) []*T {
	return inOrder[T](v.tables[ix.table].indexes[ix.slot][value])
}

// Count returns the number of rows with the given value.
func (ix Index[T]) Count(v *View, value string) int {
	return len(v.tables[ix.table].indexes[ix.slot][value])
}

func inOrder[T Row](rows map[string]Row) []*T {
	sorted := make([]*T, 0, len(rows))
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		sorted = append(sorted, unbox[T](rows[key]))
	}
	return sorted
}

// Values returns, in order, the values that at least one row has.
func (ix Index[T]) Values(v *View) []string {
	return slices.Sorted(maps.Keys(v.tables[ix.table].indexes[ix.slot]))
}
