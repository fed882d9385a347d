package blueprint

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
)

// Text returns a file's content as plain UTF-8, under the limits of a blueprint. Errors call it name.
func Text(data []byte, name string) ([]byte, error) {
	if len(data) > int(api.MaxBlueprintSize) {
		return nil, Errors{{File: name, Line: 1, Column: 1, Message: "the file is over the limit of 4 MiB; split it"}}
	}
	text := withoutBOM(data)
	if at := firstNonText(text); at >= 0 {
		line, column := position(text, at)
		return nil, Errors{{File: name, Line: line, Column: column, Message: fmt.Sprintf("the byte 0x%02x is not UTF-8 text; save the file as UTF-8, or as UTF-16 with a byte order mark", text[at])}}
	}
	return text, nil
}

// Documents parses YAML of another schema than a blueprint's, with the same limits and the same advice on its syntax.
func Documents(text []byte, name string) (roots []*yaml.Node, err error) {
	d := newDecoder(name, "")
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			d.failSyntax(text, err)
			return nil, d.errs
		}
		if culprit := d.spendExpanded(&document); culprit != nil {
			d.failAt(culprit.Line, culprit.Column, "aliases expand the file past the limit of 4 MiB; repeat less")
			return nil, d.errs
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
}
