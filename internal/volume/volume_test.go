//go:build linux

package volume

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) *Store {
	if os.Getuid() != 0 {
		t.Skip("owners and mounts need root")
	}
	s := NewStore(t.TempDir())
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func create(t *testing.T, s *Store, spec link.Volume) string {
	t.Helper()
	check(t, s.Create(t.Context(), spec, nil))
	dir, err := s.Open(spec.ID)
	check(t, err)
	return dir
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return strings.TrimSpace(string(output))
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
}

func TestATarKeepsAllThatAFileIs(t *testing.T) {
	s := newStore(t)
	from := create(t, s, link.Volume{ID: "from"})
	shell(t, from, `mkdir -p d/empty; echo text >d/f; ln d/f hard; ln -s /nowhere soft; mkfifo pipe; head -c 65536 /dev/zero >zeros; echo x >"$(printf 'é%0200d' 1)"
		truncate -s 8M holes void; echo a | dd of=holes bs=4k seek=99 conv=notrunc status=none; cp holes tail; echo end >>tail
		chown -hR 70:3000000 .; chmod 4750 d/f; chmod 1777 d/empty; chmod 700 .`)
	check(t, unix.Setxattr(filepath.Join(from, "holes"), "user.note", []byte("a\x00b"), 0))
	const describe = `find . -printf '%p %y %m %U:%G %T@ %l\n' -type f -printf '%p %n %s\n' -exec cksum {} + | sort; du -k holes void tail zeros | awk '{print ($1 > 60)}'`
	before := shell(t, from, describe)
	var archive bytes.Buffer
	if check(t, s.Export(t.Context(), "from", &archive)); archive.Len() > 1<<20 {
		t.Errorf("the archive has %d bytes", archive.Len())
	}
	other := t.TempDir()
	check(t, os.WriteFile(filepath.Join(other, "a.tar"), archive.Bytes(), 0o600))
	check(t, s.Create(t.Context(), link.Volume{ID: "to"}, &archive))
	want(t, shell(t, s.placeOf("to").data(), describe), before)
	want(t, attributesOf(filepath.Join(s.placeOf("to").data(), "holes"))[attributePrefix+"user.note"], "a\x00b")

	want(t, shell(t, other, "mkdir x; cd x; tar xpf ../a.tar --warning=none; tar czSf ../b.tgz --format=posix .; "+describe), before)
	check(t, withFile(filepath.Join(other, "b.tgz"), func(file *os.File) error { return s.Create(t.Context(), link.Volume{ID: "gnu"}, file) }))
	want(t, shell(t, s.placeOf("gnu").data(), describe), before)
}

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, header := range headers {
		check(t, writer.WriteHeader(&header))
		_, _ = writer.Write(make([]byte, header.Size))
	}
	check(t, writer.Close())
	return archive.Bytes()
}

func TestABadArchiveLeavesNothing(t *testing.T) {
	s := newStore(t)
	whole := tarOf(t, tar.Header{Name: "a", Size: 600}, tar.Header{Name: "b", Size: 1})
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(whole)
	check(t, zipper.Close())
	bad := [][]byte{[]byte("text"), zipped.Bytes()[:zipped.Len()-4], tarOf(t, tar.Header{Name: "../out"})}
	for length := 0; length < len(whole); length += 256 {
		bad = append(bad, whole[:length])
	}
	for i, archive := range bad {
		if err := s.Create(t.Context(), link.Volume{ID: "v"}, bytes.NewReader(archive)); !errors.Is(err, ErrArchive) || !isEmpty(s.dir) {
			t.Errorf("archive %d: got %v", i, err)
		}
	}
	outside := t.TempDir()
	_ = s.Create(t.Context(), link.Volume{ID: "v"}, bytes.NewReader(tarOf(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: outside}, tar.Header{Name: "l/f"})))
	want(t, shell(t, outside, "ls"), "")
}

func TestASeedIsWholeAndComesOnce(t *testing.T) {
	s, image := newStore(t), t.TempDir()
	shell(t, image, "mkdir -m 750 real; touch real/a real/b; chown -R 70:71 real; ln -s /real db")
	seed, dir := Seed{Root: image, Dir: "/db"}, create(t, s, link.Volume{ID: "v"})
	check(t, s.Seed("v", Seed{UID: 5}))
	inode := shell(t, dir, "test $(stat -c %u .) = 5; mkdir ../seed.new; touch ../seed.new/half; stat -c %i .")
	check(t, s.Seed("v", seed))
	want(t, shell(t, dir, "stat -c '%i %u:%g %a' .; ls; rm a b"), inode+" 70:71 750\na\nb")
	check(t, s.Seed("v", seed))
	want(t, shell(t, dir, "ls"), "")

	dir = create(t, s, link.Volume{ID: "crashed"})
	shell(t, dir, "mkdir -m 700 ../seed; touch a ../seed/b")
	check(t, s.Seed("crashed", Seed{}))
	want(t, shell(t, dir, "stat -c %a .; ls; ls .."), "700\na\nb\ndata")
}

func TestASizeIsEnforcedByOneFilesystem(t *testing.T) {
	s := newStore(t)
	dir := create(t, s, link.Volume{ID: "sized", Size: 16 << 20})
	if limit, _ := s.Limit("sized", 8<<20); limit == 0 {
		t.Skip("there are no loop devices, or no mkfs.ext4")
	}
	fill := func() error { return os.WriteFile(filepath.Join(dir, "f"), make([]byte, 20<<20), 0o600) }
	if err := fill(); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	// An open file keeps the filesystem, as another mount namespace would.
	check(t, withFile(dir, func(held *os.File) error {
		check(t, s.Close())
		_, err := s.Open("sized")
		check(t, err)
		was, _ := held.Stat()
		if is, _ := os.Stat(dir); !os.SameFile(was, is) {
			t.Error("it has a second loop device")
		}
		return nil
	}))
}

func TestASizeGrowsWhileItIsMounted(t *testing.T) {
	s := newStore(t)
	dir := create(t, s, link.Volume{ID: "growing", Size: 16 << 20})
	limit, err := s.Limit("growing", 64<<20)
	if limit == 0 || errors.Is(err, unix.EPERM) && limit == 16<<20 {
		t.Skip("growing needs loop devices, mkfs.ext4 and CAP_SYS_RESOURCE")
	}
	check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "f"), make([]byte, 40<<20), 0o600)))
}
