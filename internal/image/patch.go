//go:build linux

package image

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
)

// What a directory in layers/ may hold. A patch that changes nothing has neither.
const (
	rootName  = "root"
	needsName = "needs.json"
)

// needs is what a layer takes from those below it. These differ from image to image,
// so the shared layer stays as it is, and a small patch layer goes on top of it.
type needs struct {
	// Dirs have no entry of their own, and so keep the owner and mode that they had.
	Dirs map[string]bool `json:"dirs,omitempty"`
	// Links maps hard links to their targets in lower layers.
	Links map[string]string `json:"links,omitempty"`
}

// patchPaths names the patch of each layer, after all the layers up to it.
func (s *Store) patchPaths(r record) (paths []string) {
	chain := sha256.New()
	for _, l := range r.Layers {
		chain.Write([]byte(l.DiffID.Hex))
		paths = append(paths, s.path("layers", "patch-"+digestOf(chain).Hex))
	}
	return paths
}

// unpackedPaths lists all that an image may have in layers/.
func (s *Store) unpackedPaths(r stored) []string {
	paths := append(s.patchPaths(r.record), s.derivedDir(r.digest))
	for _, l := range r.Layers {
		paths = append(paths, s.layerPath(l))
	}
	return paths
}

// stack returns the directories that make up an image, lowest first. It makes the patches that are missing.
func (s *Store) stack(r record) (dirs []string, err error) {
	for i, patch := range s.patchPaths(r) {
		l := r.Layers[i]
		root := filepath.Join(s.layerPath(l), rootName)
		needsPatch := exists(filepath.Join(s.layerPath(l), needsName))
		if needsPatch && !exists(patch) {
			if err := s.makePatch(patch, s.layerPath(l), dirs); err != nil {
				return nil, fmt.Errorf("layer %.19s: %w", l.Digest, s.explainFull(err))
			}
		}
		if isOpaque(root) { // overlayfs ignores that mark on a layer's root
			dirs = nil
		}
		if dirs = append(dirs, root); needsPatch && exists(filepath.Join(patch, rootName)) {
			dirs = append(dirs, filepath.Join(patch, rootName))
		}
	}
	if len(dirs) > maxLayers {
		return nil, fmt.Errorf("it unpacks to %d layers, over the limit of %d", len(dirs), maxLayers)
	}
	return dirs, nil
}

func (s *Store) makePatch(patch, layerDir string, below []string) error {
	wanted, err := atomicfile.Load[needs](filepath.Join(layerDir, needsName))
	if err != nil {
		return err
	}
	sources, err := wanted.sources(filepath.Join(layerDir, rootName), below)
	if err != nil {
		return err
	}
	if len(sources) == 0 {
		return os.MkdirAll(patch, 0o700)
	}
	return s.build(patch, func(dir string) error {
		for _, name := range slices.Sorted(maps.Keys(sources)) {
			place, to := copyDirectory, filepath.Join(dir, rootName, name)
			if _, isLink := wanted.Links[name]; isLink {
				place = os.Link
			}
			if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), place(sources[name], to)); err != nil {
				return err
			}
		}
		return nil
	})
}

// sources maps each name in the patch to the file or directory that it is made from.
// All of them are reached through real directories of own, so none leads through a link.
func (n needs) sources(own string, below []string) (map[string]string, error) {
	sources, all := map[string]string{}, append(slices.Clone(below), own)
	for name := range n.Dirs {
		if found := lookup(all, name); len(found) > 1 && found[0] == filepath.Join(own, name) && !sameAccess(found[0], found[1]) {
			sources[name] = found[1]
		}
	}
	for name, target := range n.Links {
		found := lookup(below, target)
		if _, isLink := n.Links[target]; len(found) == 0 && !isLink {
			found = lookup([]string{own}, target) // it was written by way of a symbolic link
		}
		if len(found) == 0 || isDir(found[0]) {
			return nil, fmt.Errorf("the hard link %q leads to %q, which is not a file in the image", name, target)
		}
		if place := lookup([]string{own}, name); len(place) == 0 || isDir(place[0]) {
			return nil, fmt.Errorf("the hard link %q is not in a directory of its layer", name)
		}
		sources[name] = found[0]
	}
	for _, name := range slices.Collect(maps.Keys(sources)) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			sources[dir] = cmp.Or(sources[dir], filepath.Join(own, dir))
		}
	}
	return sources, nil
}

// lookup finds name as overlayfs would, but follows no link. It returns
// the one file, or each of the directories that are merged, highest first.
func lookup(layers []string, name string) []string {
	found := slices.Clone(layers)
	slices.Reverse(found)
	for part := range strings.SplitSeq(name, "/") {
		dirs := found
		found = nil
		for _, dir := range dirs {
			if !isDir(dir) {
				return nil
			}
			child := filepath.Join(dir, part)
			info, err := os.Lstat(child)
			if err == nil && (info.IsDir() || len(found) == 0 && !isWhiteout(info)) {
				found = append(found, child)
			}
			if err == nil && !info.IsDir() || isOpaque(dir) {
				break
			}
		}
	}
	return found
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func isWhiteout(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.Mode()&fs.ModeCharDevice != 0 && stat.Rdev == 0
}

func isOpaque(dir string) bool {
	value := []byte{0}
	_, err := unix.Lgetxattr(dir, "trusted.overlay.opaque", value)
	return err == nil && value[0] == 'y'
}

func sameAccess(a, b string) bool {
	var x, y unix.Stat_t
	return unix.Lstat(a, &x) == nil && unix.Lstat(b, &y) == nil &&
		x.Mode == y.Mode && x.Uid == y.Uid && x.Gid == y.Gid && maps.Equal(attributesOf(a), attributesOf(b))
}

func attributesOf(file string) map[string]string {
	if size, _ := unix.Llistxattr(file, nil); size <= 0 {
		return nil
	}
	attributes, buffer := map[string]string{}, make([]byte, 64<<10) // the kernel's limit on a list, and on a value
	size, _ := unix.Llistxattr(file, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(file, name, buffer); err == nil && belongsToImage(name) {
			attributes[name] = string(buffer[:size])
		}
	}
	return attributes
}

// copyDirectory makes an empty directory with the owner, mode and attributes of another.
func copyDirectory(from, to string) error {
	var stat unix.Stat_t
	if err := errors.Join(unix.Lstat(from, &stat), os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	err := errors.Join(os.Lchown(to, int(stat.Uid), int(stat.Gid)), unix.Chmod(to, stat.Mode&0o7777))
	for name, value := range attributesOf(from) {
		err = errors.Join(err, unix.Lsetxattr(to, name, []byte(value), 0))
	}
	return err
}
