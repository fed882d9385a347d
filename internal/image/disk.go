//go:build linux

package image

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// fromDisk makes an image whose root drive is a staged file.
func (im *importer) fromDisk(blob v1.Descriptor) (v1.Descriptor, error) {
	root := drive{layer: layer{Digest: blob.Digest, Size: blob.Size, Filled: im.filled[blob.Digest]}, Name: RootDrive}
	var err error
	root.Format, root.Virtual, err = inspectPath(im.staged[blob.Digest])
	const emptyTar = 20 * sectorSize
	if errors.Is(err, errUnknown) && root.Filled == 0 && root.Size <= emptyTar {
		err = errEmpty
	}
	if err != nil {
		return v1.Descriptor{}, err
	}
	return im.stageDrives(v1.ConfigFile{}, nil, []drive{root})
}

// loneDisk opens the only file of a tar if that is a disk, as some vendors publish them. Otherwise it returns nil.
func (a *archiveFile) loneDisk() (name string, content io.Reader) {
	if a.files != 1 {
		return "", nil
	}
	// Not by its offset, for such a file is often stored sparse.
	reader := tar.NewReader(io.NewSectionReader(a.file, 0, a.whole.Size))
	for {
		header, err := reader.Next()
		if err != nil {
			return "", nil
		}
		if !isFile(header) {
			continue
		}
		peeker := bufio.NewReaderSize(reader, headSize)
		head, _ := peeker.Peek(headSize)
		if format, err := formatOf(head); format == "" && err == nil || hasAt(head, 0, "\x7fELF") {
			return "", nil
		}
		return header.Name, peeker
	}
}

func isFile(header *tar.Header) bool {
	return header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeXGlobalHeader
}

func (im *importer) fromLoneDisk(name string, content io.Reader) (manifest v1.Descriptor, err error) {
	blob, err := im.stage(content)
	if err == nil {
		manifest, err = im.fromDisk(blob)
	}
	if err != nil {
		return manifest, fmt.Errorf("the archive's %.100q: %w", name, err)
	}
	return manifest, nil
}
