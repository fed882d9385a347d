package state

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/hostler/hostler/internal/fixture"
	"github.com/hostler/hostler/internal/link"
)

// pathsOf lists the path of each value in a type's JSON, with its kind. A type that holds itself is cut short.
func pathsOf(path string, t reflect.Type, above map[reflect.Type]bool) (lines []string) {
	if pointer := reflect.PointerTo(t); pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || pointer.Implements(reflect.TypeFor[json.Marshaler]()) || above[t] {
		return []string{path + " " + t.Name()}
	}
	above[t] = true
	defer delete(above, t)
	switch t.Kind() {
	case reflect.Pointer:
		return pathsOf(path, t.Elem(), above)
	case reflect.Slice, reflect.Array:
		return pathsOf(path+"[]", t.Elem(), above)
	case reflect.Map:
		return pathsOf(path+".*", t.Elem(), above)
	case reflect.Struct:
		for field := range t.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case field.Anonymous && name == "":
				lines = append(lines, pathsOf(path, field.Type, above)...)
			case field.IsExported() && name != "-":
				lines = append(lines, pathsOf(path+"."+cmp.Or(name, field.Name), field.Type, above)...)
			}
		}
		return lines
	}
	return []string{path + " " + strings.TrimRight(t.Kind().String(), "2346")}
}

// The stored data directory has a row in each table, and this covers the keys that those rows leave out.
func TestFixtureOfStoredKeysStillHolds(t *testing.T) {
	var lines []string
	for name, row := range Schema.Tables() {
		lines = append(lines, pathsOf(name, row, map[reflect.Type]bool{})...)
	}
	fixture.Keep(t, "rows.txt", lines)
}

func TestFixtureOfTheLinkStillHolds(t *testing.T) {
	var lines []string
	for _, message := range []reflect.Type{
		reflect.TypeFor[link.Delta](), reflect.TypeFor[link.Report](), reflect.TypeFor[link.JoinRequest](), reflect.TypeFor[link.JoinResponse](),
		reflect.TypeFor[link.Holding](), reflect.TypeFor[link.KeyOrder](),
	} {
		lines = append(lines, pathsOf(message.Name(), message, map[reflect.Type]bool{})...)
	}
	fixture.Keep(t, "link.txt", lines)
}
