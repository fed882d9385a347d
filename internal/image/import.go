//go:build linux

package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/moby/go-archive/compression"

	"github.com/hostler/hostler/internal/link"
)

// Import stores the image in an OCI archive, a Docker archive, or a tar of a
// root directory, each plain or compressed. Of several images it takes the one with the given name.
func (s *Store) Import(ctx context.Context, content io.Reader, name string) (link.ResolvedImage, error) {
	dir, err := os.MkdirTemp(s.path("scratch"), "import")
	if err != nil {
		return link.ResolvedImage{}, s.explainFull(err)
	}
	defer os.RemoveAll(dir)
	resolved, err := (&importer{store: s, dir: dir, staged: map[v1.Hash]string{}}).run(ctx, content, name)
	return resolved, s.explainFull(err)
}

// An importer gathers an image's blobs in a scratch directory.
type importer struct {
	store  *Store
	dir    string
	staged map[v1.Hash]string
}

func (im *importer) run(ctx context.Context, content io.Reader, name string) (resolved link.ResolvedImage, err error) {
	upload, err := im.spool(content)
	if err != nil {
		return resolved, err
	}
	defer upload.file.Close()
	var manifest v1.Descriptor
	switch {
	case upload.has("oci-layout") && upload.has("index.json"):
		manifest, err = im.fromOCI(upload, name)
	case upload.isDockerArchive():
		manifest, err = im.fromDocker(upload, name)
	default:
		manifest, err = im.fromRoot(upload)
	}
	if err != nil {
		return resolved, err
	}
	_ = os.Remove(upload.file.Name())
	_ = upload.file.Truncate(0) // its space is needed for unpacking
	r, err := im.describe(manifest.Digest)
	if err != nil {
		return resolved, err
	}
	defer im.store.Hold(manifest.Digest.String())()
	// The record goes first, because it is what keeps blobs and layers from being collected.
	isNew := !exists(im.store.recordPath(manifest.Digest))
	if err := im.store.saveRecord(manifest.Digest, r); err != nil {
		return resolved, err
	}
	err = im.store.fetchLayers(ctx, r, func(_, _ int64) {}, func(_ context.Context, l layer, _ Progress) (io.ReadCloser, error) {
		return os.Open(im.staged[l.Digest])
	})
	if err == nil {
		_, err = im.store.stack(r)
	}
	for digest, path := range im.staged {
		if err == nil {
			err = os.Rename(path, im.store.blobPath(digest))
		}
	}
	if err == nil {
		err = syncFilesystem(im.dir)
	}
	if err != nil && isNew {
		_ = os.Remove(im.store.recordPath(manifest.Digest))
	}
	return link.ResolvedImage{Image: link.Image{Digest: manifest.Digest.String(), Architectures: r.Architecture}, Size: r.size()}, err
}

// spool writes the upload to disk, decompressed, because archives are not read in order.
func (im *importer) spool(content io.Reader) (*archiveFile, error) {
	plain, err := compression.DecompressStream(content)
	if err != nil {
		return nil, explainRead(err)
	}
	defer plain.Close()
	peeker := bufio.NewReader(plain)
	if magic, _ := peeker.Peek(4); string(magic) == "QFI\xfb" {
		return nil, errors.New("it is a qcow2 disk, and this version of Hostler runs no VMs")
	}
	blob, err := im.stage(peeker)
	if err != nil {
		return nil, explainRead(err)
	}
	defer delete(im.staged, blob.Digest)
	return openArchive(im.staged[blob.Digest], blob)
}

func explainRead(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), strings.Contains(err.Error(), "Unexpected end of input"): // xz's words
		return errTruncated
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("it is compressed with xz, which the node lacks; install xz there, or decompress it first")
	}
	return fmt.Errorf("read the archive: %w", err)
}

// stage copies content into the scratch directory, and describes it.
func (im *importer) stage(content io.Reader) (v1.Descriptor, error) {
	file, err := os.CreateTemp(im.dir, "blob")
	if err != nil {
		return v1.Descriptor{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, hash), im.store.keepingRoom(content))
	im.staged[digestOf(hash)] = file.Name()
	return v1.Descriptor{Digest: digestOf(hash), Size: size}, errors.Join(err, file.Close())
}

func stageJSON[T v1.Manifest | v1.ConfigFile](im *importer, value T) (v1.Descriptor, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return im.stage(bytes.NewReader(encoded))
}

func (im *importer) stageManifest(config v1.Descriptor, layers []v1.Descriptor) (v1.Descriptor, error) {
	config.MediaType = types.OCIConfigJSON
	return stageJSON(im, v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config, Layers: layers})
}

// describe reads the staged manifest and its configuration.
func (im *importer) describe(digest v1.Hash) (record, error) {
	manifest, err := decodeFile[v1.Manifest](im.staged[digest])
	if err != nil {
		return record{}, fmt.Errorf("read the image's manifest: %w", err)
	}
	config, err := decodeFile[v1.ConfigFile](im.staged[manifest.Config.Digest])
	if err != nil {
		return record{}, fmt.Errorf("read the image's configuration: %w", err)
	}
	r, err := newRecord(&manifest, &config)
	for blob := range im.staged {
		r.Blobs = append(r.Blobs, blob)
	}
	return r, err
}

func decodeFile[T any](path string) (value T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return value, err
	}
	defer file.Close()
	return decode[T](file)
}

// maxDocument bounds a manifest or a configuration, which are never large.
const maxDocument = 16 << 20

// decode reads a manifest or a configuration.
func decode[T any](content io.Reader) (value T, err error) {
	err = json.NewDecoder(io.LimitReader(content, maxDocument)).Decode(&value)
	return value, err
}

// fromRoot makes an image of one layer, with no command of its own and for no known architecture.
func (im *importer) fromRoot(upload *archiveFile) (v1.Descriptor, error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		encoder, err := zstd.NewWriter(writer, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		if err == nil {
			_, err = io.Copy(encoder, io.NewSectionReader(upload.file, 0, upload.whole.Size))
			err = errors.Join(err, encoder.Close())
		}
		writer.CloseWithError(err)
	}()
	blob, err := im.stage(reader)
	if err != nil {
		return blob, err
	}
	blob.MediaType = types.OCILayerZStd
	config, err := stageJSON(im, v1.ConfigFile{
		OS:     platform.OS,
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{upload.whole.Digest}},
	})
	if err != nil {
		return config, err
	}
	return im.stageManifest(config, []v1.Descriptor{blob})
}
