//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/internal/atomicfile"
)

func (s *Store) derivedDir(digest string) string {
	return s.path("layers", "derived-"+strings.TrimPrefix(digest, "sha256:"))
}

// Derived returns the path of a read-only file that build makes from an image, once however many ask.
// It is collected as the image's unpacked layers are, so the caller should Hold the image.
func (s *Store) Derived(ctx context.Context, digest, name string, build func(path string) error) (string, error) {
	hash, err := v1.NewHash(digest)
	if err != nil {
		return "", err
	}
	if !filepath.IsLocal(name) || name != filepath.Base(name) || name == "." {
		return "", fmt.Errorf("%q is not the name of a file", name)
	}
	defer s.Hold(digest)()
	if !exists(s.recordPath(hash)) {
		return "", fmt.Errorf("the image %.19s is not on this node", digest)
	}
	place := filepath.Join(s.derivedDir(digest), name)
	var ours atomic.Bool
	for !exists(place) {
		err := s.share(ctx, s.derivations, place, func(_, _ int64) {}, func(context.Context, Progress) error {
			ours.Store(true)
			defer s.Hold(digest)()
			return s.derive(place, build)
		})
		// Another caller's build may have failed only because that caller left.
		if err != nil && (ours.Load() || ctx.Err() != nil) {
			return "", s.explainFull(err)
		}
	}
	return place, nil
}

func (s *Store) derive(place string, build func(path string) error) error {
	if exists(place) {
		return nil
	}
	dir, err := os.MkdirTemp(s.path("scratch"), "derived")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, filepath.Base(place))
	if err := s.aboveFloor(func() error { return build(path) }); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := errors.Join(file.Chmod(blobMode), file.Sync(), os.MkdirAll(filepath.Dir(place), 0o700)); err != nil {
		return err
	}
	// A link, because a build that was given up may end late, and must not replace a file that is in use.
	if err := os.Link(path, place); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Disks may be laid over it, which another build of it would not fit.
	return atomicfile.SyncFilesystem(dir)
}
