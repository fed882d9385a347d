// Package blueprint turns files into api.Blueprint values and compares them.
// It knows no cluster.
package blueprint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostler/hostler/api"
)

// A File is what apply takes: a blueprint, or else tenants and partitions.
type File struct {
	Blueprint api.Blueprint
	Tenancy   *api.Tenancy
	source    *decoder
}

// Load reads the YAML or JSON file at path. Faults in its content come as Errors.
func Load(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	return ReadFile(file, path, filepath.Dir(path))
}

// ReadFile reads a file, checks it, and fills in its defaults. Errors call it
// name, and the paths of its files are relative to dir.
func ReadFile(r io.Reader, name, dir string) (File, error) {
	return decode(r, name, dir, (*value).content)
}

func (v *value) content() (File, []api.FieldError) {
	if (v.has("tenants") || v.has("partitions")) && !v.has("services") && !v.has("jobs") {
		tenancy := v.tenancy()
		return File{Tenancy: &tenancy}, tenancy.Validate()
	}
	blueprint := v.blueprint().WithDefaults()
	return File{Blueprint: blueprint, source: v.d}, blueprint.Validate()
}

// Read is ReadFile for a file that must be a blueprint.
func Read(r io.Reader, name, dir string) (api.Blueprint, error) {
	file, err := ReadFile(r, name, dir)
	if file.Tenancy != nil {
		err = Errors{{File: name, Line: 1, Column: 1, Message: "the file holds tenants or partitions; name a blueprint"}}
	}
	return file.Blueprint, err
}

// decode parses a document, has read turn it into a value, and gives every fault its position.
func decode[T any](r io.Reader, name, dir string, read func(root *value) (T, []api.FieldError)) (none T, err error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(api.MaxBlueprintSize)+1))
	if err != nil {
		return none, err
	}
	d := newDecoder(name, dir)
	root := d.parse(data)
	if root == nil {
		return none, d.errs
	}
	d.root = &value{d: d, node: root}
	result, faults := read(d.root)
	for _, fault := range faults {
		d.report(fault)
	}
	if len(d.errs) > 0 {
		return none, d.errs.sorted()
	}
	return result, nil
}

// parse returns the file's one document, or records why it has none.
func (d *decoder) parse(data []byte) *yaml.Node {
	if len(data) > int(api.MaxBlueprintSize) {
		d.failAt(1, 1, "the file is over the limit of 4 MiB; split it into several blueprints")
		return nil
	}
	text := withoutBOM(data)
	if at := firstNonText(text); at >= 0 {
		line, column := position(text, at)
		d.failAt(line, column, fmt.Sprintf("the byte 0x%02x is not UTF-8 text; save the file as UTF-8, or as UTF-16 with a byte order mark", text[at]))
		return nil
	}
	root := d.document(text)
	if root == nil {
		return nil
	}
	if culprit := d.spendExpanded(root); culprit != nil {
		message := "aliases expand the file past the limit of 4 MiB; repeat less, or split it into several blueprints"
		if culprit.Kind == yaml.AliasNode {
			message = fmt.Sprintf("*%s is inside the value that it stands for, so it would expand for ever; remove it", culprit.Value)
		}
		d.failAt(culprit.Line, culprit.Column, message)
		return nil
	}
	return root
}

func (d *decoder) document(text []byte) *yaml.Node {
	// YAML is not quite a superset of JSON: it refuses some characters in strings, and changes others.
	if json.Valid(text) {
		if root, err := parseJSON(text); err == nil && !isNull(root) {
			return root
		}
	}
	var root *yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			d.failSyntax(text, err)
			return nil
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if root != nil {
			d.failAt(document.Line, document.Column, "a second document starts here; put each blueprint in a file of its own")
			return nil
		}
		root = document.Content[0]
	}
	if root == nil {
		d.failAt(1, 1, `the file is empty; a blueprint has at least "name" and "services"`)
	}
	return root
}

// withoutBOM turns text that starts with a byte order mark into plain UTF-8, and leaves all else as it is.
func withoutBOM(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	return text
}

func firstNonText(text []byte) int {
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRune(text[at:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return at
		}
		at += size
	}
	return -1
}

func position(text []byte, offset int) (line, column int) {
	before := text[:offset]
	return bytes.Count(before, []byte("\n")) + 1, utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
}

// spendExpanded takes the size that the document has with its aliases written
// out from the budget, without writing them out. It returns the node at which
// the budget ran out, if it did: an alias only if it contains itself.
func (d *decoder) spendExpanded(root *yaml.Node) (culprit *yaml.Node) {
	sizes := map[*yaml.Node]int{}
	var measure func(n *yaml.Node) int
	measure = func(n *yaml.Node) int {
		size := len(n.Value) + 1
		if n.Kind == yaml.AliasNode {
			var known bool
			// An anchor that has no size yet contains this alias: it expands for ever.
			if size, known = sizes[n.Alias]; !known {
				size = d.budget + 1
			}
		}
		for _, child := range n.Content {
			if size += measure(child); size > d.budget {
				break
			}
		}
		if size > d.budget && culprit == nil {
			culprit = n
		}
		if n.Anchor != "" {
			sizes[n] = size
		}
		return size
	}
	d.budget -= measure(root)
	return culprit
}
