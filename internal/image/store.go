//go:build linux

// Package image keeps a node's images: it pulls, imports, verifies, unpacks and collects them.
//
// Under its directory, records/ describes each image by digest, layers/ holds
// each unpacked layer once for all images, and the patches that fit one to the
// layers below it. blobs/ holds the originals of imported images, which no registry
// could give back. Everything is built in scratch/ and renamed into place, so
// whatever is in place is whole.
package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

// An Image is ready to run.
type Image struct {
	Config v1.Config
	// Layers holds directories in overlayfs's format, lowest first.
	Layers []string
}

// A record is what is known of an image. Its layers may or may not be unpacked.
type record struct {
	Config v1.Config `json:"config"`
	Layers []layer   `json:"layers"`
	// Blobs lists what an imported image keeps in blobs/.
	Blobs []v1.Hash `json:"blobs,omitempty"`
}

type layer struct {
	// Digest and Size describe the blob, and DiffID the tar inside it.
	Digest v1.Hash `json:"digest"`
	Size   int64   `json:"size"`
	DiffID v1.Hash `json:"diff_id"`
}

func (r record) size() (total int64) {
	for _, l := range r.Layers {
		total += l.Size
	}
	return total
}

// A Store is a directory of images. One process uses it at a time.
type Store struct {
	dir      string
	registry *registry
	// slots bounds how many layers are unpacked at once.
	slots chan struct{}

	// mu also keeps collection apart from saving a record.
	mu    sync.Mutex
	held  map[string]int
	fresh map[string]time.Time
	// images holds the fetches under way by digest, and layers by diff ID.
	images, layers map[string]*fetch
}

// Open returns the store in dir. Each of caDirs may hold a directory of CA certificates for each registry host.
func Open(dir string, caDirs []string) (*Store, error) {
	s := &Store{
		dir: dir, registry: newRegistry(caDirs), slots: make(chan struct{}, 4),
		held: map[string]int{}, fresh: map[string]time.Time{}, images: map[string]*fetch{}, layers: map[string]*fetch{},
	}
	err := os.RemoveAll(s.path("scratch"))
	for _, name := range []string{"records", "layers", "blobs", "scratch"} {
		err = errors.Join(err, os.MkdirAll(s.path(name), 0o700))
	}
	return s, err
}

func (s *Store) path(parts ...string) string { return filepath.Join(s.dir, filepath.Join(parts...)) }

func (s *Store) recordPath(digest v1.Hash) string { return s.path("records", digest.Hex) }
func (s *Store) layerPath(l layer) string         { return s.path("layers", l.DiffID.Hex) }
func (s *Store) blobPath(digest v1.Hash) string   { return s.path("blobs", digest.Hex) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Hold keeps an image from being collected until release is called.
func (s *Store) Hold(digest string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[digest]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held[digest]--; s.held[digest] == 0 {
			delete(s.held, digest)
		}
	})
}

// Progress is told how many of an image's bytes have been fetched.
type Progress func(done, total int64)

// Ensure returns an image, and first fetches what is missing of it. However many
// callers ask at once, each part is fetched once. The caller should Hold the image.
func (s *Store) Ensure(ctx context.Context, wanted link.Image, progress Progress) (*Image, error) {
	digest, err := v1.NewHash(wanted.Digest)
	if err != nil {
		return nil, err
	}
	r, err := atomicfile.Load[record](s.recordPath(digest))
	if err != nil || slices.ContainsFunc(r.Layers, func(l layer) bool { return !exists(s.layerPath(l)) }) {
		err = s.share(ctx, s.images, wanted.Digest, progress, func(ctx context.Context, progress Progress) error {
			defer s.Hold(wanted.Digest)()
			return s.fetchImage(ctx, wanted.Repository, digest, progress)
		})
		if err == nil {
			r, err = atomicfile.Load[record](s.recordPath(digest))
		}
		if err != nil {
			return nil, err
		}
	}
	_ = os.Chtimes(s.recordPath(digest), time.Time{}, time.Now()) // collection goes by last use
	layers, err := s.stack(r)
	if err != nil {
		return nil, err
	}
	return &Image{Config: r.Config, Layers: layers}, nil
}

func (s *Store) fetchImage(ctx context.Context, repository string, digest v1.Hash, progress Progress) error {
	r, err := atomicfile.Load[record](s.recordPath(digest))
	lost := fmt.Errorf("the imported image %.19s is not on this node; import it again", digest)
	if err != nil && repository == "" {
		return lost
	}
	if err != nil {
		if r, err = s.registry.describe(ctx, repository, digest); err != nil {
			return err
		}
		if err := s.saveRecord(digest, r); err != nil {
			return s.explainFull(err)
		}
	}
	return s.fetchLayers(ctx, r, progress, func(ctx context.Context, blob v1.Hash) (io.ReadCloser, error) {
		file, err := os.Open(s.blobPath(blob))
		switch {
		case !errors.Is(err, fs.ErrNotExist):
			return file, err
		case repository == "":
			return nil, lost
		}
		return s.registry.openBlob(ctx, repository, blob)
	})
}

func (s *Store) saveRecord(digest v1.Hash, r record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh[digest.String()] = time.Now()
	return atomicfile.Save(s.recordPath(digest), r, atomicfile.SurvivePowerCut)
}

// A fetch is work that several callers wait for. It is given up when the last of them leaves.
type fetch struct {
	cancel      context.CancelFunc
	changed     wake.Broadcast
	waiters     int
	done, total int64
	ended       bool
	err         error
}

// share runs work, or joins the run that is under way for the same key.
func (s *Store) share(ctx context.Context, running map[string]*fetch, key string, progress Progress, work func(context.Context, Progress) error) error {
	s.mu.Lock()
	f := running[key]
	if f == nil || f.ended {
		workCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		f = &fetch{cancel: cancel}
		running[key] = f
		update := func(change func()) {
			s.mu.Lock()
			change()
			s.mu.Unlock()
			f.changed.Notify()
		}
		go func() {
			err := work(workCtx, func(done, total int64) { update(func() { f.done, f.total = done, total }) })
			update(func() { f.ended, f.err = true, err })
		}()
	}
	f.waiters++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if f.waiters--; f.waiters == 0 {
			f.cancel()
			if running[key] == f {
				delete(running, key)
			}
		}
	}()
	if err := f.changed.Until(ctx, func() bool {
		s.mu.Lock()
		done, total, ended := f.done, f.total, f.ended
		s.mu.Unlock()
		if total > 0 {
			progress(done, total)
		}
		return ended
	}); err != nil {
		return err
	}
	return f.err
}
