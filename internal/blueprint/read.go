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
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostler/hostler/api"
)

// Load reads the YAML or JSON blueprint at path. Faults in its content come as Errors.
func Load(path string) (api.Blueprint, error) {
	file, err := os.Open(path)
	if err != nil {
		return api.Blueprint{}, err
	}
	defer file.Close()
	return Read(file, path, filepath.Dir(path))
}

// Read reads a blueprint, checks it, and fills in its defaults. Errors call it
// name, and the paths of its files are relative to dir.
func Read(r io.Reader, name, dir string) (api.Blueprint, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(api.MaxBlueprintSize)+1))
	if err != nil {
		return api.Blueprint{}, err
	}
	d := newDecoder(name, dir)
	root := d.parse(data)
	if root == nil {
		return api.Blueprint{}, d.errs
	}
	blueprint := d.blueprint(root).WithDefaults()
	for _, fault := range blueprint.Validate() {
		d.report(fault)
	}
	if len(d.errs) > 0 {
		return api.Blueprint{}, d.errs.sorted()
	}
	return blueprint, nil
}

// parse returns the file's one document, or records why it has none.
func (d *decoder) parse(data []byte) *yaml.Node {
	if len(data) > int(api.MaxBlueprintSize) {
		d.failAt(1, 1, "the file is over the limit of 4 MiB; split it into several blueprints")
		return nil
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if at := firstNonText(text); at >= 0 {
		line, column := position(text, at)
		d.failAt(line, column, fmt.Sprintf("the byte 0x%02x is not UTF-8 text; save the file as UTF-8, or as UTF-16 with a byte order mark", text[at]))
		return nil
	}
	if json.Valid(text) {
		text = jsonAsYAML(text)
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
		return nil
	}
	if culprit := d.spendExpanded(root); culprit != nil {
		d.failAt(culprit.Line, culprit.Column, "aliases expand the file past the limit of 4 MiB; repeat less, or split it into several blueprints")
		return nil
	}
	return root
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

var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|\\.`)

// jsonAsYAML rewrites the two things that JSON has and YAML parsers refuse:
// tabs as white space, and characters escaped as surrogate pairs.
func jsonAsYAML(text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("\t"), []byte(" "))
	return jsonEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		var character string
		if len(escape) == 2 || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}

// syntaxAdvice turns the parser's messages into something to do.
var syntaxAdvice = []struct{ fragment, advice string }{
	{"mapping values are not allowed", `check the indentation, and quote a value that contains ": "`},
	{"unknown anchor", "define it above with &name, or quote a value that starts with *"},
	{"cannot start any token", "quote a value that starts with this character"},
	{"expected ','", "close the bracket, or add the missing comma"},
	{"end of stream", "close the quotation"},
	{"escape", "write a backslash as \\\\, or use single quotes"},
	{"", "check the indentation, quotes and brackets here and on the line above"},
}

func (d *decoder) failSyntax(text []byte, err error) {
	var failure *yaml.LoadError
	if !errors.As(err, &failure) {
		d.failAt(1, 1, err.Error())
		return
	}
	line, column := max(failure.Mark.Line, 1), max(failure.Mark.Column, 1)
	if failure.Mark.Line == 0 {
		line, column = position(text, min(failure.Mark.Index, len(text)))
	}
	message := failure.Message
	if start := failure.ContextMark.Line; start > 0 && start != line {
		message += fmt.Sprintf(" (%s that starts on line %d)", failure.ContextMsg, start)
	}
	if lines := bytes.SplitN(text, []byte("\n"), line+1); line <= len(lines) && bytes.HasPrefix(bytes.TrimLeft(lines[line-1], " "), []byte("\t")) {
		d.failAt(line, column, "the line is indented with a tab; YAML takes only spaces")
		return
	}
	for _, known := range syntaxAdvice {
		if strings.Contains(failure.Message, known.fragment) {
			d.failAt(line, column, message+"; "+known.advice)
			return
		}
	}
}

// spendExpanded takes the size that the document has with its aliases written
// out from the budget, without writing them out. It returns the node at which
// the budget ran out, if it did.
func (d *decoder) spendExpanded(root *yaml.Node) (culprit *yaml.Node) {
	sizes := map[*yaml.Node]int{}
	var measure func(n *yaml.Node) int
	measure = func(n *yaml.Node) int {
		size := len(n.Value) + 1
		if n.Kind == yaml.AliasNode {
			known := false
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
