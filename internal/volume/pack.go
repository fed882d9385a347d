//go:build linux

package volume

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

const (
	attributePrefix = "SCHILY.xattr."
	sparsePrefix    = "GNU.sparse."
	tarBlock        = 512
	// maxExtents keeps a sparse file's map inside the 1 MiB that archive/tar reads.
	maxExtents = 20_000
)

var entryTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

type packer struct {
	*tar.Writer
	raw io.Writer
	// firstName is by inode, for the files that have several.
	firstName map[[2]uint64]string
}

// pack writes a tar of the directory at dir inside root, which it cannot leave whatever happens to the files meanwhile.
// It has all but sockets, and what vanishes before its turn.
func pack(to io.Writer, root, dir string) error {
	buffered := bufio.NewWriterSize(to, 256<<10)
	p := packer{tar.NewWriter(buffered), buffered, map[[2]uint64]string{}}
	return namespace.InRoot(root, func() error {
		if err := os.Chdir(dir); err != nil {
			return err
		}
		if err := filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
			if err == nil {
				err = p.entry(name)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("read %s: %w", name, err)
			}
			return nil
		}); err != nil {
			return err
		}
		return cmp.Or(p.Close(), buffered.Flush())
	})
}

func (p packer) entry(name string) (err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(name, &stat); err != nil || entryTypes[stat.Mode&unix.S_IFMT] == 0 {
		return err
	}
	header := &tar.Header{
		Typeflag: entryTypes[stat.Mode&unix.S_IFMT], Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()), PAXRecords: attributesOf(name), Format: tar.FormatPAX,
	}
	inode := [2]uint64{stat.Dev, stat.Ino}
	switch {
	case header.Typeflag == tar.TypeDir:
		header.Name += "/"
		return p.WriteHeader(header)
	case stat.Nlink > 1 && p.firstName[inode] != "":
		header.Typeflag, header.Linkname = tar.TypeLink, p.firstName[inode]
		return p.WriteHeader(header)
	case header.Typeflag == tar.TypeReg:
		header.Size = stat.Size
		err = p.file(header)
	case header.Typeflag == tar.TypeSymlink:
		if header.Linkname, err = os.Readlink(name); err == nil {
			err = p.WriteHeader(header)
		}
	default:
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
		err = p.WriteHeader(header)
	}
	if err == nil && stat.Nlink > 1 {
		p.firstName[inode] = name
	}
	return err
}

func (p packer) file(header *tar.Header) error {
	file, err := openRegular(header.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	if extents := extentsOf(file, header.Size); extents != nil {
		return p.sparse(header, file, extents)
	}
	if err := p.WriteHeader(header); err != nil {
		return err
	}
	return extent{0, header.Size}.copy(p, file)
}

// openRegular takes a file that has become a link, a pipe or a device since it was seen for one that has vanished.
func openRegular(name string) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if errors.Is(err, unix.ELOOP) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return file, nil
}

type extent struct{ offset, length int64 }

// copy fills up with zeros if the file has shrunk, since its length has been written.
func (e extent) copy(to io.Writer, file *os.File) error {
	copied, err := io.Copy(to, io.NewSectionReader(file, e.offset, e.length))
	for left := e.length - copied; left > 0 && err == nil; left -= int64(len(zeros)) {
		_, err = to.Write(zeros[:min(left, int64(len(zeros)))])
	}
	return err
}

// extentsOf returns the parts of a file that hold data and an empty one at its end, or nil if it takes its whole size.
func extentsOf(file *os.File, size int64) (extents []extent) {
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Blocks*512 >= size {
		return nil
	}
	// Filling in the holes below this size leaves few enough.
	smallest := size / maxExtents
	for end := int64(0); end < size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		}
		next, failure := file.Seek(start, unix.SEEK_HOLE)
		if err != nil || failure != nil {
			return nil
		}
		if next = min(next, size); len(extents) >= maxExtents && start-end <= smallest {
			extents[len(extents)-1].length += next - end
		} else {
			extents = append(extents, extent{start, next - start})
		}
		end = next
	}
	return append(extents, extent{size, 0})
}

// sparse writes GNU's PAX format 1.0, which archive/tar reads and does not write. It even drops that format's
// records, so they are written under a stand-in of the same length.
func (p packer) sparse(header *tar.Header, file *os.File, extents []extent) error {
	table, stored := fmt.Appendln(nil, len(extents)), int64(0)
	for _, e := range extents {
		table, stored = fmt.Appendf(table, "%d\n%d\n", e.offset, e.length), stored+e.length
	}
	table = append(table, zeros[:-len(table)&(tarBlock-1)]...)
	standIn, size := rand.Text()[:len(sparsePrefix)], int64(len(table))+stored
	for key, value := range map[string]string{"major": "1", "minor": "0", "name": header.Name, "realsize": strconv.FormatInt(header.Size, 10)} {
		header.PAXRecords[standIn+key] = value
	}
	header.Name, header.Size = path.Join("GNUSparseFile.0", standIn[1:]), size
	var encoded bytes.Buffer
	if err := cmp.Or(tar.NewWriter(&encoded).WriteHeader(header), p.Flush()); err != nil {
		return err
	}
	if _, err := p.raw.Write(append(bytes.ReplaceAll(encoded.Bytes(), []byte(standIn), []byte(sparsePrefix)), table...)); err != nil {
		return err
	}
	for _, e := range extents {
		if err := e.copy(p.raw, file); err != nil {
			return err
		}
	}
	_, err := p.raw.Write(zeros[:-size&(tarBlock-1)])
	return err
}

// isPortable reports whether an extended attribute means something on another Linux machine.
func isPortable(name string) bool {
	return name == "security.capability" || strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "trusted.") || strings.HasPrefix(name, "system.posix_acl_")
}

func attributesOf(file string) map[string]string {
	records := map[string]string{}
	if size, _ := unix.Llistxattr(file, nil); size <= 0 {
		return records
	}
	buffer := make([]byte, 64<<10) // the kernel's limit on a list, and on a value
	size, _ := unix.Llistxattr(file, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(file, name, buffer); err == nil && isPortable(name) {
			records[attributePrefix+name] = string(buffer[:size])
		}
	}
	return records
}
