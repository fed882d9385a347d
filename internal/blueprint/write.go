package blueprint

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

// WriteYAML writes a JSON document as YAML, with its keys in the same order.
func WriteYAML(w io.Writer, document []byte) error {
	tokens := json.NewDecoder(bytes.NewReader(document))
	tokens.UseNumber()
	root, err := nodeFrom(tokens)
	if err != nil {
		return err
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return err
	}
	return encoder.Close()
}

func nodeFrom(tokens *json.Decoder) (*yaml.Node, error) {
	token, err := tokens.Token()
	if err != nil {
		return nil, err
	}
	delimiter, isCollection := token.(json.Delim)
	if !isCollection {
		return scalarFrom(token)
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	if delimiter == '[' {
		node.Kind, node.Style = yaml.SequenceNode, yaml.FlowStyle
	}
	for tokens.More() {
		child, err := nodeFrom(tokens)
		if err != nil {
			return nil, err
		}
		if child.Kind != yaml.ScalarNode || strings.Contains(child.Value, "\n") {
			node.Style = 0
		}
		node.Content = append(node.Content, child)
	}
	_, err = tokens.Token()
	return node, err
}

func scalarFrom(token json.Token) (*yaml.Node, error) {
	text, isText := token.(string)
	if !isText {
		plain, err := json.Marshal(token)
		return &yaml.Node{Kind: yaml.ScalarNode, Value: string(plain)}, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	// Leading white space and the rarer line breaks do not survive a block scalar.
	if text == "<<" || strings.TrimLeft(text, " \t\n") != text || strings.ContainsAny(text, "\r\u0085\u2028\u2029\ufeff") {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node, nil
}
