package blueprint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/internal/blueprint"
)

// editorsSchema also checks the schema against that of its draft.
func editorsSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	text, err := blueprint.JSONSchema()
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("hostler.schema.json", document); err != nil {
		t.Fatal(err)
	}
	return compiler.MustCompile("hostler.schema.json")
}

// keysAsText does what an editor does with a key such as 1 or true.
func keysAsText(node *yaml.Node) {
	for at, child := range node.Content {
		if node.Kind == yaml.MappingNode && at%2 == 0 && child.ShortTag() != "!!merge" {
			child.Tag = "!!str"
		}
		keysAsText(child)
	}
}

func validate(schema *jsonschema.Schema, text []byte) (err error) {
	if !json.Valid(text) {
		var root yaml.Node
		if err := yaml.Unmarshal(text, &root); err != nil {
			return err
		}
		keysAsText(&root)
		var tree any
		if err := root.Decode(&tree); err != nil {
			return err
		}
		if text, err = json.Marshal(tree); err != nil {
			return err
		}
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return err
	}
	return schema.Validate(document)
}

func TestTheSchemaTakesEveryGoodFile(t *testing.T) {
	schema := editorsSchema(t)
	for _, pattern := range []string{"testdata/good/*.yaml", "testdata/good/*.json", "../../examples/*.yaml", "../../examples/*/*.yaml"} {
		paths, _ := filepath.Glob(pattern)
		checked := 0
		for _, path := range paths {
			text, err := os.ReadFile(path)
			_, refusal := blueprint.Load(path)
			if strings.Contains(path, "examples") && (strings.Contains(fmt.Sprint(refusal), "unknown key") || strings.Contains(filepath.Base(path), "compose")) {
				continue // it holds other settings; a blueprint may only lack the files that it names
			}
			if checked++; err == nil {
				err = validate(schema, text)
			}
			if err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
		if checked == 0 {
			t.Errorf("no blueprint is at %s", pattern)
		}
	}
}

func TestTheSchemaTakesShortFormsAndRefusesSlips(t *testing.T) {
	schema := editorsSchema(t)
	for keys, good := range map[string]bool{
		`publish: 80`: true, `publish: ["8080:80", {port: 53, protocol: UDP}]`: true, `command: ls`: true, `count: per-node`: true, `count: "3"`: true,
		`cpu: 500m, memory: 67108864`: true, `restart: false`: true, `restart: unless-stopped`: true, `init: yes`: true, `health: ~`: true, `x-note: [1]`: true,
		`env: {A: 1, B: true, C: {secret: c}, D: ~}`: true, `on: {rack: [r1, r2], disk: ssd}`: true, `ulimits: {nofile: 1024}`: true, `metrics: 9100`: true,
		`routes: {host: a.example.com, port: 80, tls: auto}`: true, `devices: example.com/fpga`: true, `build: .`: true,

		`replicas: 2`: false, `health: {htp: /}`: false, `publish: [{prot: 80}]`: false, `kind: pod`: false, `count: many`: false, `init: maybe`: false,
		`env: {A: {secrte: a}}`: false, `env: [A=1]`: false, `prepare: [make]`: false, `routes: {host: a.example.com, port: 80, tls: on}`: false,
	} {
		text := "name: a\nservices: {a: {image: a, " + keys + "}}"
		if err := validate(schema, []byte(text)); (err == nil) != good {
			t.Errorf("of {%s}, the schema says %v", keys, err)
		}
		if _, err := read(text); (err == nil) != good {
			t.Errorf("of {%s}, the reader says %v", keys, err)
		}
	}
	if err := validate(schema, []byte("partitions: [gpu]\ntenants: [ops, {name: eng, weight: 2, partitions: {gpu: {limit: {gpu: 1}}}}]")); err != nil {
		t.Error(err)
	}
}

// collectKeys gathers the descriptions of the keys below a schema, by their paths as keys.txt spells them.
func collectKeys(into map[string]string, s *jsonschema.Schema, prefix string) {
	if s.Ref != nil {
		collectKeys(into, s.Ref, prefix)
	}
	for _, form := range s.AnyOf {
		collectKeys(into, form, prefix)
	}
	if values, isMap := s.AdditionalProperties.(*jsonschema.Schema); isMap {
		collectKeys(into, values, prefix+"*.")
	}
	for key, value := range s.Properties {
		into[prefix+key] = value.Description
		collectKeys(into, value, prefix+key+".")
	}
}

func TestTheSchemaHasTheReadersKeys(t *testing.T) {
	stored, err := os.ReadFile("testdata/keys.txt")
	if err != nil {
		t.Fatal(err)
	}
	keys := map[string]string{}
	collectKeys(keys, editorsSchema(t), "")
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(path string) bool { return strings.HasSuffix(path, ".env.*.secret") }) // the fixture cannot find these
	if diff := cmp.Diff(strings.Fields(string(stored)), paths); diff != "" {
		t.Errorf("-the reader +the schema (after a new key, run `make fixtures`):\n%s", diff)
	}
	for path, meaning := range keys {
		if meaning == "" {
			t.Errorf("%s needs a doc tag in package api", path)
		}
	}
}
