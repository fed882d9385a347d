//go:build linux

package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/hostler/hostler/internal/link"
)

const mib = 1 << 20

// rawDisk has one partition up to its end, which begins with 256 KiB of data.
func rawDisk(size int) []byte {
	disk := make([]byte, size)
	disk[446+4] = 0x83
	binary.LittleEndian.PutUint32(disk[446+8:], mib/512)
	binary.LittleEndian.PutUint32(disk[446+12:], uint32(size-mib)/512)
	copy(disk[510:], "\x55\xaa")
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 256 << 10 {
		disk[mib+i] = 'a' + byte(random.IntN(16))
	}
	return disk
}

func gptDisk(size int) []byte {
	disk, le := rawDisk(size), binary.LittleEndian
	disk[446+4] = 0xee
	le.PutUint32(disk[446+12:], 0xffffffff)
	copy(disk[512:], "EFI PART")
	le.PutUint64(disk[512+32:], uint64(size/512-1))
	le.PutUint64(disk[512+72:], 2)
	le.PutUint32(disk[512+80:], 128)
	le.PutUint32(disk[512+84:], 128)
	disk[1024] = 1
	le.PutUint64(disk[1024+40:], uint64(size/512-34))
	return disk
}

func asISO(disk []byte) []byte {
	copy(disk[isoStart:], "\x01CD001")
	binary.LittleEndian.PutUint32(disk[isoStart+80:], uint32(len(disk)/2048))
	binary.LittleEndian.PutUint16(disk[isoStart+128:], 2048)
	return disk
}

// qemuImg returns the file OUT that qemu-img makes, given a raw disk of 4 MiB as IN.
func qemuImg(t *testing.T, args string) []byte {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "IN"), rawDisk(4*mib), 0o600))
	through(nil, "env", append([]string{"-C", dir, "qemu-img"}, strings.Fields(args)...)...)
	return sure(os.ReadFile(filepath.Join(dir, "OUT")))
}

func patched(content []byte, offset int, with string) []byte {
	content = slices.Clone(content)
	copy(content[offset:], with)
	return content
}

func allocated(path string) int64 { return sure(os.Stat(path)).Sys().(*syscall.Stat_t).Blocks * 512 }

func wantDrive(t *testing.T, got Drive, name, format string, size int64, content []byte) {
	t.Helper()
	if got.Name != name || got.Format != format || got.Size != size {
		t.Errorf("got the drive %+v, want %s, %s, %d", got, name, format, size)
	}
	if !bytes.Equal(sure(os.ReadFile(got.Path)), content) {
		t.Errorf("the drive %s has other content", name)
	}
	if mode := sure(os.Stat(got.Path)).Mode(); mode != 0o444 {
		t.Errorf("the drive %s has the mode %v", name, mode)
	}
}

func TestImportDisks(t *testing.T) {
	raw, qcow2 := rawDisk(4*mib), qemuImg(t, "convert -O qcow2 IN OUT")
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "disk.raw"), raw, 0o600))
	through(nil, "fallocate", "-d", filepath.Join(dir, "disk.raw"))
	for title, c := range map[string]struct {
		format       string
		disk, packed []byte
	}{
		"qcow2":              {"qcow2", qcow2, nil},
		"qcow2, gzip":        {"qcow2", qcow2, through(qcow2, "gzip")},
		"qcow2, bzip2":       {"qcow2", qcow2, through(qcow2, "bzip2")},
		"qcow2, version 2":   {"qcow2", qemuImg(t, "convert -O qcow2 -o compat=0.10 IN OUT"), nil},
		"qcow2, compressed":  {"qcow2", qemuImg(t, "convert -c -O qcow2 -o compression_type=zstd IN OUT"), nil},
		"qcow2, subclusters": {"qcow2", qemuImg(t, "convert -O qcow2 -o extended_l2=on IN OUT"), nil},
		"qcow2, small":       {"qcow2", qemuImg(t, "convert -O qcow2 -o cluster_size=512 IN OUT"), nil},
		"qcow2, blank":       {"qcow2", qemuImg(t, "create -f qcow2 OUT 4M"), nil},
		"qcow2, allocated":   {"qcow2", qemuImg(t, "create -f qcow2 -o preallocation=metadata OUT 4M"), nil},
		"raw":                {"raw", raw, nil},
		"raw, GPT":           {"raw", gptDisk(4 * mib), nil},
		"raw, xz":            {"raw", raw, through(raw, "xz")},
		"raw, zstd":          {"raw", raw, through(raw, "zstd")},
		"raw, in a tar":      {"raw", raw, through(nil, "tar", "--format=oldgnu", "-Sczf", "-", "-C", dir, "disk.raw")},
		"ISO":                {"iso", asISO(make([]byte, 4*mib)), nil},
		"ISO, hybrid":        {"iso", asISO(rawDisk(4 * mib)), nil},
	} {
		t.Run(title, func(t *testing.T) {
			s, form := newStore(t), link.FormDisk
			if c.packed == nil {
				c.packed = c.disk
			}
			if c.format == "iso" {
				form = link.FormISO
			}
			resolved, err := s.Import(t.Context(), bytes.NewReader(c.packed), "disk")
			must(t, err)
			if want := (link.Image{Digest: imported(t, s, c.disk).Digest, Architectures: platform.Architecture, Form: form, Disk: 4 * mib}); resolved.Image != want {
				t.Errorf("imported as %+v, want %+v", resolved.Image, want)
			}
			image := sure(ensure(t, s, resolved.Image))
			wantDrive(t, image.Drives[0], RootDrive, c.format, 4*mib, c.disk)
			if taken := allocated(image.Drives[0].Path); taken > 300<<10 || resolved.Size > taken {
				t.Errorf("it takes %d bytes, and is said to take %d", taken, resolved.Size)
			}
			wantEmpty(t, s, "scratch", "layers")
			s.Collect(map[string]bool{resolved.Digest: true})
			s.Collect(nil)
			wantEmpty(t, s, "records", "blobs")
		})
	}
}

func TestImportRefusesBadDisks(t *testing.T) {
	qcow2, compressed := qemuImg(t, "convert -O qcow2 IN OUT"), qemuImg(t, "convert -c -O qcow2 IN OUT")
	external, subclusters := qemuImg(t, "create -f qcow2 -o data_file=DATA OUT 4M"), qemuImg(t, "convert -O qcow2 -o extended_l2=on IN OUT")
	for title, c := range map[string]struct {
		disk []byte
		want string
	}{
		"backing file":       {qemuImg(t, "create -f qcow2 -b IN -F raw OUT"), `names a backing file ("IN")`},
		"data file":          {external, "names an external data file"},
		"data file, no flag": {patched(external, 79, "\x00"), "names an external data file"},
		"encrypted":          {patched(qcow2, 35, "\x02"), "encrypted"},
		"corrupt":            {patched(qcow2, 79, "\x02"), "marked corrupt"},
		"unknown feature":    {patched(qcow2, 79, "\x80"), "features that Hostler does not know (0x80)"},
		"huge table":         {patched(qcow2, 36, "\xff"), "the L1 table is too large"},
		"huge size":          {patched(qcow2, 24, "\xff"), "too small for its size"},
		"qcow":               {qemuImg(t, "convert -O qcow IN OUT"), "version 1"},
		"cut in the tables":  {qcow2[:100<<10], "truncated: the L1 table"},
		"cut in the data":    {qcow2[:len(qcow2)-1], "truncated: a cluster of data"},
		"cut, compressed":    {compressed[:len(compressed)-1024], "truncated: a cluster of data"},
		"cut, subclusters":   {subclusters[:len(subclusters)-1], "truncated: a cluster of data"},
		"cut, gzip":          {through(qcow2, "gzip")[:9000], "truncated"},
		"cut raw":            {rawDisk(4 * mib)[:3*mib], "truncated: partition 1 ends at byte 4194304, and the file has 3145728"},
		"cut GPT":            {gptDisk(4 * mib)[:3*mib], "truncated: partition 1"},
		"cut GPT's end":      {gptDisk(4 * mib)[:4*mib-512], "truncated: the GPT's second copy"},
		"cut ISO":            {asISO(rawDisk(4 * mib))[:3*mib], "truncated: the ISO's volume"},
		"HTML":               {[]byte("\n<!DOCTYPE html><title>404</title>"), "it is an HTML page"},
		"XML":                {[]byte(`<?xml version="1.0"?><Error/>`), "it is an XML document"},
		"JSON":               {[]byte(`{"error": "denied"}`), "it is a JSON document"},
		"VMDK":               {qemuImg(t, "convert -O vmdk IN OUT"), "qemu-img convert -f vmdk"},
		"VHD":                {qemuImg(t, "convert -O vpc IN OUT"), "qemu-img convert -f vpc"},
		"VHD, fixed":         {qemuImg(t, "convert -O vpc -o subformat=fixed IN OUT"), "qemu-img convert -f vpc"},
		"VHDX":               {qemuImg(t, "convert -O vhdx IN OUT"), "qemu-img convert -f vhdx"},
		"VDI":                {qemuImg(t, "convert -O vdi IN OUT"), "qemu-img convert -f vdi"},
		"no signature":       {patched(rawDisk(4*mib), 510, "\x00"), "a raw disk with an MBR or a GPT"},
		"zeros":              {make([]byte, mib), "nor a disk of a known format"},
	} {
		t.Run(title, func(t *testing.T) {
			s := newStore(t)
			_, err := s.Import(t.Context(), bytes.NewReader(c.disk), "disk")
			wantError(t, err, c.want)
			wantEmpty(t, s, "records", "blobs", "scratch")
		})
	}
}

func TestInspectPanicsOnNoHeader(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, sound := range [][]byte{qemuImg(t, "convert -O qcow2 -o cluster_size=512 IN OUT"), gptDisk(2 * mib)} {
		for range 3000 {
			disk := slices.Clone(sound[:8192])
			for range 3 {
				disk[random.IntN(3)*512+random.IntN(112)] = byte(random.IntN(256))
			}
			_, _, _ = diskFile{io.NewSectionReader(bytes.NewReader(disk), 0, int64(len(disk)))}.inspect()
		}
	}
}

// claiming returns an image that says of some content that it is a drive.
func claiming(name, format string, virtual int64, content []byte) v1.Image {
	blob := drive{Name: name, Format: format, Virtual: virtual}.descriptor()
	return sure(mutate.Append(imageOf(), mutate.Addendum{Layer: static.NewLayer(content, blob.MediaType), Annotations: blob.Annotations}))
}

func TestDrivesAreCheckedWhereverTheyComeFrom(t *testing.T) {
	backed, raw := qemuImg(t, "create -f qcow2 -b IN -F raw OUT"), rawDisk(4*mib)
	registry := startRegistry(t)
	for want, image := range map[string]v1.Image{
		"names a backing file":                       claiming("root", "qcow2", 4*mib, backed),
		"the drive root: it is a qcow2 disk that":    claiming("root", "raw", int64(len(backed)), backed),
		"is said to be qcow2, and is raw":            claiming("root", "qcow2", 4*mib, raw),
		"is said to hold 1 bytes, and holds 4194304": claiming("root", "raw", 1, raw),
		"lacks the signature":                        claiming("root", "raw", 4, []byte("text")),
		`has the format "vmdk"`:                      claiming("root", "vmdk", 4*mib, raw),
		"is not a DNS label":                         claiming("../root", "raw", 4*mib, raw),
	} {
		s, dir := newStore(t), ociLayout(t, named(image, "", ""))
		_, err := load(t, s, tarOfDir(dir), "disk")
		wantError(t, err, want)
		wantEmpty(t, s, "records", "blobs")

		peer := newStore(t)
		var r record
		for _, entry := range sure(os.ReadDir(filepath.Join(dir, "blobs/sha256"))) {
			r.Blobs = append(r.Blobs, v1.Hash{Algorithm: "sha256", Hex: entry.Name()})
			must(t, os.Rename(filepath.Join(dir, "blobs/sha256", entry.Name()), peer.path("blobs", entry.Name())))
		}
		must(t, peer.saveRecord(sure(image.Digest()), r))
		connect(s, peer)
		for range 2 {
			_, err = ensure(t, s, at("", image))
			wantError(t, err, want)
		}
		if got := slices.Concat(s.Originals(), s.Ready()); len(got) > 0 {
			t.Errorf("it offers %v", got)
		}
	}
	s, sound := newStore(t), claiming("root", "raw", 4*mib, raw)
	name := push(t, registry+"/disk", sound)
	for range 2 {
		_, err := pull(t, s, name)
		wantError(t, err, "not taken from a registry")
		_, err = ensure(t, s, at(name, sound))
		wantError(t, err, "not taken from a registry")
		importInto(t, s, sound)
	}
}

func TestACopyOfADriveIsSparseAndResumed(t *testing.T) {
	disk, origin := rawDisk(96*mib), newStore(t)
	image := imported(t, origin, disk)
	s := sure(Open(mount(t, "tmpfs", "size=64m"), nil))
	wire := connect(s, origin)
	wire.alter = cutAt(static.NewLayer(disk, ""), 40*mib)
	wantError(t, s.Copy(t.Context(), image), "broke off")
	wantOriginals(t, s)
	wire = connect(s, origin)
	root := sure(ensure(t, s, image)).Drives[0]
	wire.wantSent(t, 56*mib)
	wantDrive(t, root, RootDrive, "raw", 96*mib, disk)
	if taken := allocated(root.Path); taken != 260<<10 {
		t.Errorf("the copy takes %d bytes", taken)
	}
	wantOriginals(t, s, image)
}

func writing(root, data []byte) func(string) ([]Drive, error) {
	return func(dir string) ([]Drive, error) {
		drives := []Drive{{Name: RootDrive, Path: filepath.Join(dir, "a"), Format: "qcow2"}, {Name: "data", Path: filepath.Join(dir, "b"), Format: "raw"}}
		return drives, errors.Join(os.WriteFile(drives[0].Path, root, 0o600), os.WriteFile(drives[1].Path, data, 0o600))
	}
}

func TestSnapshot(t *testing.T) {
	root, data := qemuImg(t, "convert -O qcow2 IN OUT"), bytes.Repeat([]byte("data"), 1024)
	layered := imageOf(
		gzipped("d/ 0750 7:8", "d/f one user.note=hi", "d/g => d/f", "gone x", "o/", "o/old x", "s -> d/f"),
		gzipped("d/new two 04755", ".wh.gone", "o/", "o/.wh..wh..opq", "o/young x"))
	s := newStore(t)
	pulled := sure(s.Resolve(t.Context(), push(t, startRegistry(t)+"/app", layered))).Image
	files := listing(t, overlay(t, sure(ensure(t, s, pulled))))
	mixed := sure(s.Snapshot(t.Context(), pulled.Digest, writing(root, []byte("older"))))
	for title, c := range map[string]struct {
		base string
		form link.Form
	}{
		"no base":    {"", link.FormDisk},
		"a disk":     {imported(t, s, root).Digest, link.FormDisk},
		"pulled":     {pulled.Digest, link.FormMixed},
		"a snapshot": {mixed.Digest, link.FormMixed},
	} {
		t.Run(title, func(t *testing.T) {
			resolved, err := s.Snapshot(t.Context(), c.base, writing(root, data))
			must(t, err)
			if again := sure(s.Snapshot(t.Context(), c.base, writing(root, data))); resolved.Form != c.form || resolved.Disk != 4*mib || again != resolved {
				t.Errorf("got %+v, and then %+v", resolved, again)
			}
			wantEmpty(t, s, "scratch")
			peer := newStore(t)
			connect(peer, s)
			for _, node := range []*Store{s, peer} {
				image, err := ensure(t, node, resolved.Image)
				must(t, err)
				if len(image.Drives) != 2 || (len(image.Layers) > 0) != (c.form == link.FormMixed) {
					t.Fatalf("got %+v", image)
				}
				wantDrive(t, image.Drives[0], RootDrive, "qcow2", 4*mib, root)
				wantDrive(t, image.Drives[1], "data", "raw", 4096, data)
				if c.form == link.FormMixed {
					wantFiles(t, files...)(image, nil)
					if diff := cmp.Diff([]string{"serve"}, image.Config.Cmd); diff != "" {
						t.Error(diff)
					}
				}
			}
		})
	}
	_, err := s.Snapshot(t.Context(), "", writing(qemuImg(t, "create -f qcow2 -b IN -F raw OUT"), data))
	wantError(t, err, "names a backing file")
	small := sure(Open(mount(t, "tmpfs", "size=52m"), nil))
	_, err = small.Snapshot(t.Context(), "", writing(root, bytes.Repeat(data, 2048)))
	wantError(t, err, "is full")
	wantEmpty(t, small, "scratch", "blobs", "records")
}

func TestDerived(t *testing.T) {
	s := newStore(t)
	digest := imported(t, s, tarOf("a")).Digest
	_, err := s.Derived(t.Context(), digest, "fs", func(path string) error { return errors.Join(os.WriteFile(path, []byte("half"), 0o600), errCut) })
	wantError(t, err, errCut.Error())
	var builds atomic.Int64
	var askers sync.WaitGroup
	paths := make([]string, 8)
	for i := range paths {
		askers.Go(func() {
			paths[i] = sure(s.Derived(t.Context(), digest, "fs", func(path string) error {
				builds.Add(1)
				return os.WriteFile(path, []byte("whole"), 0o600)
			}))
		})
	}
	askers.Wait()
	s.Collect(map[string]bool{digest: true})
	release := s.Hold(digest)
	removeAll(s.discardOldest())
	if content := sure(os.ReadFile(paths[0])); builds.Load() != 1 || len(slices.Compact(paths)) != 1 || string(content) != "whole" {
		t.Errorf("%d builds gave %q at %v", builds.Load(), content, paths)
	}
	release()
	removeAll(s.discardOldest())
	wantEmpty(t, s, "layers", "scratch")
}

func TestExport(t *testing.T) {
	s, root := newStore(t), qemuImg(t, "convert -O qcow2 IN OUT")
	layers := imported(t, s, dockerArchive(map[string]v1.Image{"a": imageOf(gzipped("a"))}))
	mixed := sure(s.Snapshot(t.Context(), layers.Digest, writing(root, []byte("data")))).Image
	for _, image := range []link.Image{layers, mixed, imported(t, s, root)} {
		var archive bytes.Buffer
		must(t, sure(s.ExportArchive(image.Digest, "app:1"))(&archive))
		if back := imported(t, newStore(t), archive.Bytes()); back != image {
			t.Errorf("%+v came back as %+v", image, back)
		}
	}
	var disk bytes.Buffer
	if must(t, sure(s.ExportDisk(mixed.Digest, "qcow2"))(&disk)); !bytes.Equal(disk.Bytes(), root) {
		t.Error("the exported disk differs")
	}
	_, err := s.ExportDisk(mixed.Digest, "raw")
	wantError(t, err, "its disk is qcow2, not raw")
	_, err = s.ExportDisk(layers.Digest, "")
	wantError(t, err, "has no disk")
	must(t, os.WriteFile(sure(ensure(t, s, mixed)).Drives[0].Path, patched(root, 9000, "rot"), 0))
	wantError(t, sure(s.ExportDisk(mixed.Digest, ""))(io.Discard), "it is damaged")
}
