//go:build linux

package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/hostler/hostler/api"
)

// An archiveFile is a tar whose entries can be read in any order, without extracting them.
type archiveFile struct {
	file    *os.File
	whole   v1.Descriptor
	entries map[string]archiveEntry
}

type archiveEntry struct {
	offset, size int64
	// link is the entry that this one stands for. Docker archives link a repeated layer to its first copy.
	link string
}

func openArchive(name string, whole v1.Descriptor) (*archiveFile, error) {
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	a := &archiveFile{file: file, whole: whole, entries: map[string]archiveEntry{}}
	if err := a.index(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return a, nil
}

func (a *archiveFile) index() error {
	for reader := tar.NewReader(a.file); ; {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF) && len(a.entries) > 0:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("it is empty")
		case err != nil && len(a.entries) == 0:
			return errors.New("it is not a tar archive; give an OCI or Docker archive, a root directory, or a tar of one")
		case err != nil:
			return fmt.Errorf("the archive is truncated or damaged: %w", err)
		}
		name := path.Clean("/" + header.Name)[1:]
		entry := archiveEntry{size: header.Size}
		entry.offset, _ = a.file.Seek(0, io.SeekCurrent)
		switch header.Typeflag {
		case tar.TypeSymlink:
			entry.link = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			entry.link = path.Clean(header.Linkname)
		}
		if name != "" {
			a.entries[name] = entry
		}
	}
}

func (a *archiveFile) has(name string) bool {
	_, ok := a.entries[name]
	return ok
}

func (a *archiveFile) open(name string) (io.Reader, error) {
	entry, ok := a.entries[path.Clean(name)]
	if ok && entry.link != "" {
		entry, ok = a.entries[entry.link]
	}
	if !ok {
		return nil, fmt.Errorf("the archive is incomplete: it lacks %s", name)
	}
	return io.NewSectionReader(a.file, entry.offset, entry.size), nil
}

func decodeEntry[T any](a *archiveFile, name string) (value T, err error) {
	content, err := a.open(name)
	if err != nil {
		return value, err
	}
	if value, err = decode[T](content); err != nil {
		return value, fmt.Errorf("the archive's %s is damaged: %w", name, err)
	}
	return value, nil
}

func (im *importer) stageEntry(a *archiveFile, name string) (v1.Descriptor, error) {
	content, err := a.open(name)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return im.stage(content)
}

// choose picks the image to import: the only one, or the one with the wanted name.
func choose[T any](images []T, wanted string, namesOf func(T) []string) (chosen T, err error) {
	if len(images) == 1 {
		return images[0], nil
	}
	var all []string
	wanted = api.CanonicalImageName(wanted)
	for _, image := range images {
		for _, name := range namesOf(image) {
			if name == "" {
				continue
			}
			// An OCI archive may give the tag alone.
			if api.CanonicalImageName(name) == wanted || strings.HasSuffix(wanted, ":"+name) {
				return image, nil
			}
			all = append(all, name)
		}
	}
	if len(images) == 0 {
		return chosen, fmt.Errorf("the archive holds no image for %s", platform)
	}
	return chosen, fmt.Errorf("the archive holds %d images (%s); import it under one of their names", len(images), strings.Join(all, ", "))
}

type dockerImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// isDockerArchive looks inside, because a root directory may have a manifest.json of its own.
func (a *archiveFile) isDockerArchive() bool {
	images, err := decodeEntry[[]dockerImage](a, "manifest.json")
	return err == nil && len(images) > 0 && images[0].Config != ""
}

func (im *importer) fromDocker(a *archiveFile, name string) (v1.Descriptor, error) {
	images, _ := decodeEntry[[]dockerImage](a, "manifest.json")
	image, err := choose(images, name, func(image dockerImage) []string { return image.RepoTags })
	if err != nil {
		return v1.Descriptor{}, err
	}
	config, err := im.stageEntry(a, image.Config)
	if err != nil {
		return config, err
	}
	layers := make([]v1.Descriptor, len(image.Layers))
	for i, entry := range image.Layers {
		if layers[i], err = im.stageEntry(a, entry); err != nil {
			return config, err
		}
		layers[i].MediaType = types.OCIUncompressedLayer
	}
	return im.stageManifest(config, layers)
}

func blobEntry(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (im *importer) fromOCI(a *archiveFile, name string) (chosen v1.Descriptor, err error) {
	const deepest = 4 // an index may list further indexes
	for depth, entry := 0, "index.json"; depth == 0 || chosen.MediaType.IsIndex() && depth < deepest; depth, entry = depth+1, blobEntry(chosen.Digest) {
		index, err := decodeEntry[v1.IndexManifest](a, entry)
		if err != nil {
			return chosen, err
		}
		runnable := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool { return d.Platform != nil && !d.Platform.Satisfies(platform) })
		if depth > 0 && len(runnable) > 1 {
			runnable = runnable[:1] // variants of one image
		}
		if chosen, err = choose(runnable, name, func(d v1.Descriptor) []string {
			return []string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]}
		}); err != nil {
			return chosen, err
		}
	}
	manifest, err := decodeEntry[v1.Manifest](a, blobEntry(chosen.Digest))
	if err != nil {
		return chosen, err
	}
	for _, blob := range append([]v1.Descriptor{chosen, manifest.Config}, manifest.Layers...) {
		staged, err := im.stageEntry(a, blobEntry(blob.Digest))
		if err != nil {
			return chosen, err
		}
		if staged.Digest != blob.Digest {
			return chosen, fmt.Errorf("the archive is damaged: the blob %.19s has the digest %.19s", blob.Digest, staged.Digest)
		}
	}
	return chosen, nil
}
