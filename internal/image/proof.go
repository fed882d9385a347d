//go:build linux

package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/go-archive/compression"
)

// Layers are shared by their digests, which anyone can write into a manifest. What was imported is one
// tenant's, so another image gets such a layer only once its own source has shown the same content.

// privateName marks, in its directory, a layer that no registry has given.
const privateName = "private"

// An origin is where an image's layers come from.
type origin int

const (
	// fromCluster is an image that was checked when it came in, or was made here.
	fromCluster origin = iota
	fromUser
	fromRegistry
)

func (s *Store) privatePath(l layer) string { return filepath.Join(s.layerPath(l), privateName) }

func (s *Store) isPrivate(l layer) bool { return exists(s.privatePath(l)) }

func (s *Store) hasPrivate(r record) bool { return slices.ContainsFunc(r.Layers, s.isPrivate) }

// prove checks that a source has the content of a private layer which something else has unpacked.
func (s *Store) prove(ctx context.Context, l layer, from origin, open blobOpener) error {
	if from == fromCluster || !s.isPrivate(l) {
		return nil
	}
	blob, err := open(ctx, l, func(_, _ int64) {})
	if err != nil {
		return err
	}
	defer blob.Close()
	plain, err := compression.DecompressStream(blob)
	if err != nil {
		return err
	}
	defer plain.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, until(ctx, plain)); err != nil {
		return err
	}
	if err := verify(hash, l.DiffID); err != nil || from != fromRegistry {
		return err
	}
	if err := os.Remove(s.privatePath(l)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
