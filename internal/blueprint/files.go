package blueprint

import (
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hostler/hostler/api"
)

func (v *value) files() map[string]api.File {
	files := map[string]api.File{}
	for _, entry := range v.entries("a mapping from absolute paths to files") {
		files[entry.name] = entry.file()
	}
	return files
}

func (v *value) file() (f api.File) {
	const want = "one source, like {path: ./app.conf} or {text: …}"
	sources := map[string]api.File{}
	v.object(want, keys{
		"path": func(v *value) { sources["path"] = v.localFile() },
		"text": func(v *value) { sources["text"] = api.File{Text: v.text()} },
		"base64": func(v *value) {
			content, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(v.text()), ""))
			if err != nil {
				v.fail(`%v; use "text" for plain content`, err)
			}
			sources["base64"] = FileOf(content)
		},
		"mode":   func(v *value) { f.Mode = v.text() },
		"secret": func(v *value) { sources["secret"] = api.File{Secret: v.secretName()} },
	})
	if (v.has("secret") || v.has("base64")) && sources["text"].Text == "" {
		delete(sources, "text") // as render prints it
	}
	for _, source := range sources {
		f.Text, f.Base64, f.Secret = source.Text, source.Base64, source.Secret
	}
	lost := func(source string) bool { return v.lost([]string{source}) }
	if len(sources) > 1 {
		v.failOn(v.key, "a file has one source; keep one of %s", strings.Join(slices.Sorted(maps.Keys(sources)), " and "))
	} else if len(sources) == 0 && !slices.ContainsFunc([]string{"path", "text", "base64", "secret"}, lost) {
		v.failOn(v.key, "the file has no content; give %s", want)
	}
	return f
}

// localPath returns an absolute one, so that what render prints means the same anywhere.
func (v *value) localPath() string {
	path := v.pathText()
	if path != "" && !filepath.IsAbs(path) {
		path, _ = filepath.Abs(filepath.Join(v.d.dir, path))
	}
	return path
}

// localFile reads the file that the value names, byte for byte.
func (v *value) localFile() api.File {
	path := v.pathText()
	if v.unread || v.d.budget < 0 {
		return api.File{}
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(v.d.dir, path)
	}
	content, err := ReadRegular(path, v.d.budget+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, fs.ErrNotExist) {
		v.fail("cannot read %s: %v; paths are relative to the blueprint's directory", path, err)
	} else if err != nil {
		v.fail("cannot read %s: %v; name a file that you can read", path, err)
	} else if v.d.budget -= len(content); v.d.budget < 0 {
		v.fail("with %s, the blueprint and its files pass the limit of 4 MiB; put large files in the image", path)
		return api.File{}
	}
	return FileOf(content)
}

// ReadRegular returns at most limit bytes of a regular file.
func ReadRegular(path string, limit int) ([]byte, error) {
	// Opening a pipe or a device could wait for ever.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

// FileOf returns a file with some content, as text if it is that.
func FileOf(content []byte) api.File {
	if utf8.Valid(content) {
		return api.File{Text: string(content)}
	}
	return api.File{Base64: content}
}
