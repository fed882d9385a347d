//go:build linux

package image

import (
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
	hash := sha256.New()
	offset, err := io.Copy(hash, file)
	if err != nil {
		return err
	}
	source := p.open(ctx, l.Digest, offset, l.Size)
	defer source.hangUp()
	if _, err := io.Copy(io.MultiWriter(file, hash), &tapReader{Reader: source, every: 256 << 10, tap: func(read int64) error {
		progress(min(offset+read, l.Size), l.Size)
		return p.store.roomFor(l.Size - offset - read) // others write to the disk too
	}}); err != nil {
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
