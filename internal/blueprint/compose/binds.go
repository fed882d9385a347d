package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/blueprint"
)

// maxBindFiles bounds a directory that travels, each of whose files is a mount.
const maxBindFiles = 1000

// scratchSize is the room for new files in a directory that travels.
const scratchSize = 64 * api.MiB

var errTooLarge = fmt.Errorf("it is too large to travel with the blueprint, which takes 4 MiB in all and %d files of a directory", maxBindFiles)

// dataDirectory matches where databases keep what they write.
const dataDirectory = `^/(data|data/db|var/lib/[^/]+(/data)?)$`

// bind maps a path of the node to itself, and one of the client to files or a volume.
func (c *converter) bind(w *workload, m mount) {
	p, source := m.owner.place.at("volumes"), c.local(m.Source)
	if path.Base(m.Source) == "docker.sock" {
		c.fail(p, "it needs Docker's socket, and no Docker engine runs these containers; remove the service, or put it in a profile")
		return
	}
	if path.IsAbs(m.Source) {
		if put(&w.Volumes, m.Target, api.Mount{Host: path.Clean(m.Source), ReadOnly: m.ReadOnly}); within(c.dir, source) {
			c.warn(p, "%s is absolute, so it is looked for on the node; write it as a relative path to have it travel", m.Source)
		}
		return
	}
	cargo := cargo{converter: c, w: w, files: map[string]api.File{}}
	switch err := cargo.load(source, m.Target); {
	case errors.Is(err, fs.ErrNotExist) && m.Bind != nil && !bool(m.Bind.CreateHostPath):
		c.fail(p, "%s does not exist, and create_host_path is false; create it", source)
	case errors.Is(err, fs.ErrNotExist):
		c.bindVolume(w, m, "does not exist")
	case errors.Is(err, errTooLarge) && w.Build != nil && within(w.Build.Context, source):
		c.warn(p, "%s is not mounted: %v. %s has what the build put there", m.Source, err, m.Target)
	case errors.Is(err, errTooLarge):
		c.fail(p, "%s: %v; put it in the image, or in a named volume with `hostler volume import`, or bind an absolute path of the node", m.Source, err)
	case err != nil:
		c.fail(p, "cannot read %s: %v", source, err)
	case cargo.directory && cargo.isEmpty():
		c.bindVolume(w, m, "is empty")
	case cargo.directory && !m.ReadOnly && regexp.MustCompile(dataDirectory).MatchString(m.Target):
		c.fail(p, "%s would travel as read-only files, and what is written to %s would be lost; use a named volume and `hostler volume import`, or add :ro", m.Source, m.Target)
	default:
		c.carry(w, m, cargo)
	}
}

func (c *converter) carry(w *workload, m mount, cargo cargo) {
	p := m.owner.place.at("volumes")
	for target, file := range cargo.files {
		put(&w.Files, target, file)
	}
	if c.room -= cargo.size; cargo.directory {
		// A bind hides what the image has in the directory, such as a default configuration.
		put(&w.Tmpfs, m.Target, api.Tmpfs{Size: scratchSize, Mode: map[bool]string{true: "0755"}[m.ReadOnly], Exec: true})
	}
	if !m.ReadOnly {
		c.warn(p, "%s travels as a read-only copy, and nothing written to %s is kept; add :ro if that will do, or use a named volume", m.Source, m.Target)
	}
	if skipped := cargo.skipped; len(skipped) > 0 {
		c.warn(p, "only the files of %s travel, without %s", m.Source, strings.Join(skipped[:min(len(skipped), 10)], ", ")+map[bool]string{true: ", …"}[len(skipped) > 10])
	}
}

// bindVolume stands in for a directory that Docker would make. All that bind one path share the volume.
func (c *converter) bindVolume(w *workload, m mount, why string) {
	p, source := m.owner.place.at("volumes"), path.Clean(filepath.ToSlash(m.Source))
	name := label(api.BindVolumePrefix + cmp.Or(label(source), "project"))
	c.claim(p, "volume", name, source)
	c.blueprint.Volumes[name] = api.VolumeSpec{}
	put(&w.Volumes, m.Target, api.Mount{Volume: name, ReadOnly: m.ReadOnly})
	c.warn(p, "%s %s, so %s is a directory on the volume %s", m.Source, why, m.Target, name)
}

func within(dir, file string) bool {
	relative, err := filepath.Rel(dir, file)
	return err == nil && filepath.IsLocal(relative)
}

// A cargo is the files of one bind, by their paths in the instance.
type cargo struct {
	*converter
	w         *workload
	directory bool
	files     map[string]api.File
	size      int64
	skipped   []string
}

// isEmpty overlooks the files that only keep a directory in Git.
func (c *cargo) isEmpty() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(c.files)), func(name string) bool {
		return !slices.Contains([]string{".gitkeep", ".keep", ".gitignore"}, path.Base(name))
	})
}

func (c *cargo) load(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if c.directory = info.IsDir(); !c.directory {
		return c.add(source, target, info)
	}
	// A link that leads out would, in a container, not lead to the client's file.
	root, err := os.OpenRoot(source)
	if err != nil {
		return err
	}
	defer root.Close()
	seen := 0
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if seen++; seen > maxBindFiles {
			return errTooLarge
		}
		to := path.Join(target, name)
		switch info, err := root.Stat(name); {
		case c.w.hasMountAt(to), entry.IsDir() && entry.Name() == ".git":
			return map[bool]error{true: fs.SkipDir}[entry.IsDir()]
		case err == nil && info.Mode().IsRegular() && !c.maySetSecrets(filepath.Join(source, name)):
			return c.add(filepath.Join(source, name), to, info)
		case !entry.IsDir():
			c.skipped = append(c.skipped, name)
		default:
			if inner, _ := fs.ReadDir(root.FS(), name); len(inner) == 0 {
				c.skipped = append(c.skipped, name+"/")
			}
		}
		return nil
	})
}

func (w *workload) hasMountAt(target string) bool {
	_, tmpfs := w.Tmpfs[target]
	_, file := w.Files[target]
	_, volume := w.Volumes[target]
	return tmpfs || file || volume
}

func (c *cargo) add(source, target string, info fs.FileInfo) error {
	file := api.File{Secret: c.secretIn(source)}
	if file.Secret == "" {
		content, err := readAtMost(source, c.room-c.size)
		if err != nil {
			return err
		}
		file, c.size = blueprint.FileOf(content), c.size+int64(len(content))
	}
	file.Mode = fmt.Sprintf("%04o", info.Mode().Perm())
	c.files[target] = file
	return nil
}

// maySetSecrets reports whether a file is an env file from which a secret's value may come.
func (c *converter) maySetSecrets(file string) bool {
	return slices.Contains(c.envFiles, file) &&
		slices.ContainsFunc(slices.Collect(maps.Values(c.project.Secrets)), func(s types.SecretConfig) bool { return s.Environment != "" })
}

// secretIn declares and returns the secret whose file this is, if any, so that a bind does not put its value into the blueprint.
func (c *converter) secretIn(file string) string {
	for _, key := range slices.Sorted(maps.Keys(c.project.Secrets)) {
		if source := c.project.Secrets[key].File; source != "" && c.local(source) == file {
			c.blueprint.Secrets[key] = api.SecretSource{Path: file}
			return key
		}
	}
	return ""
}

func readAtMost(name string, limit int64) ([]byte, error) {
	content, err := blueprint.ReadRegular(name, int(limit)+1)
	if err == nil && int64(len(content)) > limit {
		return nil, errTooLarge
	}
	return content, err
}
