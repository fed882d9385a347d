//go:build linux

package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
)

var errForeign = errors.New("it is no part of that image")

// OpenBlob is the other end of Peers. It serves only what belongs to the image, and never asks peers itself.
func (s *Store) OpenBlob(ctx context.Context, image link.Image, blob string, offset int64) (io.ReadCloser, error) {
	root, rootErr := v1.NewHash(image.Digest)
	digest, err := v1.NewHash(blob)
	var content io.ReadCloser
	switch err = errors.Join(rootErr, err); {
	case err != nil:
	case offset < 0:
		err = fmt.Errorf("the offset %d is negative", offset)
	case image.Repository == "":
		content, err = s.openOriginal(root, digest, offset)
	default:
		content, err = s.relay(ctx, image.Repository, root, digest, offset)
	}
	if err != nil {
		return nil, fmt.Errorf("open the blob %.19s of the image %.19s: %w", blob, image.Digest, err)
	}
	return content, nil
}

func (s *Store) openOriginal(root, blob v1.Hash, offset int64) (io.ReadCloser, error) {
	r, err := atomicfile.Load[record](s.recordPath(root))
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && len(r.Blobs) == 0:
		return nil, errors.New("this node lacks the image's originals")
	case err != nil:
		return nil, err
	case !slices.Contains(r.Blobs, blob):
		return nil, errForeign
	}
	file, err := os.Open(s.blobPath(blob))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// relay never reads blobs/, because anyone can push a manifest that names the layers of someone else's import.
func (s *Store) relay(ctx context.Context, repository string, root, blob v1.Hash, offset int64) (content io.ReadCloser, err error) {
	// A record saves asking for manifests, which counts against pull quotas.
	r, _ := atomicfile.Load[record](s.recordPath(root))
	if slices.ContainsFunc(r.Layers, func(l layer) bool { return l.Digest == blob }) {
		content, err = s.registry.openBlob(ctx, repository, blob)
	} else {
		content, err = s.registry.openPart(ctx, repository, root, blob, maxIndexDepth)
	}
	if err != nil {
		return nil, err
	}
	// The library reads a blob only from its start.
	if _, err := io.CopyN(io.Discard, content, offset); err != nil {
		return nil, errors.Join(fmt.Errorf("skip %d bytes: %w", offset, err), content.Close())
	}
	return content, nil
}

// openPart opens blob if it is the manifest root, or if root leads to it through at most depth indexes.
func (r *registry) openPart(ctx context.Context, repository string, root, blob v1.Hash, depth int) (io.ReadCloser, error) {
	ref, err := parseReference(repository + "@" + root.String())
	if err != nil {
		return nil, err
	}
	got, err := remote.Get(ref, r.options(ctx)...)
	if err != nil {
		return nil, explain(ref, err)
	}
	if root == blob {
		return io.NopCloser(bytes.NewReader(got.Manifest)), nil
	}
	isBlob := func(d v1.Descriptor) bool { return d.Digest == blob }
	if !got.MediaType.IsIndex() {
		manifest, err := decode[v1.Manifest](bytes.NewReader(got.Manifest))
		if err != nil {
			return nil, err
		}
		if !isBlob(manifest.Config) && !slices.ContainsFunc(manifest.Layers, isBlob) {
			return nil, errForeign
		}
		return r.openBlob(ctx, repository, blob)
	}
	index, err := decode[v1.IndexManifest](bytes.NewReader(got.Manifest))
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(index.Manifests, isBlob) {
		return r.openPart(ctx, repository, blob, blob, 0)
	}
	if depth == 0 {
		return nil, errForeign
	}
	// The node that asks most likely has this one's platform, but it may have another.
	failure := errForeign
	for _, here := range []bool{true, false} {
		for _, variant := range index.Manifests {
			if runsHere(variant) != here {
				continue
			}
			content, err := r.openPart(ctx, repository, variant.Digest, blob, depth-1)
			if err == nil {
				return content, nil
			}
			if errors.Is(failure, errForeign) {
				failure = err
			}
		}
	}
	return nil, failure
}
