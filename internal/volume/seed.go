//go:build linux

package volume

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
)

// A Seed is what an empty copy starts with.
type Seed struct {
	// Dir is a directory inside an image's Root. Without one, there are no files.
	Root, Dir string
	// UID and GID get a copy for which no image has a directory.
	UID, GID int
}

// seed holds a whole seed until all of it has been moved into data. That is never replaced, since others may have it mounted.
func (p place) seed() string { return filepath.Join(p.root(), "seed") }

func (s *Store) lockSeeding(id string) (unlock func()) {
	s.mu.Lock()
	lock := cmp.Or(s.seeding[id], &sync.Mutex{})
	s.seeding[id] = lock
	s.mu.Unlock()
	lock.Lock()
	return lock.Unlock
}

func (s *Store) finishSeed(id string) error {
	defer s.lockSeeding(id)()
	return s.placeOf(id).plant()
}

// Seed fills an open copy that has never held anything. After a crash it has all of the seed or none, by the time that anything starts.
func (s *Store) Seed(id string, seed Seed) error {
	defer s.lockSeeding(id)()
	p := s.placeOf(id)
	if err := p.plant(); err != nil {
		return err
	}
	was, _ := atomicfile.Load[record](p.record()) // without it, only what is empty is filled
	is := was
	switch {
	case was.Filled || !isEmpty(p.data()):
	case seed.Dir != "":
		if err := p.sow(seed, was.Owned); err != nil {
			return fmt.Errorf("fill it from the image: %w", err)
		}
		is.Owned = true
	case !was.Owned && seed.UID+seed.GID != 0:
		if err := os.Chown(p.data(), seed.UID, seed.GID); err != nil {
			return err
		}
		is.Owned = true
	}
	if is.Filled = was.Filled || !isEmpty(p.data()); is == was {
		return nil
	}
	return cmp.Or(atomicfile.Sync(p.data()), atomicfile.Save(p.record(), is, atomicfile.SurvivePowerCut))
}

// sow copies a seed. One without files does not take the copy from an earlier owner.
func (p place) sow(seed Seed, owned bool) error {
	staged := p.seed() + arriving
	defer os.RemoveAll(staged)
	if err := cmp.Or(os.RemoveAll(staged), os.Mkdir(staged, 0o700)); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		writer.CloseWithError(pack(writer, seed.Root, seed.Dir))
	}()
	err := unpack(reader, staged)
	_ = reader.Close()
	if <-packed; err != nil || owned && isEmpty(staged) {
		return err
	}
	if !isEmpty(staged) {
		err = atomicfile.SyncFilesystem(staged)
	}
	if err == nil {
		err = os.Rename(staged, p.seed())
	}
	return cmp.Or(err, atomicfile.Sync(p.root()), p.plant())
}

// plant moves a whole seed, if there is one, into place. It can be repeated.
func (p place) plant() error {
	var stat unix.Stat_t
	if err := unix.Lstat(p.seed(), &stat); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	entries, err := os.ReadDir(p.seed())
	for _, entry := range entries {
		// What a running instance has made meanwhile stays.
		if failure := unix.Renameat2(unix.AT_FDCWD, filepath.Join(p.seed(), entry.Name()), unix.AT_FDCWD, filepath.Join(p.data(), entry.Name()), unix.RENAME_NOREPLACE); !errors.Is(failure, fs.ErrExist) {
			err = cmp.Or(err, failure)
		}
	}
	top := &tar.Header{Uid: int(stat.Uid), Gid: int(stat.Gid), Mode: int64(stat.Mode), ModTime: time.Unix(stat.Mtim.Unix()), PAXRecords: attributesOf(p.seed())}
	if err := cmp.Or(err, describe(p.data(), top), atomicfile.Sync(p.data())); err != nil {
		return err
	}
	return cmp.Or(os.RemoveAll(p.seed()), atomicfile.Sync(p.root()))
}
