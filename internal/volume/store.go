//go:build linux

// Package volume keeps the data of a node's volumes.
//
// Each copy is a directory that is named by its ID, and that appears whole or not at all. Its files are in fs/data.
// If it has a size, fs is a filesystem of its own, in the sparse file disk.img.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

// ErrMissing is the fault of a copy that is not on the node.
var ErrMissing = errors.New("its data is missing")

// The endings of directories that are on their way in or out, and never hold the only copy.
const (
	arriving = ".new"
	leaving  = ".old"
)

// A Store is safe for concurrent use.
type Store struct {
	dir string
	// mu guards mounting and renaming.
	mu sync.Mutex
	// seeding is held for as long as a seed takes, and so is by ID.
	seeding map[string]*sync.Mutex
}

// NewStore returns the store in a directory. It changes nothing yet.
func NewStore(dir string) *Store { return &Store{dir: dir, seeding: map[string]*sync.Mutex{}} }

// A place is the directory of a copy.
type place string

func (s *Store) placeOf(id string) place { return place(filepath.Join(s.dir, id)) }

func (p place) image() string { return filepath.Join(string(p), "disk.img") }
func (p place) root() string  { return filepath.Join(string(p), "fs") }
func (p place) data() string  { return filepath.Join(p.root(), "data") }

// record is inside the filesystem of a copy on Ceph, so that it goes along to the next node.
func (p place) record() string {
	if exists(p.attachment()) {
		return filepath.Join(p.root(), recordFile)
	}
	return filepath.Join(string(p), recordFile)
}

const recordFile = "record.json"

type record struct {
	// Name is for whoever finds the directory without the cluster.
	Name   string `json:"name"`
	Tenant string `json:"tenant,omitempty"`
	// Owned says that its top directory has been given its owner, and Filled that it has held something.
	Owned  bool `json:"owned,omitempty"`
	Filled bool `json:"filled,omitempty"`
}

// IDs returns those of the copies that the node has.
func (s *Store) IDs() (ids []string) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if exists(filepath.Join(s.dir, entry.Name(), recordFile)) && !strings.Contains(entry.Name(), ".") {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// Found returns the copies that the node has, with what they were made as.
func (s *Store) Found() (found []link.FoundVolume) {
	for _, id := range s.IDs() {
		r, _ := atomicfile.Load[record](s.placeOf(id).record()) // one without a name is kept all the same
		found = append(found, link.FoundVolume{ID: id, Tenant: r.Tenant, Name: r.Name})
	}
	return found
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Open returns the directory with a copy's files, which it mounts if need be.
func (s *Store) Open(id string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.placeOf(id)
	if exists(p.image()) {
		if err := p.mount(); err != nil {
			return "", err
		}
	}
	if !exists(p.data()) {
		return "", fmt.Errorf("%w from %s", ErrMissing, p)
	}
	return p.data(), nil
}

func (p place) makeData() error {
	return errors.Join(os.Mkdir(p.data(), 0o755), os.Chmod(p.data(), 0o755))
}

// fill gives an empty copy the content of an archive, if there is one, and its record.
func (p place) fill(spec link.Volume, archive io.Reader) (err error) {
	if archive != nil {
		err = errors.Join(unpack(archive, p.data()), atomicfile.SyncFilesystem(p.data()))
	}
	if errors.Is(err, unix.ENOSPC) && p.isMounted() {
		return fmt.Errorf("it does not fit; give the volume a larger size: %w", err)
	} else if err != nil {
		return err
	}
	filled := !isEmpty(p.data())
	owned := filled || !isPristine(p.data())
	return errors.Join(atomicfile.Sync(p.data()), atomicfile.Sync(p.root()),
		atomicfile.Save(p.record(), record{Name: spec.Name, Tenant: spec.Owner, Owned: owned, Filled: filled}, atomicfile.SurvivePowerCut))
}

// Create makes an empty copy, or with an archive one that has its content. It is durable on return.
func (s *Store) Create(ctx context.Context, spec link.Volume, archive io.Reader) (err error) {
	p := s.placeOf(spec.ID + arriving)
	if err := errors.Join(p.remove(), os.MkdirAll(s.dir, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.remove()) }()
	if err := os.MkdirAll(p.root(), 0o700); err != nil {
		return err
	}
	// Where that cannot be done, Limit says so.
	if spec.Size > 0 && p.format(ctx, spec.Size) != nil {
		if err := errors.Join(context.Cause(ctx), os.RemoveAll(p.image())); err != nil {
			return err
		}
	}
	if err := cmp.Or(p.makeData(), p.fill(spec, archive), namespace.Unmount(p.root())); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := os.Rename(string(p), string(s.placeOf(spec.ID))); err != nil {
		return err
	}
	return errors.Join(atomicfile.Sync(s.dir), atomicfile.Sync(filepath.Dir(s.dir)))
}

// Export writes a tar of a copy. What is written meanwhile may or may not be in it.
func (s *Store) Export(ctx context.Context, id string, to io.Writer) error {
	dir, err := s.Open(id)
	if err == nil {
		err = s.finishSeed(id)
	}
	if err == nil {
		err = pack(untilDone{ctx, to}, dir, "/")
	}
	if err == nil && !exists(dir) {
		return errors.New("the volume was deleted or replaced meanwhile")
	}
	return err
}

// untilDone ends a copy whose reader has gone, which a link would take in and discard.
type untilDone struct {
	ctx context.Context
	to  io.Writer
}

func (w untilDone) Write(p []byte) (int, error) {
	if err := context.Cause(w.ctx); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}

// Remove deletes a copy. No Create of it may be under way.
func (s *Store) Remove(id string) error {
	s.mu.Lock()
	err := os.Rename(string(s.placeOf(id)), string(s.placeOf(id+leaving)))
	delete(s.seeding, id)
	s.mu.Unlock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(s.placeOf(id+leaving).remove(), s.placeOf(id+arriving).remove())
}

func (p place) remove() error {
	if err := namespace.Unmount(p.root()); err != nil {
		return err
	}
	return os.RemoveAll(string(p))
}

// Close unmounts all the copies. None may be in use.
func (s *Store) Close() (err error) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if p := s.placeOf(entry.Name()); entry.IsDir() && exists(p.image()) {
			err = errors.Join(err, namespace.Unmount(p.root()))
		}
	}
	return err
}

// Used returns the disk space that a copy's files take.
func (s *Store) Used(ctx context.Context, id string) (used int64, err error) {
	dir, err := s.Open(id)
	if err != nil {
		return 0, err
	}
	var stat unix.Statfs_t
	if s.placeOf(id).isMounted() && unix.Statfs(dir, &stat) == nil {
		return int64(stat.Blocks-stat.Bfree) * stat.Bsize, nil
	}
	counted := map[uint64]bool{}
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var file unix.Stat_t
		if unix.Lstat(path, &file) == nil && !counted[file.Ino] {
			if used += file.Blocks * 512; file.Nlink > 1 {
				counted[file.Ino] = true
			}
		}
		return context.Cause(ctx)
	})
	return used, err
}

func isEmpty(dir string) bool {
	file, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// isPristine reports whether a directory has the owner and the mode that Create gives.
func isPristine(dir string) bool {
	var stat unix.Stat_t
	return unix.Stat(dir, &stat) == nil && stat.Uid == 0 && stat.Gid == 0 && stat.Mode&0o7777 == 0o755
}

func withFile(path string, use func(*os.File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}
