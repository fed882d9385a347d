package blueprint

import (
	"io"
	"regexp"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"
)

// WriteYAML writes a JSON document as YAML, with its keys in the same order.
func WriteYAML(w io.Writer, document []byte) error {
	root, err := parseJSON(document)
	if err != nil {
		return err
	}
	chooseStyles(root)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return err
	}
	return encoder.Close()
}

// notTextElsewhere matches a merge key, and what readers of YAML 1.1 take for a boolean or a number in base 60.
var notTextElsewhere = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?i:<<|yes|no|on|off|y|n|\d+(:[0-5]?\d)+)$`) })

// chooseStyles puts lists of short values on one line, and quotes what would not be read back as it is.
func chooseStyles(node *yaml.Node) {
	if node.Kind == yaml.SequenceNode {
		node.Style = yaml.FlowStyle
	}
	for _, child := range node.Content {
		chooseStyles(child)
		if child.Kind != yaml.ScalarNode || strings.Contains(child.Value, "\n") {
			node.Style = 0
		}
	}
	// Leading white space and the rarer line breaks do not survive a block scalar.
	if text := node.Value; notTextElsewhere().MatchString(text) ||
		strings.TrimLeft(text, " \t\n") != text || strings.ContainsAny(text, "\r\u0085\u2028\u2029\ufeff") {
		node.Style = yaml.DoubleQuotedStyle
	}
}
