//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/isolated"
	"github.com/hostler/hostler/internal/link"
)

func TestMain(m *testing.M) {
	isolated.Main(func() int {
		// Neither the credentials nor the proxies of whoever runs the tests may count.
		path := os.Getenv("PATH")
		os.Clearenv()
		_ = os.Setenv("PATH", path)
		// Each layer ends with a sync, which on a shared disk waits for everyone's writes.
		dir, err := os.MkdirTemp("", "images")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(dir)
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=2g"); err != nil {
			panic(err)
		}
		defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }()
		_ = os.Setenv("TMPDIR", dir)
		unix.Umask(0o077) // nothing in an image may depend on it
		return m.Run()
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sure is for the making of fixtures.
func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

// tarOf makes a tar of entries such as "dir/", "file content", "link -> target" and "hard => target".
// Further words give a mode (0750), an owner (7:8) or an attribute (user.a=b).
func tarOf(entries ...string) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, entry := range entries {
		words, content := strings.Split(entry, " "), ""
		header := &tar.Header{Typeflag: tar.TypeReg, Name: words[0], Mode: 0o644, PAXRecords: map[string]string{}}
		if strings.HasSuffix(header.Name, "/") {
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
		}
		for _, word := range words[1:] {
			switch name, value, isAttribute := strings.Cut(word, "="); {
			case word == "->":
				header.Typeflag = tar.TypeSymlink
			case word == "=>":
				header.Typeflag = tar.TypeLink
			case isAttribute:
				header.PAXRecords["SCHILY.xattr."+name] = value
			case word[0] == '0':
				header.Mode = sure(strconv.ParseInt(word, 8, 64))
			case strings.Contains(word, ":"):
				sure(fmt.Sscanf(word, "%d:%d", &header.Uid, &header.Gid))
			case header.Typeflag == tar.TypeReg:
				content, header.Size = word, int64(len(word))
			default:
				header.Linkname = word
			}
		}
		sure(0, writer.WriteHeader(header))
		sure(writer.Write([]byte(content)))
	}
	sure(0, writer.Close())
	return buffer.Bytes()
}

// through pipes content through a program.
func through(content []byte, program string, args ...string) []byte {
	command := exec.Command(program, args...)
	command.Stdin = bytes.NewReader(content)
	return sure(command.Output())
}

// A packedLayer is a blob whose diff ID is given rather than computed.
type packedLayer struct {
	v1.Layer
	diffID v1.Hash
}

func (l packedLayer) DiffID() (v1.Hash, error) { return l.diffID, nil }

func layerOf(plain []byte, compressor string) packedLayer {
	blob := static.NewLayer(through(plain, compressor), types.MediaType("application/vnd.oci.image.layer.v1.tar+"+compressor))
	return packedLayer{blob, sure(static.NewLayer(plain, "").Digest())}
}

func gzipped(entries ...string) v1.Layer { return layerOf(tarOf(entries...), "gzip") }

func imageFor(architecture string, layers ...v1.Layer) v1.Image {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	config := &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Cmd: []string{"serve"}}}
	return sure(mutate.AppendLayers(sure(mutate.ConfigFile(base, config)), layers...))
}

func imageOf(layers ...v1.Layer) v1.Image { return imageFor(platform.Architecture, layers...) }

// indexOf has an image for each architecture, whose one file names it.
func indexOf(architectures ...string) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, architecture := range architectures {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        imageFor(architecture, gzipped("for "+architecture)),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	return index
}

func newStore(t *testing.T, caDirs ...string) *Store { return sure(Open(t.TempDir(), caDirs)) }

func ensure(t *testing.T, s *Store, wanted link.Image) (*Image, error) {
	return s.Ensure(t.Context(), wanted, func(_, _ int64) {})
}

func pull(t *testing.T, s *Store, name string) (*Image, error) {
	resolved, err := s.Resolve(t.Context(), name)
	if err != nil {
		return nil, err
	}
	return ensure(t, s, resolved.Image)
}

func mount(t *testing.T, kind, options string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, unix.Mount(kind, dir, kind, 0, options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func overlay(t *testing.T, image *Image) string {
	t.Helper()
	// Mount options cannot quote the commas and colons in a test's directory.
	var lower []string
	for _, layer := range slices.Backward(append([]string{t.TempDir()}, image.Layers...)) {
		dir := sure(os.Open(layer))
		defer dir.Close()
		lower = append(lower, fmt.Sprintf("/proc/self/fd/%d", dir.Fd()))
	}
	return mount(t, "overlay", "lowerdir="+strings.Join(lower, ":"))
}

// listing describes what is under root in the words of tarOf, without those that are its defaults.
func listing(t *testing.T, root string) (entries []string) {
	t.Helper()
	firstName := map[uint64]string{}
	must(t, filepath.Walk(root, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == root {
			return err
		}
		stat, entry := info.Sys().(*syscall.Stat_t), file[len(root)+1:]
		usual := uint32(0o644)
		switch {
		case info.IsDir():
			entry, usual = entry+"/", 0o755
		case firstName[stat.Ino] != "":
			entry += " => " + firstName[stat.Ino]
		case info.Mode()&fs.ModeSymlink != 0:
			entry, usual = entry+" -> "+sure(os.Readlink(file)), 0o777
		default:
			firstName[stat.Ino] = entry
			entry = strings.TrimSpace(entry + " " + string(sure(os.ReadFile(file))))
		}
		if mode := stat.Mode & 0o7777; mode != usual {
			entry += fmt.Sprintf(" 0%o", mode)
		}
		if stat.Uid+stat.Gid != 0 {
			entry += fmt.Sprintf(" %d:%d", stat.Uid, stat.Gid)
		}
		for _, name := range []string{"security.capability", "user.note", "trusted.note"} {
			value := make([]byte, 64)
			if size, err := unix.Lgetxattr(file, name, value); err == nil {
				entry += " " + name + "=" + string(value[:size])
			}
		}
		entries = append(entries, entry)
		return nil
	}))
	return entries
}

// wantFiles takes the result of a pull, and checks what a container would see of it.
func wantFiles(t *testing.T, want ...string) func(*Image, error) {
	return func(image *Image, err error) {
		t.Helper()
		must(t, err)
		if diff := cmp.Diff(want, listing(t, overlay(t, image))); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
}

func wantEmpty(t *testing.T, s *Store, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		if left := sure(os.ReadDir(s.path(dir))); len(left) > 0 {
			t.Errorf("%s holds %v", dir, left)
		}
	}
}
