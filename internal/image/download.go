//go:build linux

package image

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// downloadKey names a download in partial/. The prefix keeps it apart from a blob whose content is the URL.
func downloadKey(name string) v1.Hash {
	sum := sha256.Sum256([]byte(name))
	return v1.Hash{Hex: "url-" + hex.EncodeToString(sum[:])}
}

// Begun reports whether this node has all or a part of what a URL gives, and so is the one to ask for it.
func (s *Store) Begun(name string) bool {
	_, done := s.downloaded(name)
	return done || exists(s.partialPath(downloadKey(name)))
}

// Download imports the file at a URL, in the form of api.ParseImageURL. However many ask at once, it is fetched once.
// One that breaks off is resumed by the next call, also after a restart.
func (s *Store) Download(ctx context.Context, name string, progress Progress) (link.ResolvedImage, error) {
	source, err := api.ParseImageURL(name)
	if err != nil {
		return link.ResolvedImage{}, err
	}
	if err := s.share(ctx, s.downloads, fencedKey(ctx, name), progress, func(ctx context.Context, progress Progress) error {
		return s.explainFull(s.download(ctx, name, source, progress))
	}); err != nil {
		return link.ResolvedImage{}, err
	}
	resolved, ok := s.downloaded(name)
	if !ok {
		return resolved, errors.New("it was removed from the node as soon as it had come; try again")
	}
	return resolved, nil
}

func (s *Store) downloaded(name string) (link.ResolvedImage, bool) {
	held := s.Originals()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.fromURL, func(_ string, image link.ResolvedImage) bool { return !slices.Contains(held, image.Digest) })
	resolved, ok := s.fromURL[name]
	return resolved, ok
}

// reuse serves whoever asks just after a download has ended, or for another tenant.
func (s *Store) reuse(ctx context.Context, name string, source api.ImageURL) bool {
	earlier, ok := s.downloaded(name)
	if !ok {
		return false
	}
	defer s.Hold(earlier.Digest)()
	if source.Checksum == "" {
		if same, _ := s.Unchanged(ctx, name, earlier.Origin); !same {
			return false
		}
	}
	digest, r, err := s.original(earlier.Digest)
	return err == nil && s.saveRecord(digest, r) == nil // which gives the leader time to name it
}

func (s *Store) download(ctx context.Context, name string, source api.ImageURL, progress Progress) (err error) {
	key := downloadKey(name)
	release, err := s.claimPartial(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	if s.reuse(ctx, name, source) {
		return nil
	}
	t, err := s.openTransfer(s.partialPath(key), source)
	if err != nil {
		return err
	}
	defer t.file.Close()
	if err := t.complete(ctx, progress); err != nil {
		if t.offset == 0 || errors.Is(err, unix.ENOSPC) || !t.resumable() {
			_ = os.RemoveAll(t.dir)
		}
		return err
	}
	var resolved link.ResolvedImage
	if err = verifyChecksum(ctx, t.content(), source); err == nil {
		resolved, err = s.Import(ctx, t.content(), name)
	}
	if err == nil || ctx.Err() == nil {
		_ = os.RemoveAll(t.dir)
	}
	if resolved.Origin = t.Origin; err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fromURL[name] = resolved
	}
	return err
}

func verifyChecksum(ctx context.Context, content *io.SectionReader, source api.ImageURL) error {
	if source.Checksum == "" {
		return nil
	}
	hash := sha256.New()
	if source.Algorithm == "sha512" {
		hash = sha512.New()
	}
	if _, err := io.Copy(hash, until(ctx, content)); err != nil {
		return err
	}
	got := hex.EncodeToString(hash.Sum(nil))
	if got == source.Checksum {
		return nil
	}
	mismatch := fmt.Errorf("its %s checksum is %s, not %s", source.Algorithm, got, source.Checksum)
	head, _ := diskFile{content}.at(0, headSize)
	if cause := refuseDocument(head); cause != nil {
		return fmt.Errorf("%w; %w", mismatch, cause)
	}
	return fmt.Errorf("%w; the file has changed or is damaged, or the checksum is not that of the file as it is published", mismatch)
}
