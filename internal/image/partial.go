//go:build linux

package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// staleAfter is how long a partial layer waits for its transfer to be resumed.
const staleAfter = time.Hour

func (s *Store) partialPath(digest v1.Hash) string { return s.path("partial", digest.Hex) }

// claimPartial waits to be the only user of a partial layer. Images share layers,
// and a transfer that was given up may still be writing when the next one begins.
func (s *Store) claimPartial(ctx context.Context, digest v1.Hash) (release func(), err error) {
	err = s.unclaimed.Until(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		taken := s.claimed[digest.Hex]
		s.claimed[digest.Hex] = true
		return !taken
	})
	if err != nil {
		return nil, err
	}
	return func() {
		s.mu.Lock()
		delete(s.claimed, digest.Hex)
		s.mu.Unlock()
		s.unclaimed.Notify()
	}, nil
}

// receive completes a partial layer that the caller has claimed, and verifies it.
func (p *peerImage) receive(ctx context.Context, l layer, progress Progress) error {
	file, err := os.OpenFile(p.store.partialPath(l.Digest), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	hash, sparse := sha256.New(), &sparseWriter{}
	offset, err := io.Copy(io.MultiWriter(sparse, hash), until(ctx, file))
	if err != nil {
		return err
	}
	sparse.file = file
	source := p.open(ctx, l.Digest, offset, l.Size)
	defer source.hangUp()
	const step = 256 << 10
	_, err = io.Copy(io.MultiWriter(sparse, hash), &tapReader{Reader: source, every: step, tap: func(read int64) error {
		progress(min(offset+read, l.Size), l.Size)
		// Others write to the disk too, and a drive may have fewer holes than it is said to.
		return p.store.roomFor(min(l.Size-offset-read, max(l.space()-sparse.filled, step)))
	}})
	if err := cmp.Or(err, sparse.finish()); err != nil {
		return fmt.Errorf("the transfer broke off at %d of %d bytes: %w", source.offset, l.Size, err)
	}
	if err := verify(hash, l.Digest); err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return file.Sync()
}

// discardStale takes out the partial layers that nobody came back for. The caller holds s.mu.
func (s *Store) discardStale() (trash []string) {
	entries, _ := os.ReadDir(s.path("partial"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !s.claimed[entry.Name()] && time.Since(info.ModTime()) > staleAfter {
			trash = append(trash, s.discard(s.path("partial", entry.Name())))
		}
	}
	return trash
}
