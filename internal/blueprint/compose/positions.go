package compose

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// compose-go keeps no positions, so the files are also parsed for those alone.
type document struct {
	file string
	root *yaml.Node
}

func (d document) position(node *yaml.Node) string {
	return fmt.Sprintf("%s:%d:%d", d.file, node.Line, node.Column)
}

// A place is a path of keys in the project, such as services, web, ports.
type place []string

func (p place) at(keys ...string) place { return slices.Concat(p, keys) }

// locate returns where the most of a place is written. Of several files the last counts, as it overrides the others.
func (r *reader) locate(p place) string {
	best, deepest := r.files[0].Path, 1
	for _, d := range r.documents {
		node := d.root
		for depth, name := range p {
			var key *yaml.Node
			if key, node = entry(node, name); node == nil {
				break
			}
			if depth+1 >= deepest {
				best, deepest = d.position(key), depth+1
			}
		}
	}
	return best
}

// locateText returns where a value is first written.
func (r *reader) locateText(text string) string {
	if r.templates == nil {
		r.templates = map[string]string{}
		for _, d := range r.documents {
			walk(d.root, func(node *yaml.Node) {
				if strings.Contains(node.Value, "$") && r.templates[node.Value] == "" {
					r.templates[node.Value] = d.position(node)
				}
			})
		}
	}
	if position, found := r.templates[text]; found {
		return position
	}
	return r.files[0].Path
}

func walk(node *yaml.Node, visit func(*yaml.Node)) {
	visit(node)
	for _, inner := range node.Content {
		walk(inner, visit)
	}
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// entries yields the keys and values of a mapping, and then of those that it merges. Any other node has none.
func entries(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for queue := []*yaml.Node{node}; len(queue) > 0; queue = queue[1:] {
			if queue[0] == nil || queue[0].Kind != yaml.MappingNode {
				continue
			}
			for pair := range slices.Chunk(queue[0].Content, 2) {
				if pair[0].Value == "<<" {
					queue = append(queue, items(resolved(pair[1]))...)
				} else if !yield(pair[0], resolved(pair[1])) {
					return
				}
			}
		}
	}
}

// items returns those of a list. Any other node is a list of one.
func items(node *yaml.Node) (list []*yaml.Node) {
	switch {
	case node == nil:
		return nil
	case node.Kind != yaml.SequenceNode:
		return []*yaml.Node{node}
	}
	for _, item := range node.Content {
		list = append(list, resolved(item))
	}
	return list
}

func entry(node *yaml.Node, name string) (key, value *yaml.Node) {
	if index, err := strconv.Atoi(name); err == nil && node != nil && node.Kind == yaml.SequenceNode && index >= 0 && index < len(node.Content) {
		return node.Content[index], resolved(node.Content[index])
	}
	for key, value := range entries(node) {
		if key.Value == name {
			return key, value
		}
	}
	return nil, nil
}

func child(node *yaml.Node, name string) *yaml.Node {
	_, value := entry(node, name)
	return value
}
