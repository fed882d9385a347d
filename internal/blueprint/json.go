package blueprint

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// A jsonParser reads JSON into the tree that YAML is read into, positions included.
type jsonParser struct {
	text   []byte
	tokens *json.Decoder
	// line and column are those of offset, which only moves forward.
	offset, line, column int
}

func parseJSON(text []byte) (*yaml.Node, error) {
	p := jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1, column: 1}
	p.tokens.UseNumber()
	return p.node()
}

func (p *jsonParser) node() (*yaml.Node, error) {
	p.seekToken()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Column: p.column}
	token, err := p.tokens.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case string:
		node.Tag, node.Value = "!!str", token
	case json.Delim:
		node.Kind = yaml.MappingNode
		if token == '[' {
			node.Kind = yaml.SequenceNode
		}
		for p.tokens.More() {
			child, err := p.node()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.tokens.Token()
	case nil:
		node.Tag, node.Value = "!!null", "null"
	default:
		node.Value = string(p.text[p.offset:p.tokens.InputOffset()])
	}
	return node, err
}

// seekToken moves to the start of the next token.
func (p *jsonParser) seekToken() {
	for p.offset < len(p.text) {
		r, size := utf8.DecodeRune(p.text[p.offset:])
		if p.offset >= int(p.tokens.InputOffset()) && !strings.ContainsRune(" \t\r\n,:", r) {
			return
		}
		p.offset, p.column = p.offset+size, p.column+1
		if r == '\n' {
			p.line, p.column = p.line+1, 1
		}
	}
}
