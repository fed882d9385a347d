//go:build linux

package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
)

// Copy fetches the originals of an imported image from peers without unpacking them.
func (s *Store) Copy(ctx context.Context, image link.Image) error {
	digest, err := v1.NewHash(image.Digest)
	if err != nil {
		return err
	}
	if image.Repository != "" {
		return fmt.Errorf("the image %.19s comes from %s; only imported images are copied", digest, image.Repository)
	}
	return s.copyOriginals(ctx, digest, func(_, _ int64) {})
}

// Originals returns, sorted, the digests of the imported images that this node holds whole and can give to others.
func (s *Store) Originals() []string { return s.digests(s.hasOriginals) }

func (s *Store) hasOriginals(r record) bool {
	return len(r.Blobs) > 0 && !r.Unchecked && !slices.ContainsFunc(r.Blobs, func(blob v1.Hash) bool { return !exists(s.blobPath(blob)) })
}

// awaitsResuming reports whether a copy of the image has broken off, not long ago.
func (s *Store) awaitsResuming(r record) bool {
	return slices.ContainsFunc(r.Blobs, func(blob v1.Hash) bool { return !exists(s.blobPath(blob)) && exists(s.partialPath(blob)) })
}

func (s *Store) copyOriginals(ctx context.Context, digest v1.Hash, progress Progress) error {
	err := s.share(ctx, s.copies, digest.String(), progress, func(ctx context.Context, progress Progress) error {
		defer s.Hold(digest.String())()
		return s.fromPeers(link.Image{Digest: digest.String()}).copy(ctx, digest, progress)
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNoPeer):
		return fmt.Errorf("the imported image %.19s is not on this node; import it again (%w)", digest, err)
	}
	return fmt.Errorf("copy the image %.19s from another node: %w", digest, s.explainFull(err))
}

func (p *peerImage) copy(ctx context.Context, digest v1.Hash, progress Progress) error {
	s := p.store
	r, err := p.describe(ctx, digest)
	if err != nil {
		return err
	}
	sizes := map[v1.Hash]int64{}
	for blob, content := range p.documents {
		sizes[blob] = int64(len(content))
	}
	for _, l := range r.parts() {
		sizes[l.Digest] = l.space()
	}
	if err := s.roomFor(s.lacking(sizes)); err != nil {
		return err
	}
	// The record goes first, because it is what keeps blobs from being collected.
	r.Blobs = slices.Collect(maps.Keys(sizes))
	old, _ := atomicfile.Load[record](s.recordPath(digest))
	r.Unchecked = len(r.Drives) > 0 && !s.hasOriginals(old)
	if err := s.saveRecord(digest, r); err != nil {
		return err
	}
	for blob, content := range p.documents {
		if err := s.keepDocument(blob, content); err != nil {
			return err
		}
	}
	var done int64
	for _, l := range r.parts() {
		if err := p.keepLayer(ctx, l, func(bytes, _ int64) { progress(done+bytes, r.size()) }); err != nil {
			return fmt.Errorf("layer %.19s: %w", l.Digest, err)
		}
		done += l.Size
		progress(done, r.size())
	}
	for _, d := range r.Drives {
		if err := cmp.Or(r.checkDrive(d, s.blobPath(d.Digest)), os.Chmod(s.blobPath(d.Digest), blobMode)); err != nil {
			return err
		}
	}
	if err := atomicfile.SyncFilesystem(s.dir); err != nil {
		return err
	}
	r.Unchecked = false
	// The leader's time to name it starts now, however long the transfer took.
	return s.saveRecord(digest, r)
}

// lacking returns how many bytes of these blobs are yet to come.
func (s *Store) lacking(sizes map[v1.Hash]int64) (total int64) {
	for blob, size := range sizes {
		if exists(s.blobPath(blob)) {
			continue
		}
		var partial unix.Stat_t
		if unix.Stat(s.partialPath(blob), &partial) == nil {
			size -= min(partial.Size, partial.Blocks*sectorSize)
		}
		total += max(size, 0)
	}
	return total
}

func (s *Store) keepDocument(digest v1.Hash, content []byte) error {
	if exists(s.blobPath(digest)) {
		return nil
	}
	staged := s.path("scratch", rand.Text())
	if err := atomicfile.Write(staged, content, atomicfile.SurvivePowerCut); err != nil {
		return err
	}
	return os.Rename(staged, s.blobPath(digest))
}

func (p *peerImage) keepLayer(ctx context.Context, l layer, progress Progress) error {
	release, err := p.store.claimPartial(ctx, l.Digest)
	if err != nil {
		return err
	}
	defer release()
	if exists(p.store.blobPath(l.Digest)) {
		return nil
	}
	if err := p.receive(ctx, l, progress); err != nil {
		return err
	}
	return os.Rename(p.store.partialPath(l.Digest), p.store.blobPath(l.Digest))
}
