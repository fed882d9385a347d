//go:build linux

package image

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
)

func imported(t *testing.T, s *Store, archive []byte) link.Image {
	return sure(s.Import(t.Context(), bytes.NewReader(archive), "app")).Image
}

func isUnpacked(image *Image) bool {
	return !slices.ContainsFunc(image.Layers, func(dir string) bool { return !exists(dir) })
}

func TestCollect(t *testing.T) {
	s, base := newStore(t), gzipped("d/ 0700")
	wanted, images := map[string]link.Image{}, map[string]*Image{}
	for _, name := range []string{"named", "held", "forgotten"} {
		wanted[name] = imported(t, s, dockerArchive(map[string]v1.Image{name: imageOf(base, gzipped("d/"+name))}))
		images[name] = sure(ensure(t, s, wanted[name]))
	}
	s.Collect(nil)
	wantFiles(t, "d/ 0700", "d/forgotten")(images["forgotten"], nil) // it is too new to have a name

	s = sure(Open(s.dir, nil))
	release, other := s.Hold(wanted["held"].Digest), s.Hold(wanted["held"].Digest)
	other()
	other()
	s.Collect(map[string]bool{wanted["named"].Digest: true})
	wantFiles(t, "d/ 0700", "d/named")(images["named"], nil)
	wantFiles(t, "d/ 0700", "d/held")(images["held"], nil)
	if isUnpacked(images["forgotten"]) {
		t.Error("the forgotten image is still there")
	}
	release()
	s.Collect(nil)
	wantEmpty(t, s, "records", "layers", "blobs", "scratch")
}

func TestCollectSparesWhatAnUnreadableRecordMayName(t *testing.T) {
	s := newStore(t)
	wanted := imported(t, s, tarOf("a"))
	image, path := sure(ensure(t, s, wanted)), s.recordPath(sure(v1.NewHash(wanted.Digest)))
	good := sure(os.ReadFile(path))
	must(t, os.WriteFile(path, []byte("{"), 0o600))
	release := s.Hold(wanted.Digest)
	s.Collect(nil)
	wantFiles(t, "a")(image, nil)
	release()
	s.Collect(map[string]bool{wanted.Digest: true})
	must(t, os.WriteFile(path, good, 0o600))
	wantFiles(t, "a")(ensure(t, s, wanted))
}

// smallStore has 100 MiB. It is low below 58 MiB free, and full below 48.
func smallStore(t *testing.T) *Store { return sure(Open(mount(t, "tmpfs", "size=100m"), nil)) }

func bigImage(name string, mebibytes int) v1.Image {
	return imageOf(layerOf(tarOf(name+" "+strings.Repeat("x", mebibytes<<20)), "zstd"))
}

func TestMakeRoomDropsTheLeastRecentlyUsed(t *testing.T) {
	s := smallStore(t)
	var wanted []link.Image
	var images []*Image
	for i, name := range []string{"held", "reused", "idle", "recent"} {
		wanted = append(wanted, imported(t, s, tarOfDir(ociLayout(t, named(bigImage(name, 8), "", "")))))
		images = append(images, sure(ensure(t, s, wanted[i])))
		must(t, os.Chtimes(s.recordPath(sure(v1.NewHash(wanted[i].Digest))), time.Time{}, time.Unix(int64(i+1), 0)))
	}
	defer s.Hold(wanted[0].Digest)()
	sure(ensure(t, s, wanted[1]))
	check := func(want ...bool) {
		t.Helper()
		s.MakeRoom()
		for i, image := range images {
			if isUnpacked(image) != want[i] {
				t.Errorf("image %d is unpacked: %v, want %v", i, !want[i], want[i])
			}
		}
	}
	check(true, true, true, true)
	filler := filepath.Join(s.dir, "filler")
	must(t, os.WriteFile(filler, make([]byte, 14<<20), 0o600))
	check(true, true, false, true)
	must(t, os.WriteFile(filler, make([]byte, 60<<20), 0o600))
	check(true, false, false, false)
	must(t, os.Remove(filler))
	sure(ensure(t, s, wanted[2])) // from the blob that was kept
	check(true, false, true, false)
}

func TestAPullMakesRoomOrNamesTheFullDisk(t *testing.T) {
	s, host := smallStore(t), startRegistry(t)
	idle := sure(pull(t, s, push(t, host+"/app", bigImage("idle", 30))))
	if image := sure(pull(t, s, push(t, host+"/app", bigImage("next", 30)))); isUnpacked(idle) || !isUnpacked(image) {
		t.Error("the idle image did not give way")
	}
	huge := bigImage("huge", 60)
	_, pullErr := pull(t, s, push(t, host+"/app", huge))
	_, importErr := load(t, s, dockerArchive(map[string]v1.Image{"app": huge}), "app")
	_, spoolErr := load(t, s, bytes.Repeat([]byte("x"), 60<<20), "app")
	for _, err := range []error{pullErr, importErr, spoolErr} {
		if wantError(t, err, "the disk that holds "+s.dir+" is full"); !errors.Is(err, unix.ENOSPC) || strings.Count(err.Error(), "is full") != 1 {
			t.Errorf("%v should be ENOSPC, and say so once", err)
		}
	}
	wantEmpty(t, s, "layers", "blobs", "scratch")
}
