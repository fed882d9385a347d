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
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/go-archive/compression"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/panics"
)

// A blobOpener reports progress only if it fetches the blob before it returns.
type blobOpener func(context.Context, layer, Progress) (io.ReadCloser, error)

// fetchLayers unpacks an image's missing layers side by side.
func (s *Store) fetchLayers(ctx context.Context, r record, from origin, progress Progress, open blobOpener) error {
	var mu sync.Mutex
	var done int64
	total := r.size()
	for _, d := range r.Drives {
		done += d.Size
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range r.Layers {
		var counted int64
		report := func(bytes, _ int64) {
			mu.Lock()
			defer mu.Unlock()
			done, counted = done+bytes-counted, bytes
			progress(done, total)
		}
		group.Go(panics.Guard(func() error {
			defer report(l.Size, l.Size)
			var ours, unpacked atomic.Bool
			for {
				err := s.share(ctx, s.layers, l.DiffID.Hex, report, func(ctx context.Context, progress Progress) error {
					ours.Store(true)
					if exists(s.layerPath(l)) {
						return nil
					}
					unpacked.Store(true)
					return s.fetchLayer(ctx, l, from, progress, open)
				})
				if err == nil && !unpacked.Load() {
					ours.Store(true)
					err = s.prove(ctx, l, from, open)
				}
				if err == nil {
					return nil
				}
				// If another image's source failed, that says nothing of this one's.
				if ours.Load() || ctx.Err() != nil {
					return fmt.Errorf("layer %.19s: %w", l.Digest, err)
				}
			}
		}))
	}
	return group.Wait()
}

func (s *Store) fetchLayer(ctx context.Context, l layer, from origin, progress Progress, open blobOpener) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	blob, err := open(ctx, l, progress)
	if err != nil {
		return s.explainFull(err)
	}
	defer blob.Close()
	counted := &tapReader{Reader: blob, every: 256 << 10, tap: func(bytes int64) error {
		progress(min(bytes, l.Size), l.Size)
		return context.Cause(ctx)
	}}
	return s.explainFull(s.build(s.layerPath(l), func(dir string) error {
		if err := s.unpack(counted, l, dir); err != nil || from == fromRegistry {
			return err
		}
		return os.WriteFile(filepath.Join(dir, privateName), nil, 0o600)
	}))
}

// build has a scratch directory filled, and then moves it to its place.
func (s *Store) build(place string, fill func(dir string) error) error {
	dir, err := os.MkdirTemp(s.path("scratch"), "layer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return err
	}
	// One sync for all of its files, so that a power cut cannot leave a layer in place and empty.
	if err := atomicfile.SyncFilesystem(dir); err != nil {
		return err
	}
	if err := os.Rename(dir, place); err != nil && !exists(place) {
		return err
	}
	return nil
}

// unpack extracts a blob into dir and checks both of its digests.
func (s *Store) unpack(blob io.Reader, l layer, dir string) error {
	blobHash, tarHash := sha256.New(), sha256.New()
	blob = io.TeeReader(blob, blobHash)
	err := func() error {
		plain, err := compression.DecompressStream(blob)
		if err != nil {
			return err
		}
		defer plain.Close()
		tar := io.TeeReader(plain, tarHash)
		if err := s.extract(tar, dir); err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, tar) // the padding after the last entry counts towards the digest
		return err
	}()
	if errors.Is(err, unix.ENOSPC) {
		return err
	}
	// Damage also upsets the decompressor and the registry's library, but the digest names the cause better.
	if _, readErr := io.Copy(io.Discard, blob); readErr != nil && !isMismatch(readErr) {
		return fmt.Errorf("the transfer broke off: %w", readErr)
	}
	if mismatch := verify(blobHash, l.Digest); mismatch != nil {
		return mismatch
	}
	if err != nil {
		return fmt.Errorf("unpack: %w", err)
	}
	return verify(tarHash, l.DiffID)
}

// isMismatch goes by the text, because the library's errors for a wrong digest have no public type.
func isMismatch(err error) bool {
	return strings.Contains(err.Error(), "error verifying") || strings.Contains(err.Error(), "does not match requested digest")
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

// until ends a read when ctx ends.
func until(ctx context.Context, r io.Reader) io.Reader {
	return &tapReader{Reader: r, every: 1 << 20, tap: func(int64) error { return context.Cause(ctx) }}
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
