package script

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/dop251/goja/file"

	esbuild "github.com/evanw/esbuild/pkg/api"
	"github.com/go-sourcemap/sourcemap"

	"github.com/hostler/hostler/internal/blueprint"
)

const (
	// namespace keeps esbuild off the disk, where it would look for package.json and tsconfig.json in every parent directory.
	namespace = "script"
	// exportsName is the variable in which the bundle leaves the script's exports.
	exportsName = "__hostlerExports"
)

// A bundle is a script and all that it imports, as one piece of plain JavaScript.
type bundle struct {
	dir, code string
	places    *sourcemap.Consumer
}

func newBundle(start blueprint.Origin) (*bundle, blueprint.Errors) {
	b := &bundle{dir: filepath.Dir(start.File)}
	result := esbuild.Build(esbuild.BuildOptions{
		EntryPoints: []string{"./" + filepath.Base(start.File)},
		Outfile:     "bundle.js",
		Bundle:      true,
		Format:      esbuild.FormatIIFE,
		GlobalName:  exportsName,
		Platform:    esbuild.PlatformNeutral,
		Target:      esbuild.ES2020,
		Supported:   map[string]bool{"async-generator": false, "for-await": false, "dynamic-import": false},
		Sourcemap:   esbuild.SourceMapExternal,
		LogOverride: map[string]esbuild.LogLevel{"duplicate-object-key": esbuild.LogLevelError}, // as in YAML
		Plugins: []esbuild.Plugin{{Name: namespace, Setup: func(build esbuild.PluginBuild) {
			build.OnResolve(esbuild.OnResolveOptions{Filter: ".*"}, b.resolve)
			build.OnLoad(esbuild.OnLoadOptions{Filter: ".*"}, load)
		}}},
	})
	var faults blueprint.Errors
	for _, message := range result.Errors {
		place := start
		if at := message.Location; at != nil {
			place = blueprint.Origin{File: b.fileName(at.File), Line: at.Line, Column: len([]rune(at.LineText[:min(at.Column, len(at.LineText))])) + 1}
		}
		faults = append(faults, place.Fault("%s", strings.ReplaceAll(message.Text, `"`+namespace+":", `"`)))
	}
	for _, file := range result.OutputFiles {
		var err error
		if filepath.Ext(file.Path) != ".map" {
			b.code = string(file.Contents)
		} else if b.places, err = sourcemap.Parse("", file.Contents); err != nil {
			b.places = nil // a script without code has no places
		}
	}
	return b, faults
}

func (b *bundle) fileName(source string) string {
	return filepath.Join(b.dir, strings.TrimPrefix(source, namespace+":"))
}

// resolve finds an import as TypeScript does, where the extension may be left out and .js may mean .ts.
func (b *bundle) resolve(args esbuild.OnResolveArgs) (found esbuild.OnResolveResult, err error) {
	switch {
	case args.Path == "hostler":
		return found, errors.New(`"hostler" holds only types; write "import type" in TypeScript, and use JSDoc in JavaScript`)
	case !strings.HasPrefix(args.Path, "./") && !strings.HasPrefix(args.Path, "../"):
		return found, fmt.Errorf(`cannot import %q: a script has no packages, network or system; import a file in its directory, like "./redis.ts"`, args.Path)
	}
	name := path.Join(path.Dir(args.Importer), args.Path)
	candidates := []string{name + ".ts", name + ".js", name + "/index.ts", name + "/index.js"}
	if Is(name) || path.Ext(name) == ".json" {
		candidates = []string{name, strings.TrimSuffix(name, ".js") + ".ts"}
	}
	for _, candidate := range candidates {
		text, err := blueprint.ReadSource(b.dir, candidate)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return found, err
		default:
			return esbuild.OnResolveResult{Path: candidate, Namespace: namespace, PluginData: text}, nil
		}
	}
	return found, fmt.Errorf("cannot import %q: there is no such script or JSON file; imports are relative to the file that has them", args.Path)
}

func load(args esbuild.OnLoadArgs) (esbuild.OnLoadResult, error) {
	text, resolved := args.PluginData.(string)
	if !resolved {
		return esbuild.OnLoadResult{}, errors.New("an import must name one file, in quotes")
	}
	loader := esbuild.LoaderJS
	switch strings.ToLower(path.Ext(args.Path)) {
	case ".json":
		return esbuild.OnLoadResult{Contents: &text, Loader: esbuild.LoaderJSON}, nil
	case ".ts", ".mts":
		loader = esbuild.LoaderTS
	}
	// esbuild would read the file that the last such comment names, wherever it is.
	if strings.Contains(text, "sourceMappingURL") {
		text += "\n//# sourceMappingURL=none:"
	}
	return esbuild.OnLoadResult{Contents: &text, Loader: loader}, nil
}

// origin returns the source of a position in the code, unless esbuild has added what is there.
func (b *bundle) origin(at file.Position) (blueprint.Origin, bool) {
	if b.places == nil {
		return blueprint.Origin{}, false
	}
	source, _, line, column, ok := b.places.Source(at.Line, at.Column-1)
	return blueprint.Origin{File: b.fileName(source), Line: line, Column: column + 1}, ok
}
