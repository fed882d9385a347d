package blueprint

import (
	"reflect"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
)

// A Form says how people may write a value: as any of the things that are set.
// The JSON Schema, the TypeScript types and the reference are all printed from forms.
type Form struct {
	// Scalars begins with what a plain value is read as. The others are types that a script may give for it too.
	Scalars []Scalar
	Words   []string
	// Items is set for a list, and Values for a mapping from names of the user's.
	Items, Values *Form
	// Listable says that the mapping may be a list instead: of names, or of objects that each have one.
	Listable bool
	Object   *Object
}

// A Scalar is a kind of plain value.
type Scalar int

// The kinds of plain values.
const (
	ScalarText Scalar = iota
	ScalarInteger
	ScalarNumber
	ScalarBoolean
	ScalarSize
	ScalarDuration
	ScalarAbsent // a script's undefined, which leaves the entry out
)

// An Object is a mapping with fixed keys: its own, and those of its bases.
type Object struct {
	Name  string
	Bases []*Object
	Keys  []Key
}

// A Key is one that an object takes.
type Key struct {
	Name, Meaning string
	Required      bool
	Form          Form
}

// Objects returns what is at the top of a blueprint, and of a file of tenants.
func Objects() (blueprint, tenancy *Object) {
	return objectOf(reflect.TypeFor[api.Blueprint]()), objectOf(reflect.TypeFor[api.Tenancy]())
}

// AllKeys returns the keys of the bases too.
func (o *Object) AllKeys() []Key {
	all := slices.Clone(o.Keys)
	for _, base := range o.Bases {
		all = append(all, base.AllKeys()...)
	}
	return all
}

// The rest of this file takes the forms from the types of package api, and declares where the reader takes something else.

func plain(scalars ...Scalar) Form { return Form{Scalars: scalars} }

func formOf(t reflect.Type) Form {
	switch t {
	case reflect.TypeFor[api.Size]():
		return plain(ScalarSize)
	case reflect.TypeFor[api.Duration]():
		return plain(ScalarDuration)
	case reflect.TypeFor[api.Count]():
		return Form{Scalars: []Scalar{ScalarInteger}, Words: []string{api.PerNode.String()}}
	case reflect.TypeFor[[]byte]():
		return plain(ScalarText)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return formOf(t.Elem())
	case reflect.String:
		return plain(ScalarText)
	case reflect.Bool:
		return plain(ScalarBoolean)
	case reflect.Float64:
		return plain(ScalarNumber)
	case reflect.Slice:
		return Form{Items: new(formOf(t.Elem()))}
	case reflect.Map:
		return Form{Values: new(formOf(t.Elem()))}
	case reflect.Struct:
		form := shortForm(t.Name())
		form.Object = objectOf(t)
		return form
	default:
		return plain(ScalarInteger)
	}
}

// shortForm returns what may stand for an object, if anything may.
func shortForm(object string) Form {
	switch object {
	case "Mount", "Dockerfile", "DeviceRequest", "Neighbour":
		return plain(ScalarText)
	case "Publish":
		return plain(ScalarText, ScalarInteger)
	case "Ulimit", "Metrics":
		return plain(ScalarInteger)
	case "RouteTLS":
		return Form{Words: []string{"auto"}}
	}
	return Form{}
}

func objectOf(t reflect.Type) *Object {
	o := &Object{Name: t.Name()}
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch declares := len(field.Index) == 1; {
		case field.Anonymous && name == "" && declares:
			o.Bases = append(o.Bases, objectOf(field.Type))
		case name != "" && name != "-" && owns(o.Name, name, declares):
			required := options == "" && field.Tag.Get("required") != "false"
			o.Keys = append(o.Keys, Key{name, field.Tag.Get("doc"), required, fieldForm(o.Name, name, field)})
		}
	}
	// The reader resolves these, so package api never sees them.
	switch o.Name {
	case "File":
		o.Keys = append(o.Keys, Key{Name: "path", Meaning: "A file on the client, relative to the blueprint or, except in a script, to ~. It travels with the blueprint.", Form: plain(ScalarText)})
	case "Template", "Build":
		o.Keys = append(o.Keys, Key{Name: "checksum", Meaning: "The SHA-256 or SHA-512 of an image that is named by a URL.", Form: plain(ScalarText)})
	}
	return o
}

// owns reports whether a key is an object's own. Most are of the struct that declares them.
func owns(object, key string, declares bool) bool {
	switch object + "." + key {
	case "Template.timeout", "Template.prepare", "Template.prepare_timeout", "Template.machines", "SecretSource.value":
		return false
	case "Job.timeout", "Pool.prepare", "Pool.prepare_timeout", "Pool.machines":
		return true
	}
	return declares
}

func fieldForm(object, key string, field reflect.StructField) Form {
	textOrFile := func() Form { return Form{Scalars: []Scalar{ScalarText}, Object: objectOf(reflect.TypeFor[api.File]())} }
	variable := plain(ScalarText, ScalarNumber, ScalarBoolean, ScalarAbsent)
	switch object + "." + key {
	case "Template.env":
		variable.Object = &Object{Name: "FromSecret", Keys: []Key{{"secret", "The secret whose value the variable gets.", true, plain(ScalarText)}}}
		return Form{Values: &variable}
	case "Build.env":
		return Form{Values: &variable}
	case "Template.cpu", "Build.cpu":
		return plain(ScalarNumber, ScalarText)
	case "Template.on", "Build.on":
		return Form{Values: &Form{Items: new(plain(ScalarText))}}
	case "Rule.ports", "Claim.ports":
		return Form{Items: new(plain(ScalarText, ScalarInteger))}
	case "Confinement.sysctls":
		return Form{Values: new(plain(ScalarText, ScalarInteger))}
	case "Machine.user_data", "Build.script":
		return textOrFile()
	case "Machine.ssh_keys", "MachineGroup.ssh_keys":
		return Form{Items: new(textOrFile())}
	case "Tenancy.tenants", "Tenancy.partitions", "TenantSpec.partitions":
		return Form{Values: new(formOf(field.Type.Elem())), Listable: true}
	}
	if words := field.Tag.Get("enum"); words != "" {
		return Form{Words: strings.Split(words, ",")}
	}
	return formOf(field.Type)
}
