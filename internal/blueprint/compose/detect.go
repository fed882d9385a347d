package compose

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// Is tells a Compose file from a blueprint, by the keys that only one of them has.
// Where it has both kinds or neither, its name or a version decides, and then that a blueprint must name itself.
func Is(file File) bool {
	words := strings.FieldsFunc(strings.ToLower(filepath.Base(file.Path)), func(r rune) bool { return strings.ContainsRune(".-_", r) })
	named := slices.Contains(words, "compose") && slices.Contains([]string{"yaml", "yml", "json"}, words[len(words)-1])
	root := firstDocument(file)
	ours, theirs := dialects(root)
	if ours != theirs {
		return theirs
	}
	return named || child(root, "version") != nil || !ours && child(root, "name") == nil && child(root, "services") != nil
}

// Overrides reports whether a file that follows a Compose file belongs to it, as any YAML does that has no key of a blueprint's.
func Overrides(file File) bool {
	ours, _ := dialects(firstDocument(file))
	return Is(file) || !ours && slices.Contains([]string{".yaml", ".yml"}, filepath.Ext(file.Path))
}

// firstDocument returns nil for a file that is not YAML, which its reader will explain.
func firstDocument(file File) *yaml.Node {
	text, _ := blueprint.Text(file.Content, file.Path)
	if roots, _ := blueprint.Documents(text, file.Path); len(roots) > 0 {
		return roots[0]
	}
	return nil
}

// dialects reports whether a document has keys that only a blueprint has, and ones that only Compose has.
func dialects(root *yaml.Node) (ours, theirs bool) {
	weigh := func(mapping *yaml.Node, native, foreign map[string]bool) {
		for key := range entries(mapping) {
			ours, theirs = ours || native[key.Value] && !foreign[key.Value], theirs || foreign[key.Value] && !native[key.Value]
		}
	}
	top := keysOf("yaml", reflect.TypeFor[types.Project]())
	top["version"], top["include"] = true, true
	weigh(root, keysOf("json", reflect.TypeFor[api.Blueprint](), reflect.TypeFor[api.Tenancy]()), top)
	for _, section := range []string{"services", "jobs"} {
		for _, workload := range entries(child(root, section)) {
			weigh(workload, workloadKeys(), composeServiceKeys())
			if volumes := child(workload, "volumes"); volumes != nil {
				ours, theirs = ours || volumes.Kind == yaml.MappingNode, theirs || volumes.Kind == yaml.SequenceNode
			}
		}
	}
	return ours, theirs
}

// The keys of a blueprint's services and jobs, and those of Compose's services.
var (
	workloadKeys = sync.OnceValue(func() map[string]bool {
		return keysOf("json", reflect.TypeFor[api.Service](), reflect.TypeFor[api.Job]())
	})
	composeServiceKeys = sync.OnceValue(func() map[string]bool { return keysOf("yaml", reflect.TypeFor[types.ServiceConfig]()) })
)

// keysOf returns the names that a tag gives to the fields of structs.
func keysOf(tag string, structs ...reflect.Type) map[string]bool {
	keys := map[string]bool{}
	for _, t := range structs {
		for _, field := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(field.Tag.Get(tag), ","); key != "" {
				keys[key] = true
			}
		}
	}
	return keys
}
