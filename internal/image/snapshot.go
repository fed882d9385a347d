//go:build linux

package image

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
)

// Snapshot has write fill a scratch directory, and moves the drives that it returns, the root first, into a new imported image.
// If base is the digest of an image with layers, the new one has those too, and its configuration.
func (s *Store) Snapshot(ctx context.Context, base string, write func(dir string) ([]Drive, error)) (link.ResolvedImage, error) {
	defer s.Hold(base)()
	return s.assemble(ctx, func(im *importer) (manifest v1.Descriptor, err error) {
		var written []Drive
		if err := s.aboveFloor(func() (err error) {
			written, err = write(im.dir)
			return err
		}); err != nil {
			return manifest, err
		}
		if len(written) == 0 {
			return manifest, errors.New("a snapshot needs a root drive")
		}
		drives := make([]drive, len(written))
		for i, file := range written {
			if drives[i], err = im.adopt(ctx, file); err != nil {
				return manifest, fmt.Errorf("the drive %s: %w", file.Name, err)
			}
		}
		config, layers, err := im.inherit(ctx, base)
		if err != nil {
			return manifest, fmt.Errorf("keep the layers of the image %.19s: %w", base, err)
		}
		return im.stageDrives(config, layers, drives)
	})
}

// adopt stages a file without copying it.
func (im *importer) adopt(ctx context.Context, written Drive) (drive, error) {
	path := filepath.Join(im.dir, rand.Text())
	if err := os.Rename(written.Path, path); err != nil {
		return drive{}, err
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return drive{}, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return drive{}, err
	}
	defer file.Close()
	// QEMU's user may have written it, and must not be able to again.
	if err := errors.Join(file.Chown(os.Getuid(), os.Getgid()), file.Chmod(blobMode)); err != nil {
		return drive{}, err
	}
	hash, count := sha256.New(), &sparseWriter{}
	size, err := io.Copy(io.MultiWriter(hash, count), until(ctx, file))
	if err != nil {
		return drive{}, err
	}
	d := drive{layer: layer{Digest: digestOf(hash), Size: size, Filled: count.filled}, Name: written.Name, Format: written.Format, Virtual: size}
	im.staged[d.Digest] = path
	if d.Format == FormatQcow2 {
		_, d.Virtual, _ = inspectPath(path) // what is wrong with it comes out when the image is checked
	}
	return d, nil
}

// inherit stages the layers of an image, if it has any.
func (im *importer) inherit(ctx context.Context, base string) (config v1.ConfigFile, layers []v1.Descriptor, err error) {
	if base == "" {
		return config, nil, nil
	}
	s := im.store
	digest, err := v1.NewHash(base)
	if err != nil {
		return config, nil, err
	}
	r, err := atomicfile.Load[record](s.recordPath(digest))
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && len(r.Layers) == 0:
		return config, nil, nil
	case err != nil:
		return config, nil, err
	case s.hasOriginals(r):
		layers, config.RootFS.DiffIDs, err = im.linkLayers(digest, r)
	case s.hasLayers(r):
		layers, config.RootFS.DiffIDs, err = im.packLayers(ctx, r)
	default:
		err = errors.New("they are not on this node")
	}
	config.Config, config.Architecture = r.Config, r.Architecture
	return config, layers, err
}

func (im *importer) linkLayers(digest v1.Hash, r record) (layers []v1.Descriptor, diffIDs []v1.Hash, err error) {
	manifest, err := decodeFile[v1.Manifest](im.store.blobPath(digest))
	if err != nil {
		return nil, nil, err
	}
	for _, l := range r.Layers {
		im.staged[l.Digest], diffIDs = filepath.Join(im.dir, rand.Text()), append(diffIDs, l.DiffID)
		if err := os.Link(im.store.blobPath(l.Digest), im.staged[l.Digest]); err != nil {
			return nil, nil, err
		}
	}
	return slices.DeleteFunc(manifest.Layers, isDrive), diffIDs, nil
}

// packLayers needs no registry, which may be out of reach or have dropped the image.
func (im *importer) packLayers(ctx context.Context, r record) (layers []v1.Descriptor, diffIDs []v1.Hash, err error) {
	dirs, err := im.store.stack(r)
	if err != nil {
		return nil, nil, err
	}
	for _, dir := range dirs {
		hash := sha256.New()
		blob, err := im.stageLayer(func(w io.Writer) error { return pack(ctx, io.MultiWriter(w, hash), dir) })
		if err != nil {
			return nil, nil, err
		}
		layers, diffIDs = append(layers, blob), append(diffIDs, digestOf(hash))
	}
	return layers, diffIDs, nil
}
