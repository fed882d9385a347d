//go:build linux

package volume

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/go-archive/compression"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

// ErrArchive marks a fault of the archive, and not of the node.
var ErrArchive = errors.New("it is not a whole tar archive")

var zeros [4096]byte

// endless makes an error of the end of its input. archive/tar would take that, between two entries, for the archive's own.
type endless struct{ io.Reader }

func (r endless) Read(p []byte) (int, error) {
	count, err := r.Reader.Read(p)
	switch {
	case !errors.Is(err, io.EOF):
		return count, err
	case count > 0:
		return count, nil
	}
	return 0, io.ErrUnexpectedEOF
}

// unpack writes a tar, which may be compressed, into an empty directory. That is its root meanwhile, so no link leads out.
func unpack(from io.Reader, dir string) error {
	plain, err := compression.DecompressStream(from)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrArchive, err)
	}
	defer plain.Close()
	return namespace.InRoot(dir, func() error {
		var dirs []*tar.Header
		for archive := tar.NewReader(endless{plain}); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return fmt.Errorf("%w: %w", ErrArchive, err)
			}
			if err := extract(header, archive); errors.Is(err, io.ErrUnexpectedEOF) {
				return fmt.Errorf("%w: it ends inside %.200q", ErrArchive, header.Name)
			} else if err != nil {
				return fmt.Errorf("write %.200q: %w", header.Name, err)
			}
			if header.Typeflag == tar.TypeDir {
				dirs = append(dirs, header)
			}
		}
		// A checksum, or word that the sender has failed, comes after the end.
		if _, err := io.Copy(io.Discard, plain); err != nil {
			return fmt.Errorf("%w: %w", ErrArchive, err)
		}
		// Last, because filling a directory changes its time, and its files would inherit its ACL.
		for _, header := range dirs {
			if err := describe(path.Join("/", header.Name), header); err != nil {
				return fmt.Errorf("write %.200q: %w", header.Name, err)
			}
		}
		return nil
	})
}

func extract(header *tar.Header, content io.Reader) (err error) {
	name := path.Join("/", header.Name)
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case slices.Contains(strings.Split(header.Name, "/"), ".."), name == "/" && header.Typeflag != tar.TypeDir:
		return fmt.Errorf("%w of a directory's content: the name is not inside that", ErrArchive)
	case header.Typeflag == tar.TypeDir:
		return os.MkdirAll(name, 0o755)
	}
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	if err := unix.Unlink(name); err != nil && !errors.Is(err, fs.ErrNotExist) { // a later entry replaces an earlier
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		err = writeFile(name, header, content)
	case tar.TypeLink:
		return os.Link(path.Join("/", header.Linkname), name)
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, name)
	case tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
		kind := map[byte]uint32{tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK}[header.Typeflag]
		err = unix.Mknod(name, kind, int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))))
	default:
		err = fmt.Errorf("%w: the entry has the unknown type %q", ErrArchive, header.Typeflag)
	}
	if err != nil {
		return err
	}
	return describe(name, header)
}

// writeFile makes holes only in a file that had some. A database may have filled another with zeros to be sure of the room.
func writeFile(name string, header *tar.Header, content io.Reader) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if header.Typeflag != tar.TypeGNUSparse && header.PAXRecords[sparsePrefix+"major"]+header.PAXRecords[sparsePrefix+"numblocks"] == "" {
		_, err = io.Copy(file, content)
	} else if err = file.Truncate(header.Size); err == nil {
		err = writeSparse(file, header.Size, content)
	}
	return cmp.Or(err, file.Close())
}

func writeSparse(file *os.File, size int64, content io.Reader) error {
	buffer := make([]byte, min(size, 256<<10))
	for offset := int64(0); offset < size; offset += int64(len(buffer)) {
		chunk := buffer[:min(size-offset, int64(len(buffer)))]
		if _, err := io.ReadFull(content, chunk); err != nil {
			return err
		}
		for start := 0; start < len(chunk); {
			end := start
			for end < len(chunk) && !bytes.HasPrefix(chunk[end:], zeros[:]) {
				end += len(zeros)
			}
			if _, err := file.WriteAt(chunk[start:min(end, len(chunk))], offset+int64(start)); err != nil {
				return err
			}
			start = end + len(zeros)
		}
	}
	return nil
}

// describe gives a file all but its content. The owner comes first, since a change of that clears set-ID bits and capabilities.
func describe(name string, header *tar.Header) error {
	err := os.Lchown(name, header.Uid, header.Gid)
	if header.Typeflag != tar.TypeSymlink {
		err = cmp.Or(err, unix.Chmod(name, uint32(header.Mode&0o7777)))
	}
	for key, value := range header.PAXRecords {
		if attribute, is := strings.CutPrefix(key, attributePrefix); is && isPortable(attribute) && err == nil {
			if err = unix.Lsetxattr(name, attribute, []byte(value), 0); err != nil {
				err = fmt.Errorf("set its attribute %s: %w", attribute, err)
			}
		}
	}
	modified, _ := unix.TimeToTimespec(header.ModTime)
	return cmp.Or(err, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}
