//go:build linux

package image

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/hostler/hostler/internal/atomicfile"
)

// An Export writes an image. If it fails, what it has written must not be used.
type Export func(io.Writer) error

func (s *Store) original(digest string) (v1.Hash, record, error) {
	hash, err := v1.NewHash(digest)
	if err != nil {
		return hash, record{}, err
	}
	r, err := atomicfile.Load[record](s.recordPath(hash))
	if err != nil || !s.hasOriginals(r) {
		return hash, r, errors.New("this node lacks the image's originals")
	}
	return hash, r, nil
}

// ExportDisk prepares to write an image's root drive, which must have the format unless that is "". The caller should Hold the image.
func (s *Store) ExportDisk(digest, format string) (Export, error) {
	_, r, err := s.original(digest)
	switch {
	case err != nil:
		return nil, err
	case len(r.Drives) == 0:
		return nil, refusal("it is a container's image and has no disk; export it as an archive, to a file such as image.tar")
	case format != "" && format != r.Drives[0].Format:
		return nil, refusal(fmt.Sprintf("its disk is %s, not %s; export it to a file that ends in .%[1]s, and convert that with `qemu-img convert`", r.Drives[0].Format, format))
	}
	return func(w io.Writer) error { return s.copyBlob(w, r.Drives[0].Digest) }, nil
}

// ExportArchive prepares to write an OCI archive, which imports with the same digest. The caller should Hold the image.
func (s *Store) ExportArchive(digest, name string) (Export, error) {
	hash, r, err := s.original(digest)
	if err != nil {
		return nil, err
	}
	manifest, err := decodeFile[v1.Manifest](s.blobPath(hash))
	if err != nil {
		return nil, fmt.Errorf("read the image's manifest: %w", err)
	}
	sizes := map[v1.Hash]int64{}
	for _, blob := range r.Blobs {
		info, err := os.Stat(s.blobPath(blob))
		if err != nil {
			return nil, err
		}
		sizes[blob] = info.Size()
	}
	listed := v1.Descriptor{MediaType: cmp.Or(manifest.MediaType, types.OCIManifestSchema1), Digest: hash, Size: sizes[hash]}
	if name != "" {
		listed.Annotations = map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name[strings.LastIndex(name, ":")+1:]}
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{listed}})
	slices.SortFunc(r.Blobs, func(a, b v1.Hash) int { return cmp.Compare(a.Hex, b.Hex) })
	return func(w io.Writer) error {
		out := tar.NewWriter(w)
		begin := func(name string, size int64) error {
			return out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: size})
		}
		for _, file := range [][2]string{{"oci-layout", `{"imageLayoutVersion":"1.0.0"}`}, {"index.json", string(index)}} {
			if err := begin(file[0], int64(len(file[1]))); err != nil {
				return err
			}
			if _, err := io.WriteString(out, file[1]); err != nil {
				return err
			}
		}
		for _, blob := range r.Blobs {
			if err := begin(blobEntry(blob), sizes[blob]); err != nil {
				return err
			}
			if err := s.copyBlob(out, blob); err != nil {
				return err
			}
		}
		return out.Close()
	}, err
}

// copyBlob verifies as it goes, for nothing could tell afterwards that a bare disk was damaged.
func (s *Store) copyBlob(w io.Writer, blob v1.Hash) error {
	file, err := os.Open(s.blobPath(blob))
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), file); err != nil {
		return err
	}
	return verify(hash, blob)
}
