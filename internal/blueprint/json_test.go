package blueprint

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"github.com/hostler/hostler/internal/fuzz"
)

// The tree holds what encoding/json reads, and each node's position is where that value begins.
func FuzzJSON(f *testing.F) {
	texts := fuzz.Text(`{"name": "shop", "services": {"web": {"count": 2, "cpu": -1.5e3}}}`, "[true,false,null,\r\n\t[],{}, \"é\\ud83d\\ude00\\n\", 0]", `{"a":{"a":[1,"é:,"]},"a":"b"}`)
	fuzz.Run(f, 3000, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		if !json.Valid([]byte(text)) || !utf8.ValidString(text) {
			return // it is not asked
		}
		root, err := parseJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		var valueOf func(*yaml.Node) any
		valueOf = func(node *yaml.Node) (value any) {
			list, mapping := []any{}, map[string]any{}
			for i, child := range node.Content {
				if list = append(list, valueOf(child)); i%2 == 1 {
					mapping[node.Content[i-1].Value] = list[i]
				}
			}
			switch {
			case node.Kind == yaml.MappingNode:
				value = mapping
			case node.Kind == yaml.SequenceNode:
				value = list
			case node.Tag == "!!str":
				value = node.Value
			default:
				value = firstValue(node.Value)
			}
			there := string([]rune(strings.SplitAfterN(text, "\n", node.Line)[node.Line-1])[node.Column-1:])
			if !reflect.DeepEqual(value, firstValue(there)) || strings.TrimLeft(there, " \t\r\n") != there {
				t.Fatalf("%#v is said to be at %q", value, there)
			}
			return value
		}
		if got := valueOf(root); !reflect.DeepEqual(got, firstValue(text)) {
			t.Fatalf("got %#v", got)
		}
	})
}

func firstValue(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	return value
}
