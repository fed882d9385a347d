//go:build linux

package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/go-archive"
	"github.com/moby/go-archive/compression"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

type blobOpener func(context.Context, v1.Hash) (io.ReadCloser, error)

// fetchLayers unpacks an image's missing layers side by side.
func (s *Store) fetchLayers(ctx context.Context, r record, progress Progress, open blobOpener) error {
	var mu sync.Mutex
	var done int64
	total := r.size()
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range r.Layers {
		var counted int64
		report := func(bytes, _ int64) {
			mu.Lock()
			defer mu.Unlock()
			done, counted = done+bytes-counted, bytes
			progress(done, total)
		}
		group.Go(func() error {
			defer report(l.Size, l.Size)
			return s.share(ctx, s.layers, l.DiffID.Hex, report, func(ctx context.Context, progress Progress) error {
				if err := s.fetchLayer(ctx, l, progress, open); err != nil {
					return fmt.Errorf("layer %.19s: %w", l.Digest, err)
				}
				return nil
			})
		})
	}
	return group.Wait()
}

func (s *Store) fetchLayer(ctx context.Context, l layer, progress Progress, open blobOpener) error {
	if exists(s.layerPath(l)) {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	blob, err := open(ctx, l.Digest)
	if err != nil {
		return err
	}
	defer blob.Close()
	dir, err := os.MkdirTemp(s.path("scratch"), "layer")
	if err != nil {
		return s.explainFull(err)
	}
	defer os.RemoveAll(dir)
	counted := &tapReader{Reader: blob, every: 256 << 10, tap: func(bytes int64) error {
		progress(min(bytes, l.Size), l.Size)
		return context.Cause(ctx)
	}}
	if err := s.unpack(counted, l, dir); err != nil {
		return s.explainFull(err)
	}
	// One sync for all of its files, so that a power cut cannot leave a layer in place and empty.
	if err := syncFilesystem(dir); err != nil {
		return err
	}
	if err := os.Rename(dir, s.layerPath(l)); err != nil && !exists(s.layerPath(l)) {
		return err
	}
	return nil
}

// unpack extracts a blob into dir and checks both of its digests. The
// extractor works through os.Root, so no entry or link can lead out of dir.
func (s *Store) unpack(blob io.Reader, l layer, dir string) error {
	blobHash, tarHash := sha256.New(), sha256.New()
	blob = io.TeeReader(blob, blobHash)
	err := func() error {
		plain, err := compression.DecompressStream(blob)
		if err != nil {
			return err
		}
		defer plain.Close()
		tar := s.keepingRoom(io.TeeReader(plain, tarHash))
		if err := archive.Unpack(tar, dir, &archive.TarOptions{WhiteoutFormat: archive.OverlayWhiteoutFormat, BestEffortXattrs: true}); err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, tar) // the padding after the last entry counts towards the digest
		return err
	}()
	if errors.Is(err, unix.ENOSPC) {
		return err
	}
	// Damage also upsets the decompressor, but the digest names the cause better.
	if _, readErr := io.Copy(io.Discard, blob); readErr != nil {
		return readErr
	}
	if mismatch := verify(blobHash, l.Digest); mismatch != nil {
		return mismatch
	}
	if err != nil {
		return fmt.Errorf("unpack: %w", err)
	}
	if err := verify(tarHash, l.DiffID); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func digestOf(h hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(h.Sum(nil))}
}

func verify(h hash.Hash, want v1.Hash) error {
	if got := digestOf(h); got != want {
		return fmt.Errorf("its content has the digest %.19s instead of %.19s; it is damaged or has been altered", got, want)
	}
	return nil
}

func syncFilesystem(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}

// A tapReader calls tap at first, and then each time so many more bytes have passed. An error from tap ends the read.
type tapReader struct {
	io.Reader
	every, read, next int64
	tap               func(read int64) error
}

func (r *tapReader) Read(p []byte) (int, error) {
	if r.read >= r.next {
		if err := r.tap(r.read); err != nil {
			return 0, err
		}
		r.next = r.read + r.every
	}
	n, err := r.Reader.Read(p)
	r.read += int64(n)
	return n, err
}
