//go:build linux

// Package image keeps a node's images: it pulls, downloads, imports, copies, verifies, unpacks and collects them.
//
// Under its directory, records/ describes each image by digest, layers/ holds
// each unpacked layer once for all images, and the patches that fit one to the
// layers below it. blobs/ holds the originals of imported images, which no registry
// could give back, and among them the drives of VMs, which are used in place. Everything is built in scratch/ and renamed into place, so
// whatever is in place is whole. Downloads and layers from other nodes grow in partial/ instead,
// which outlives the process.
package image

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/panics"
	"github.com/hostler/hostler/internal/wake"
)

// An Image is ready to run.
type Image struct {
	Config v1.Config
	// Layers holds directories in overlayfs's format, lowest first.
	Layers []string
	// Drives holds a VM's disks, the root first.
	Drives []Drive
}

// A Drive is a VM's disk in a file, which must not be written.
type Drive struct {
	// Name is RootDrive, or that of an extra disk.
	Name string
	Path string
	// Format is qcow2, raw or iso, and Size is what a guest sees.
	Format string
	Size   int64
}

// RootDrive names the drive that a VM starts from.
const RootDrive = "root"

// A record is what is known of an image. Its layers may or may not be unpacked.
type record struct {
	Config v1.Config `json:"config"`
	Layers []layer   `json:"layers"`
	Drives []drive   `json:"drives,omitempty"`
	// Unchecked says that the drives are coming from a peer, and have not all been inspected.
	Unchecked bool `json:"unchecked,omitempty"`
	// Architecture is what these layers are for, if that is known.
	Architecture string `json:"architecture,omitempty"`
	// Offered is all the architectures of the digest, as in link.Image. It is nil until the registry has been asked.
	Offered *string `json:"offered,omitempty"`
	// Blobs lists what an imported image keeps in blobs/.
	Blobs []v1.Hash `json:"blobs,omitempty"`
}

type layer struct {
	// Digest and Size describe the blob, and DiffID the tar inside it.
	Digest v1.Hash `json:"digest"`
	Size   int64   `json:"size"`
	DiffID v1.Hash `json:"diff_id"`
	// Filled is how much of a drive is said not to be holes.
	Filled int64 `json:"filled,omitempty"`
}

// space is what the blob is expected to take on disk.
func (l layer) space() int64 {
	if l.Filled > 0 {
		return min(l.Filled, l.Size)
	}
	return l.Size
}

// parts returns the layers and the drives.
func (r record) parts() []layer {
	parts := slices.Clone(r.Layers)
	for _, d := range r.Drives {
		parts = append(parts, d.layer)
	}
	return parts
}

func (r record) size() (total int64) {
	for _, l := range r.parts() {
		total += l.Size
	}
	return total
}

// A Store is a directory of images. One process uses it at a time.
type Store struct {
	// Peers is set before the store is used. Nil means that there are no other nodes.
	Peers Peers

	dir      string
	registry *registry
	web      webTransport
	// slots bounds how many layers are unpacked at once.
	slots chan struct{}

	// mu also keeps collection apart from saving a record.
	mu    sync.Mutex
	held  map[string]int
	fresh map[string]time.Time
	// images and copies hold the fetches under way by source and digest, layers by diff ID, derivations by path, and downloads by URL.
	images, copies, layers, derivations, downloads map[string]*fetch
	// fromURL holds what each URL last gave.
	fromURL map[string]link.ResolvedImage
	// claimed holds the names in partial/ that are in use.
	claimed   map[string]bool
	unclaimed wake.Broadcast
}

// Open returns the store in dir. Each of caDirs may hold a directory of CA certificates for each registry host.
func Open(dir string, caDirs []string) (*Store, error) {
	transport := newTransport(caDirs)
	s := &Store{
		dir: dir, registry: &registry{transport}, web: webTransport{transport}, slots: make(chan struct{}, 4),
		held: map[string]int{}, fresh: map[string]time.Time{}, claimed: map[string]bool{},
		images: map[string]*fetch{}, copies: map[string]*fetch{}, layers: map[string]*fetch{}, derivations: map[string]*fetch{},
		downloads: map[string]*fetch{}, fromURL: map[string]link.ResolvedImage{},
	}
	err := os.RemoveAll(s.path("scratch"))
	for _, name := range []string{"records", "layers", "blobs", "partial", "scratch"} {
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
	imported := wanted.Repository == ""
	if err != nil || !s.hasLayers(r) || imported && !s.hasOriginals(r) || !imported && s.hasPrivate(r) {
		// That one source has an image says nothing of another.
		err = s.share(ctx, s.images, fencedKey(ctx, wanted.Repository+wanted.Digest), progress, func(ctx context.Context, progress Progress) error {
			defer s.Hold(wanted.Digest)()
			if imported {
				return s.fetchImported(ctx, digest, progress)
			}
			return s.pull(ctx, wanted, digest, progress)
		})
		if err == nil {
			r, err = atomicfile.Load[record](s.recordPath(digest))
		}
		if err != nil {
			return nil, err
		}
	}
	// Anyone can push the manifest of someone else's import.
	if !imported && len(r.Drives) > 0 {
		return nil, errRegistryDrives
	}
	if err := r.checkPlatform(); err != nil {
		return nil, err
	}
	_ = os.Chtimes(s.recordPath(digest), time.Time{}, time.Now()) // collection goes by last use
	layers, err := s.stack(r)
	if err != nil {
		return nil, err
	}
	return &Image{Config: r.Config, Layers: layers, Drives: s.drivesOf(r)}, nil
}

// Ready returns, sorted, the digests of the images that can be started without fetching anything.
func (s *Store) Ready() []string {
	return s.digests(func(r record) bool { return r.checkPlatform() == nil && s.isReady(r) })
}

func (s *Store) digests(chosen func(record) bool) (digests []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	records, _ := s.records()
	for _, r := range records {
		// A crash can leave a record's temporary file, whose name is no digest.
		if _, err := v1.NewHash(r.digest); err == nil && !r.unreadable && chosen(r.record) {
			digests = append(digests, r.digest)
		}
	}
	slices.Sort(digests)
	return digests
}

func (s *Store) isReady(r record) bool {
	return s.hasLayers(r) && (len(r.Drives) == 0 || s.hasOriginals(r))
}

func (s *Store) hasLayers(r record) bool {
	return !slices.ContainsFunc(r.Layers, func(l layer) bool { return !exists(s.layerPath(l)) })
}

func (s *Store) fetchImported(ctx context.Context, digest v1.Hash, progress Progress) error {
	r, err := atomicfile.Load[record](s.recordPath(digest))
	if err != nil || !s.hasOriginals(r) {
		copyErr := s.copyOriginals(ctx, digest, progress)
		r, err = atomicfile.Load[record](s.recordPath(digest))
		// If other images have brought all of its layers, it can run without its originals.
		if err != nil || copyErr != nil && !s.isReady(r) {
			return cmp.Or(copyErr, err)
		}
	}
	return s.fetchLayers(ctx, r, fromCluster, progress, func(_ context.Context, l layer, _ Progress) (io.ReadCloser, error) {
		return os.Open(s.blobPath(l.Digest))
	})
}

// pull fetches an image from its registry, or else through nodes that may have better access to that.
func (s *Store) pull(ctx context.Context, wanted link.Image, digest v1.Hash, progress Progress) error {
	err := s.pullFrom(ctx, registryImage{s.registry, wanted.Repository}, digest, progress)
	if err == nil || s.Peers == nil || errors.Is(err, unix.ENOSPC) {
		return err
	}
	if s.pullFrom(ctx, s.fromPeers(wanted), digest, progress) != nil {
		return err
	}
	return nil
}

// A source is where an image can be pulled from.
type source interface {
	describe(ctx context.Context, digest v1.Hash) (record, error)
	openLayer(ctx context.Context, l layer, progress Progress) (io.ReadCloser, error)
}

func (s *Store) pullFrom(ctx context.Context, from source, digest v1.Hash, progress Progress) error {
	r, err := atomicfile.Load[record](s.recordPath(digest))
	if err != nil {
		if r, err = from.describe(ctx, digest); err == nil {
			err = cmp.Or(r.checkPullable(), r.checkPlatform())
		}
		if err != nil {
			return err
		}
		if err := s.saveRecord(digest, r); err != nil {
			return s.explainFull(err)
		}
	}
	return s.fetchLayers(ctx, r, fromRegistry, progress, from.openLayer)
}

func (s *Store) saveRecord(digest v1.Hash, r record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh[digest.String()] = time.Now()
	// A pull must not disown the originals that a copy of the same image has brought meanwhile.
	if old, err := atomicfile.Load[record](s.recordPath(digest)); err == nil && r.Blobs == nil {
		r.Blobs = old.Blobs
	}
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
			// Bytes may pass twice, as when they are copied and then unpacked.
			err := panics.Catch(func() error {
				return work(workCtx, func(done, total int64) { update(func() { f.done, f.total = max(f.done, done), total }) })
			})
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
