package script

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/dop251/goja"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

const maxDepth = 64

// A document is a script's result as JSON, with each value on a line of its own, so that each has an origin.
// It refuses what JSON.stringify would drop or turn into null.
type document struct {
	*run
	text    bytes.Buffer
	origins []blueprint.Origin
	path    []string
	// inside holds the objects on the path.
	inside map[*goja.Object]bool
	// hasGaps is set once a key has been left out because it is undefined.
	hasGaps bool
}

func (d *document) writeRoot(value goja.Value) error {
	if object, ok := value.(*goja.Object); ok && object.ExportType() == reflect.TypeFor[*goja.Promise]() {
		switch promise := object.Export().(*goja.Promise); promise.State() {
		case goja.PromiseStateRejected:
			panic(promise.Result()) // which is how Go code throws
		case goja.PromiseStatePending:
			return d.start().Fault("the script waits for a promise that nothing will settle; return the blueprint itself")
		default:
			value = promise.Result()
		}
	}
	if value == nil || goja.IsUndefined(value) || goja.IsNull(value) {
		return d.start().Fault(`the script gives no blueprint; write "export default" before one, or before a function that returns one`)
	}
	place := d.originOf(value, wholeObject, d.start())
	d.origins = append(d.origins, place)
	return d.write(value, place)
}

func (d *document) originOf(value goja.Value, key string, otherwise blueprint.Origin) blueprint.Origin {
	if at, marked := d.marks.find(d.code, value, key); marked {
		if place, ok := d.bundle.origin(at); ok {
			return place
		}
	}
	return otherwise
}

func (d *document) fail(place blueprint.Origin, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if len(d.path) > 0 {
		message = fmt.Sprintf("%.200s: %s", strings.Join(d.path, "."), message)
	}
	return place.Fault("%s", message)
}

func (d *document) write(value goja.Value, place blueprint.Origin) (err error) {
	object, isObject := value.(*goja.Object)
	if isObject {
		if toJSON, ok := goja.AssertFunction(object.Get("toJSON")); ok {
			if value, err = toJSON(object); err != nil {
				return err
			}
			object, isObject = value.(*goja.Object)
		}
	}
	switch _, isSymbol := value.(*goja.Symbol); {
	case isObject:
		err = d.writeObject(object, place)
	case value == nil || goja.IsUndefined(value):
		err = d.fail(place, "found undefined; give a value, or filter it out of the list")
	case isSymbol:
		err = d.fail(place, "found a symbol; expected plain data")
	case goja.IsNaN(value) || goja.IsInfinity(value):
		err = d.fail(place, "found %s; check the arithmetic that gives this number", value)
	case goja.IsString(value):
		err = d.writeText(value.String(), place)
	case goja.IsNumber(value) && d.atMode():
		err = d.fail(place, `found the number %s, which may or may not be octal; write the mode as text, like "0644"`, value)
	default:
		d.text.WriteString(value.String())
	}
	if err == nil && d.text.Len() > int(api.MaxBlueprintSize)-maxDepth {
		err = d.fail(place, "the blueprint passes the limit of 4 MiB here; split it, or put large files in the image")
	}
	return err
}

// atMode reports whether the path is like services.web.files./etc/motd.mode.
func (d *document) atMode() bool {
	return len(d.path) == 5 && d.path[4] == "mode" && slices.Contains([]string{"files", "tmpfs"}, d.path[2])
}

func (d *document) writeText(text string, place blueprint.Origin) error {
	if d.params.spoils(text) {
		return d.fail(place, "found %.60q, which is made with a variable that is not set", text)
	}
	encoder := json.NewEncoder(&d.text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(text[:min(len(text), int(api.MaxBlueprintSize))]) // which is enough to be refused
	d.text.Truncate(d.text.Len() - len("\n"))
	return err
}

func (d *document) writeObject(object *goja.Object, place blueprint.Origin) error {
	kind := object.ClassName()
	if tag := object.GetSymbol(goja.SymToStringTag); goja.IsString(tag) {
		kind = tag.String()
	}
	switch _, callable := goja.AssertFunction(object); {
	case callable:
		return d.fail(place, "found a function; call it")
	case kind != "Object" && kind != "Array":
		return d.fail(place, "found a %.40s; expected a plain object, a list, text, a number or a boolean", kind)
	case d.inside[object]:
		return d.fail(place, "the value contains itself; remove the reference")
	case len(d.path) >= maxDepth:
		return d.fail(place, "the value is nested more than %d deep", maxDepth)
	}
	d.inside[object] = true
	defer delete(d.inside, object)
	if kind == "Array" {
		return d.writeList(object, place)
	}
	d.text.WriteByte('{')
	for _, key := range object.Keys() {
		value := object.Get(key)
		if value == nil || goja.IsUndefined(value) {
			d.hasGaps = true
			continue
		}
		at := d.originOf(object, key, d.originOf(value, wholeObject, d.originOf(object, wholeObject, place)))
		d.startLine(at)
		if err := d.writeText(key, at); err != nil {
			return err
		}
		d.text.WriteByte(':')
		if err := d.writeMember(key, value, at); err != nil {
			return err
		}
	}
	d.text.WriteByte('}')
	return nil
}

func (d *document) writeList(list *goja.Object, place blueprint.Origin) error {
	d.text.WriteByte('[')
	for i := range list.Get("length").ToInteger() {
		key := strconv.FormatInt(i, 10)
		item := list.Get(key)
		at := d.originOf(item, wholeObject, place)
		d.startLine(at)
		if err := d.writeMember(key, item, at); err != nil {
			return err
		}
	}
	d.text.WriteByte(']')
	return nil
}

func (d *document) startLine(origin blueprint.Origin) {
	if last := d.text.Bytes()[d.text.Len()-1]; last != '{' && last != '[' {
		d.text.WriteByte(',')
	}
	d.text.WriteByte('\n')
	d.origins = append(d.origins, origin)
}

func (d *document) writeMember(key string, value goja.Value, place blueprint.Origin) error {
	d.path = append(d.path, key)
	defer func() { d.path = d.path[:len(d.path)-1] }()
	return d.write(value, place)
}
