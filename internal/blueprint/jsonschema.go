package blueprint

import (
	"encoding/json"
	"slices"
	"strings"
)

// A shape is a JSON Schema of draft 7, the latest that editors agree on.
type shape struct {
	Dialect     string `json:"$schema,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Ref         string `json:"$ref,omitempty"`
	// Each of the keywords below holds only for values of its own type, so one shape serves both a short and a long form.
	Type     []string         `json:"type,omitempty"`
	Pattern  string           `json:"pattern,omitempty"`
	Enum     []string         `json:"enum,omitempty"`
	Items    *shape           `json:"items,omitempty"`
	Keys     map[string]shape `json:"properties,omitempty"`
	OwnKeys  map[string]shape `json:"patternProperties,omitempty"`
	Others   json.RawMessage  `json:"additionalProperties,omitempty"`
	AnyOf    []shape          `json:"anyOf,omitempty"`
	Examples []string         `json:"examples,omitempty"`

	Definitions map[string]shape `json:"definitions,omitempty"`
}

// scalar admits null, as all shapes do, since a key without a value counts as absent.
func scalar(pattern string, types ...string) shape {
	return shape{Type: append(types, "null"), Pattern: pattern}
}

const wholeNumber = `[-+]?[0-9_]+(\.0)?`

// textShape takes every scalar, because the reader keeps 1.10 and true as they were written.
func textShape() shape { return scalar("", "string", "number", "boolean") }

// listShape takes a lone item for a list of one.
func listShape(item shape) shape {
	if item.Ref != "" || item.AnyOf != nil {
		return shape{AnyOf: []shape{{Type: []string{"array"}, Items: &item}, item}}
	}
	list := item
	list.Type, list.Items = append([]string{"array"}, item.Type...), &item
	return list
}

func mapShape(value shape) shape {
	others, _ := json.Marshal(value) // a shape holds nothing that could fail
	return shape{Type: []string{"object", "null"}, Others: others}
}

func objectShape(keys map[string]shape) shape {
	return shape{Type: []string{"object", "null"}, Keys: keys, OwnKeys: map[string]shape{"^x-": {}}, Others: json.RawMessage("false")}
}

// orScalar adds an object's short form.
func orScalar(object, short shape) shape {
	object.Type, object.Pattern, object.Examples = append([]string{"object"}, short.Type...), short.Pattern, short.Examples
	return object
}

// choiceShape takes some words, and the other spellings that the reader takes for them.
func choiceShape(key string, words []string) shape {
	// Those are a pattern, so that an editor does not offer them.
	others := shape{Type: []string{"null"}}
	switch {
	case key == "restart":
		others = scalar("^(no|false|unless-stopped)$", "string", "boolean")
	case key == "firmware" || slices.Equal(words, []string{"tcp", "udp"}):
		others = scalar(inAnyCase(words...), "string")
	}
	return shape{AnyOf: []shape{{Enum: words}, others}}
}

// plainShape takes the scalars of a form, and its words.
func plainShape(f Form) shape {
	oneOf := func(patterns ...string) string { return "^(" + strings.Join(patterns, "|") + ")$" }
	if f.Scalars == nil {
		return scalar(oneOf(f.Words...), "string").like(f.Words...)
	}
	switch f.Scalars[0] {
	case ScalarInteger:
		return scalar(oneOf(append([]string{wholeNumber}, f.Words...)...), "integer", "string").like(f.Words...)
	case ScalarNumber:
		return scalar("", "number", "string")
	case ScalarBoolean:
		return scalar(inAnyCase("true", "false", "yes", "no", "on", "off"), "boolean", "string")
	case ScalarSize:
		return scalar("", "string", "number").like("256Mi", "4Gi")
	case ScalarDuration:
		return scalar("", "string", "integer").like("30s", "10m")
	default:
		return textShape()
	}
}

func (s shape) like(examples ...string) shape {
	s.Examples = examples
	return s
}

// inAnyCase returns a pattern for some words. The expressions of JSON Schema have no flag for it.
func inAnyCase(words ...string) string {
	var pattern strings.Builder
	for _, r := range strings.Join(words, "|") {
		if letter := string(r); r == '|' {
			pattern.WriteString(letter)
		} else {
			pattern.WriteString("[" + strings.ToUpper(letter) + letter + "]")
		}
	}
	return "^(" + pattern.String() + ")$"
}

// JSONSchema returns the schema of a blueprint, or a file of tenants, as people write it: with every short form.
// It is for editors, and knows keys and types. Whether the values make sense together is for ReadFile to say.
func JSONSchema() ([]byte, error) {
	d := definitions{}
	blueprint, tenancy := Objects()
	root := objectShape(d.keysOf(&Object{Bases: []*Object{blueprint, tenancy}}))
	root.Dialect, root.Title, root.Definitions = "http://json-schema.org/draft-07/schema#", "Hostler blueprint", d
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// definitions holds the shapes of objects, by name.
type definitions map[string]shape

func (d definitions) keysOf(o *Object) map[string]shape {
	keys := map[string]shape{}
	for _, key := range o.AllKeys() {
		keys[key.Name] = described(d.shapeOf(key.Name, key.Form), key.Meaning)
	}
	return keys
}

func (d definitions) shapeOf(key string, f Form) shape {
	switch {
	case f.Items != nil:
		return listShape(d.shapeOf(key, *f.Items))
	case f.Values != nil:
		mapping := mapShape(d.shapeOf(key, *f.Values))
		if f.Listable {
			named := objectShape(d.keysOf(f.Values.Object))
			named.Keys["name"] = described(textShape(), "Its name.")
			mapping.Type, mapping.Items = append(mapping.Type, "array"), new(orScalar(named, textShape()))
		}
		return mapping
	case f.Object != nil:
		name, object := f.Object.Name, objectShape(d.keysOf(f.Object))
		if f.Scalars != nil || f.Words != nil {
			name, object = name+"OrShort", orScalar(object, plainShape(f))
		}
		d[name] = object
		return shape{Ref: "#/definitions/" + name}
	case f.Scalars == nil:
		return choiceShape(key, f.Words)
	}
	return plainShape(f)
}

// described wraps a reference, beside which draft 7 reads no other keyword.
func described(s shape, description string) shape {
	if s.Ref != "" {
		s = shape{AnyOf: []shape{s}}
	}
	s.Description = description
	return s
}
