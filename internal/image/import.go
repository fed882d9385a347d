//go:build linux

package image

import (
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

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/panics"
)

// Import stores the image in an OCI archive, a Docker archive, a tar of a root directory,
// or a disk, each plain or compressed. Of several images it takes the one with the given name.
func (s *Store) Import(ctx context.Context, content io.Reader, name string) (link.ResolvedImage, error) {
	return s.assemble(ctx, func(im *importer) (v1.Descriptor, error) { return im.fromUpload(ctx, content, name) })
}

// assemble stores the image whose blobs gather stages, and whose manifest it returns.
func (s *Store) assemble(ctx context.Context, gather func(*importer) (v1.Descriptor, error)) (resolved link.ResolvedImage, err error) {
	dir, err := os.MkdirTemp(s.path("scratch"), "import")
	if err != nil {
		return resolved, s.explainFull(err)
	}
	defer os.RemoveAll(dir)
	im := &importer{store: s, dir: dir, staged: map[v1.Hash]string{}, filled: map[v1.Hash]int64{}}
	manifest, err := gather(im)
	if err == nil {
		resolved, err = im.keep(ctx, manifest)
	}
	return resolved, s.explainFull(err)
}

// An importer gathers an image's blobs in a scratch directory.
type importer struct {
	store  *Store
	dir    string
	origin origin
	staged map[v1.Hash]string
	// filled holds how much of each blob is not holes.
	filled map[v1.Hash]int64
}

func (im *importer) fromUpload(ctx context.Context, content io.Reader, name string) (v1.Descriptor, error) {
	im.origin = fromUser
	blob, err := im.spool(ctx, content)
	if err != nil {
		return blob, err
	}
	upload, err := openArchive(im.staged[blob.Digest], blob)
	if errors.Is(err, errNoTar) {
		return im.fromDisk(blob)
	}
	if err != nil {
		return blob, err
	}
	delete(im.staged, blob.Digest)
	defer upload.file.Close()
	defer func() { _ = os.Remove(upload.file.Name()) }() // its space is needed for unpacking
	switch {
	case upload.isOCIArchive():
		return im.fromOCI(upload, name)
	case upload.isDockerArchive():
		return im.fromDocker(upload, name)
	}
	if entry, disk := upload.loneDisk(); disk != nil {
		return im.fromLoneDisk(entry, until(ctx, disk))
	}
	return im.fromRoot(upload)
}

// keep checks what is staged, and moves it into place.
func (im *importer) keep(ctx context.Context, manifest v1.Descriptor) (resolved link.ResolvedImage, err error) {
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
	err = im.store.fetchLayers(ctx, r, im.origin, func(_, _ int64) {}, func(_ context.Context, l layer, _ Progress) (io.ReadCloser, error) {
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
		err = atomicfile.SyncFilesystem(im.dir)
	}
	if err != nil && isNew {
		_ = os.Remove(im.store.recordPath(manifest.Digest))
	}
	return r.imported(manifest.Digest), err
}

// spool writes the upload to disk, decompressed, because archives are not read in order.
func (im *importer) spool(ctx context.Context, content io.Reader) (v1.Descriptor, error) {
	plain, err := compression.DecompressStream(content)
	if err != nil {
		return v1.Descriptor{}, explainRead(err)
	}
	defer plain.Close()
	blob, err := im.stage(until(ctx, plain)) // zeros take no room, so a full disk would not end them
	if err != nil {
		return blob, explainRead(err)
	}
	return blob, nil
}

func explainRead(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), strings.Contains(err.Error(), "Unexpected end of input"): // xz's words
		return errTruncated
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("it is compressed with xz, which the node lacks; install xz there, or decompress it first")
	}
	return fmt.Errorf("read it: %w", err)
}

// stage copies content into the scratch directory, and describes it.
func (im *importer) stage(content io.Reader) (v1.Descriptor, error) {
	file, err := os.CreateTemp(im.dir, "blob")
	if err != nil {
		return v1.Descriptor{}, err
	}
	hash, sparse := sha256.New(), &sparseWriter{file: file}
	size, err := io.Copy(io.MultiWriter(sparse, hash), im.store.keepingRoom(content))
	digest := digestOf(hash)
	im.staged[digest], im.filled[digest] = file.Name(), sparse.filled
	return v1.Descriptor{Digest: digest, Size: size}, errors.Join(err, sparse.finish(), file.Chmod(blobMode), file.Close())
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

// describe reads the staged manifest and its configuration, and checks its drives.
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
	for _, d := range r.Drives {
		if err == nil {
			err = r.checkDrive(d, im.staged[d.Digest])
		}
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

// stageLayer compresses the tar that write gives.
func (im *importer) stageLayer(write func(io.Writer) error) (v1.Descriptor, error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		encoder, err := zstd.NewWriter(writer, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		if err == nil {
			err = errors.Join(panics.Catch(func() error { return write(encoder) }), encoder.Close())
		}
		writer.CloseWithError(err)
	}()
	blob, err := im.stage(reader)
	blob.MediaType = types.OCILayerZStd
	return blob, err
}

// fromRoot makes an image of one layer, with no command of its own and for no known architecture.
func (im *importer) fromRoot(upload *archiveFile) (v1.Descriptor, error) {
	blob, err := im.stageLayer(func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(upload.file, 0, upload.whole.Size))
		return err
	})
	if err != nil {
		return blob, err
	}
	config, err := stageJSON(im, v1.ConfigFile{
		OS:     platform.OS,
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{upload.whole.Digest}},
	})
	if err != nil {
		return config, err
	}
	return im.stageManifest(config, []v1.Descriptor{blob})
}
