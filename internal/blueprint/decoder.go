package blueprint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

// A decoder walks a YAML tree. It carries on past a fault, so that one run
// reports them all, and remembers where each value stood, so that faults found
// later by validation have a position too.
type decoder struct {
	file, dir string
	// budget is what remains of api.MaxBlueprintSize.
	budget int
	errs   Errors
	root   *value
	// said holds the faults so far, without their paths: one in an anchor is met at every alias.
	said map[Error]bool
	// origins is set if a script made the document.
	origins []Origin
}

// A value is a YAML node, with aliases resolved, at a path in the document.
type value struct {
	d         *decoder
	parent    *value
	name      string
	key, node *yaml.Node
	children  map[string]*value
	// braced is set on an entry that was written between { and }.
	braced bool
	// unread is set where a fault kept the value from being read.
	unread bool
	// partial is set where a fault may have kept some of a mapping's keys from being read.
	partial bool
}

func newDecoder(file, dir string) *decoder {
	return &decoder{file: file, dir: dir, budget: int(api.MaxBlueprintSize), said: map[Error]bool{}}
}

func (d *decoder) failAt(line, column int, message string) {
	if len(d.errs) < maxErrors {
		d.errs = append(d.errs, d.placed(Error{File: d.file, Line: line, Column: column, Message: message}))
	}
}

// failIn records a fault of the value at path, unless it was met before by another path.
func (d *decoder) failIn(path string, at *yaml.Node, message string) {
	fault := d.placed(Error{Line: at.Line, Column: at.Column, Message: message})
	if d.said[fault] || len(d.errs) >= maxErrors {
		return
	}
	d.said[fault] = true
	if path != "" {
		message = path + ": " + message
	}
	d.failAt(at.Line, at.Column, message)
}

// report records a fault that validation found, at the nearest position known.
// One that rests on a value that could not be read is only an echo of that, and is dropped.
func (d *decoder) report(fault api.FieldError) {
	if !fault.Key && d.root.lost(fault.Path) || slices.ContainsFunc(fault.Premises, d.root.lost) {
		return
	}
	v, exact := d.root.find(fault.Path)
	at := v.node
	if v.key != nil && (fault.Key || v.node.Kind == yaml.MappingNode || isNull(v.node)) {
		at = v.key
	}
	path := v.path()
	if !exact && v.node.Kind == yaml.MappingNode {
		path = fault.Location()
	}
	d.failIn(path, at, fault.Message)
}

// find returns the value at path, or else the last one on the way there.
func (v *value) find(path []string) (nearest *value, exact bool) {
	for _, name := range path {
		if v.children[name] == nil {
			return v, false
		}
		v = v.children[name]
	}
	return v, true
}

// lost reports whether a fault has kept the value at path from being read.
func (v *value) lost(path []string) bool {
	nearest, exact := v.find(path)
	return nearest.unread || nearest.partial && !exact
}

// standsFor notes that the entry, which was refused, was meant as the named key of a mapping.
func (v *value) standsFor(mapping *value, name string) {
	if present := mapping.children[name]; present == nil || isNull(present.node) {
		mapping.child(name, v.key, v.node).unread = true
	}
}

func (v *value) path() string {
	switch {
	case v.parent == nil:
		return ""
	case v.parent.node == v.node: // a lone item that stands for a list
		return v.parent.path()
	case v.parent.parent == nil:
		return v.name
	}
	return v.parent.path() + "." + v.name
}

func (v *value) child(name string, key, node *yaml.Node) *value {
	child := &value{d: v.d, parent: v, name: name, key: key, node: resolved(node)}
	if v.children == nil {
		v.children = map[string]*value{}
	}
	v.children[name] = child
	return child
}

// failOn takes the value's own node for nil, which is the key of an item of a list.
func (v *value) failOn(at *yaml.Node, format string, args ...any) {
	v.d.failIn(v.path(), cmp.Or(at, v.node), fmt.Sprintf(format, args...))
}

func (v *value) fail(format string, args ...any) {
	v.unread = true
	v.failOn(v.node, format, args...)
}

// is reports whether the value is of the given kind, and a fault if not.
func (v *value) is(kind yaml.Kind, want string) bool {
	if v.node.Kind == kind {
		return true
	}
	found := "a mapping"
	switch v.node.Kind {
	case yaml.SequenceNode:
		found = "a list"
	case yaml.ScalarNode:
		found = fmt.Sprintf("%.60q", v.node.Value)
	}
	v.fail("found %s; expected %s", found, want)
	return false
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// entries returns a mapping's values with its merge keys applied.
func (v *value) entries(want string) []*value {
	if isNull(v.node) || !v.is(yaml.MappingNode, want) {
		return nil
	}
	var entries []*value
	var add func(mapping *yaml.Node)
	add = func(mapping *yaml.Node) {
		var merged []*yaml.Node
		first := map[string]*yaml.Node{}
		for pair := range slices.Chunk(mapping.Content, 2) {
			key, node := resolved(pair[0]), resolved(pair[1])
			switch {
			case key.Kind != yaml.ScalarNode:
				v.partial = true
				v.failOn(key, "a key must be plain text; quote it")
			case key.ShortTag() == "!!merge" && node.Kind == yaml.SequenceNode:
				merged = append(merged, node.Content...)
			case key.ShortTag() == "!!merge":
				merged = append(merged, node)
			case first[key.Value] != nil:
				v.failOn(key, "duplicate key %q, first given on line %d; remove one", key.Value, first[key.Value].Line)
			default:
				first[key.Value] = key
				if v.children[key.Value] == nil {
					entry := v.child(key.Value, key, node)
					entry.braced = mapping.Style&yaml.FlowStyle != 0
					entries = append(entries, entry)
				}
			}
		}
		for _, node := range merged {
			if node = resolved(node); node.Kind == yaml.MappingNode {
				add(node)
			} else {
				v.partial = true
				v.failOn(node, "only a mapping can be merged; write <<: *anchor")
			}
		}
	}
	add(v.node)
	return entries
}

// keys maps the keys of an object to the functions that read their values.
type keys map[string]func(*value)

// object reads a mapping with fixed keys. Those that start with "x-" are the
// user's own, for anchors, and a key without a value counts as absent.
func (v *value) object(want string, known keys) {
	for _, entry := range v.entries(want) {
		read, ok := known[entry.name]
		switch {
		case ok && !isNull(entry.node):
			read(entry)
		case ok, strings.HasPrefix(entry.name, "x-"), len(v.d.errs) >= maxErrors:
		default:
			v.unknownKey(entry, known)
		}
	}
}

func (v *value) unknownKey(entry *value, known keys) {
	if strings.HasPrefix(entry.name, "//") || strings.HasPrefix(entry.name, "/*") {
		v.partial = true // the comment has swallowed the key that follows it
		v.failOn(entry.key, foreignComment)
		return
	}
	names := slices.Sorted(maps.Keys(known))
	meant, advice := api.Nearest(entry.name, names), api.Suggest(entry.name, names)
	for _, ours := range foreignKeys[entry.name] {
		if known[ours] != nil {
			meant, advice = ours, fmt.Sprintf("did you mean %q?", ours)
		}
	}
	if key, _, glued := strings.Cut(entry.name, ":"); glued && known[key] != nil {
		meant, advice = key, "put a space after the colon"
	}
	if v.parent == nil && (entry.has("image") || entry.has("command")) {
		meant, advice = "services", `if it is a service, indent it under "services"`
	}
	if v.parent == nil && (entry.name == "tenants" || entry.name == "partitions") {
		meant, advice = "", "tenants and partitions go in a file of their own"
	}
	if meant != "" {
		entry.standsFor(v, meant)
	}
	v.failOn(entry.key, "unknown key %.80q; %s", entry.name, advice)
}

// has reports whether the value is a mapping with the given key of its own.
func (v *value) has(key string) bool {
	for pair := range slices.Chunk(v.node.Content, 2) {
		if v.node.Kind == yaml.MappingNode && pair[0].Value == key {
			return true
		}
	}
	return false
}

// items returns a list's values. A lone item reads as a list of one.
func (v *value) items() []*value {
	if v.node.Kind != yaml.SequenceNode {
		return []*value{v.child("0", nil, v.node)}
	}
	items := make([]*value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(strconv.Itoa(i), nil, node)
	}
	return items
}

// text returns a scalar as it was written, so that 1.10, 0755 and no stay what they are.
func (v *value) text() string {
	if !v.is(yaml.ScalarNode, `text (quote it if it holds ": " or starts with a bracket)`) {
		return ""
	}
	if tag := v.node.Tag; tag == "!!binary" || strings.HasPrefix(tag, "!") && !strings.HasPrefix(tag, "!!") {
		v.fail("the tag %s is not understood; quote a value that starts with !", tag)
	}
	return v.node.Value
}

// parsed reads a scalar with one of api's parsers.
func parsed[T any](v *value, want string, parse func(string) (T, error)) (result T) {
	if !v.is(yaml.ScalarNode, want) {
		return result
	}
	parsedValue, err := parse(v.node.Value)
	if err != nil {
		v.fail("%v", err)
		return result
	}
	return parsedValue
}

func listOf[T any](v *value, read func(*value) T) []T {
	list := []T{}
	for _, item := range v.items() {
		list = append(list, read(item))
	}
	return list
}

func (v *value) texts() []string {
	if v.node.Kind != yaml.ScalarNode && !v.is(yaml.SequenceNode, "a list, like [a, b]") {
		return nil
	}
	return listOf(v, (*value).text)
}

func (v *value) integer() int {
	return parsed(v, "a whole number", func(text string) (int, error) {
		number, err := strconv.Atoi(strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0")) // some JSON writers print 80.0
		if err != nil {
			return 0, fmt.Errorf("found %.60q; expected a whole number", text)
		}
		return number, nil
	})
}

// port reads a port number. Validation would take a zero for one that was left out.
func (v *value) port() int {
	port := v.integer()
	if port == 0 && !v.unread {
		v.fail("0 is not a port; use 1 to 65535")
	}
	return port
}

func (v *value) boolean() bool {
	return parsed(v, "true or false", func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("found %.60q; expected true or false", text)
	})
}

func (v *value) size() api.Size { return parsed(v, "a size, like 256Mi", api.ParseSize) }

func (v *value) duration() api.Duration { return parsed(v, "a duration, like 30s", api.ParseDuration) }

// positive refuses a zero, which would otherwise be taken for "use the default".
func positive[T ~int | ~int64 | ~float64](v *value, number T) T {
	if number == 0 && !v.unread {
		v.fail("0 is not allowed; give a larger value, or leave the key out for its default")
	}
	return number
}
