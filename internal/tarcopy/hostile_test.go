//go:build linux

package tarcopy

import (
	"archive/tar"
	"bytes"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// stream makes an archive of "dir/", "file", "link -> target", "hard => target" and "pipe|".
func stream(t *testing.T, entries string) *bytes.Buffer {
	t.Helper()
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for entry := range strings.SplitSeq(entries, ", ") {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: entry, Mode: 0o777}
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		} else if name, target, ok := strings.Cut(entry, " => "); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, name, target
		} else if strings.HasSuffix(entry, "/") {
			header.Typeflag = tar.TypeDir
		} else if strings.HasSuffix(entry, "|") {
			header.Typeflag = tar.TypeFifo
		}
		must(t, writer.WriteHeader(header))
	}
	must(t, writer.Close())
	return &buffer
}

func TestAHostileStreamStaysInside(t *testing.T) {
	// Each case is one or more streams, and whether the last is refused. OUT is a directory beside the destination.
	for streams, refused := range map[string]bool{
		"../out/new":                            true,
		"OUT/new":                               true,
		"../, ../out/new":                       true,
		"top -> OUT, top/new":                   true,
		"top/, top/../../out/new":               true,
		"top/, sibling":                         true,
		"./, ../out/new":                        true,
		"./, ../out/new/":                       true,
		"./, OUT/new":                           true,
		"top/, top/l -> OUT, top/l/new":         true,
		"top/, top/l -> ../../out, top/l/new/":  true,
		"top/, top/l -> OUT, top/l/, top/l/new": true,
		"top/, top/l -> .., top/l/sibling":      true,
		"top/, top/l => OUT/secret":             true,
		"top/, top/pipe|":                       true,
		"top/, top/l -> OUT/secret, top/l":      false,
		"./, top -> OUT; top/, top/new":         true,
		"./, top -> OUT/secret; top":            false,
	} {
		t.Run(streams, func(t *testing.T) {
			enter(t, "mkdir to out; echo secret >out/secret")
			outside := func() map[string]string {
				all := tree(t, ".")
				maps.DeleteFunc(all, func(name, _ string) bool { return strings.HasPrefix(name, "to/top") })
				return all
			}
			before := outside()
			here, err := os.Getwd()
			must(t, err)
			for entries := range strings.SplitSeq(streams, "; ") {
				must(t, err)
				err = Unpack(stream(t, strings.ReplaceAll(entries, "OUT", here+"/out")), "to", &Owner{UID: 7, GID: 7})
			}
			if (err != nil) != refused {
				t.Errorf("got %v, want a refusal: %v", err, refused)
			}
			if diff := cmp.Diff(before, outside()); diff != "" {
				t.Error(diff)
			}
		})
	}
}
