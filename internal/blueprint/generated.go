package blueprint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hostler/hostler/api"
)

// An Origin is a place in a script.
type Origin struct {
	File         string
	Line, Column int
}

// Fault returns an error at the place.
func (o Origin) Fault(format string, args ...any) Error {
	return Error{File: o.File, Line: o.Line, Column: o.Column, Message: fmt.Sprintf(format, args...)}
}

// ReadGenerated is ReadFile for the JSON that a script has made. Each of its lines has an
// origin, which errors give in place of the line, and the paths in it may not leave dir.
func ReadGenerated(document []byte, origins []Origin, dir string) (File, error) {
	return decode(bytes.NewReader(document), origins[0].File, dir, func(root *value) (File, []api.FieldError) {
		root.d.origins = origins
		file, faults := root.content()
		return file, append(faults, dockerfilesInside(file.Blueprint, dir)...)
	})
}

// placed moves a fault in a generated document to its origin.
func (d *decoder) placed(fault Error) Error {
	if fault.Line < 1 || fault.Line > len(d.origins) {
		return fault
	}
	return d.origins[fault.Line-1].Fault("%s", fault.Message)
}

// Locate gives positions to faults that were found in the file after it was read.
func (f File) Locate(faults []api.FieldError) error {
	if len(faults) == 0 {
		return nil
	}
	if f.source == nil {
		return api.Invalid("blueprint "+f.Blueprint.Name, faults)
	}
	d := newDecoder(f.source.file, f.source.dir)
	d.root, d.origins = f.source.root, f.source.origins
	for _, fault := range faults {
		d.report(fault)
	}
	return d.errs.sorted()
}

// pathText returns the path on the client that the value names, and refuses one that takes a script out of its directory.
func (v *value) pathText() string {
	path := v.text()
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		if home, err := os.UserHomeDir(); err == nil {
			path = filepath.Join(home, rest)
		}
	}
	if v.d.origins == nil || v.unread {
		return path
	}
	if err := checkInside(v.d.dir, path); err != nil {
		v.fail("%v", err)
		return ""
	}
	return path
}

// dockerfilesInside covers the one path that is relative to another.
func dockerfilesInside(b api.Blueprint, dir string) (faults []api.FieldError) {
	for name, workload := range b.Workloads() {
		build := workload.Build
		if build == nil || build.Context == "" || build.Text != "" {
			continue
		}
		path := cmp.Or(build.File, "Dockerfile")
		if !filepath.IsAbs(path) {
			path = filepath.Join(build.Context, path)
		}
		if err := checkInside(dir, path); err != nil {
			faults = append(faults, api.FieldError{Path: []string{workload.Section(), name, "build", "dockerfile"}, Message: err.Error()})
		}
	}
	return faults
}

// checkInside refuses a path, absolute or relative to dir, that leaves dir by its name or by a link. It need not exist.
func checkInside(dir, path string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	inside := filepath.Clean(path)
	if filepath.IsAbs(path) {
		// Cleaning could hide a way out, for link/.. is the parent of the link's target.
		if inside, err = filepath.Rel(dir, path); path != filepath.Clean(path) {
			return fmt.Errorf("%s is absolute; name it relative to the script's directory", path)
		}
	}
	if err != nil || !filepath.IsLocal(inside) {
		return fmt.Errorf("%s is outside the script's directory, which a script may not leave; move it there", path)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Stat(inside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use %s: %w; a symbolic link must be relative, and stay in the script's directory", path, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// ReadSource returns the text of a script, or of what it imports, from inside dir.
func ReadSource(dir, path string) (string, error) {
	if err := checkInside(dir, path); err != nil {
		return "", err
	}
	data, err := ReadRegular(filepath.Join(dir, path), int(api.MaxBlueprintSize)+1)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	if len(data) > int(api.MaxBlueprintSize) {
		return "", fmt.Errorf("%s is over the limit of 4 MiB; put large files in the image", path)
	}
	text := withoutBOM(data)
	if at := firstNonText(text); at >= 0 {
		line, _ := position(text, at)
		return "", fmt.Errorf("the byte 0x%02x on line %d of %s is not UTF-8 text; save the file as UTF-8, or as UTF-16 with a byte order mark", text[at], line, path)
	}
	return string(text), nil
}
