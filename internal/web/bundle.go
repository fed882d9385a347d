package web

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	esbuild "github.com/evanw/esbuild/pkg/api"
)

//go:embed app third_party
var sources embed.FS

// libraries holds the file in third_party that each import stands for. scripts/vendor-web makes those.
var libraries = map[string]string{
	"preact": "preact.js", "preact/hooks": "preact.js", "preact/jsx-runtime": "preact.js",
	"openapi-fetch": "openapi-fetch.js", "@dagrejs/dagre": "dagre.js", "@novnc/novnc": "novnc.js",
	"uplot": "uplot.js", "uplot/dist/uPlot.min.css": "uplot.css",
	"@xterm/xterm": "xterm.js", "@xterm/addon-fit": "xterm.js", "@xterm/xterm/css/xterm.css": "xterm.css",
}

// An asset is a file that a browser fetches.
type asset struct {
	zipped []byte
	tag    string
}

func newAsset(content []byte) asset {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write(content) // to memory
	_ = w.Close()
	return asset{zipped.Bytes(), fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(content))}
}

// bundle compiles the embedded sources. The binary has esbuild for blueprints anyway, and so `go build` needs no
// other tool, and no compiled copy can fall behind its source.
func bundle() (map[string]asset, error) {
	result := esbuild.Build(esbuild.BuildOptions{
		EntryPoints: []string{"./app/main"}, EntryNames: "main", ChunkNames: "part-[hash]", Outdir: "/", AbsWorkingDir: "/",
		Bundle: true, Splitting: true, Format: esbuild.FormatESModule, MinifyWhitespace: true, MinifySyntax: true,
		JSX: esbuild.JSXAutomatic, JSXImportSource: "preact", TsconfigRaw: "{}", LogLevel: esbuild.LogLevelSilent,
		Plugins: []esbuild.Plugin{{Name: "embedded", Setup: func(build esbuild.PluginBuild) {
			build.OnResolve(esbuild.OnResolveOptions{Filter: "."}, resolve)
			build.OnLoad(esbuild.OnLoadOptions{Filter: "."}, load)
		}}},
	})
	if len(result.Errors) > 0 {
		return nil, errors.New(strings.Join(esbuild.FormatMessages(result.Errors, esbuild.FormatMessagesOptions{}), ""))
	}
	assets := map[string]asset{}
	for _, file := range result.OutputFiles {
		assets[path.Base(file.Path)] = newAsset(file.Contents)
	}
	for _, name := range []string{"app/icon.svg", "third_party/LICENSES.txt"} {
		content, err := sources.ReadFile(name)
		if err != nil {
			return nil, err
		}
		assets[path.Base(name)] = newAsset(content)
	}
	return assets, nil
}

func resolve(wanted esbuild.OnResolveArgs) (esbuild.OnResolveResult, error) {
	name := path.Join(path.Dir(wanted.Importer), wanted.Path)
	if file, isLibrary := libraries[wanted.Path]; isLibrary {
		name = "third_party/" + file
	}
	for _, ending := range []string{".tsx", ".ts", ""} {
		if _, err := fs.Stat(sources, name+ending); err == nil {
			return esbuild.OnResolveResult{Path: name + ending, Namespace: "web"}, nil
		}
	}
	return esbuild.OnResolveResult{}, fmt.Errorf("%s is neither a source nor a library", wanted.Path)
}

func load(file esbuild.OnLoadArgs) (esbuild.OnLoadResult, error) {
	loaders := map[string]esbuild.Loader{".tsx": esbuild.LoaderTSX, ".ts": esbuild.LoaderTS, ".js": esbuild.LoaderJS, ".css": esbuild.LoaderCSS}
	content, err := sources.ReadFile(file.Path)
	return esbuild.OnLoadResult{Contents: new(string(content)), Loader: loaders[path.Ext(file.Path)]}, err
}
