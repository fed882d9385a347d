//go:build linux

package image

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/moby/go-archive"
	"golang.org/x/sys/unix"
)

// pack is the inverse of extract. One directory always gives the same tar, so that snapshots share it.
func pack(ctx context.Context, w io.Writer, root string) error {
	out, firstNames := tar.NewWriter(w), map[uint64]string{}
	err := filepath.Walk(root, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == root {
			return err
		}
		name := file[len(root)+1:]
		if isWhiteout(info) {
			return out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(path.Dir(name), archive.WhiteoutPrefix+info.Name())})
		}
		header, err := headerOf(file, name, info, firstNames)
		if err == nil {
			err = out.WriteHeader(header)
		}
		switch {
		case err != nil:
			return err
		case info.IsDir() && isOpaque(file):
			return out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(name, archive.WhiteoutOpaqueDir)})
		case header.Size == 0:
			return nil
		}
		content, err := os.Open(file)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(out, until(ctx, content))
		return err
	})
	if err != nil {
		return err
	}
	return out.Close()
}

func headerOf(file, name string, info fs.FileInfo, firstNames map[uint64]string) (h *tar.Header, err error) {
	stat := info.Sys().(*syscall.Stat_t)
	h = &tar.Header{
		Format: tar.FormatPAX, Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: info.ModTime().Truncate(time.Second), PAXRecords: map[string]string{},
	}
	for attribute, value := range attributesOf(file) {
		h.PAXRecords["SCHILY.xattr."+attribute] = value
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
	case kind == unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = os.Readlink(file)
	case kind == unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case kind == unix.S_IFCHR, kind == unix.S_IFBLK:
		h.Typeflag = map[uint32]byte{unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock}[kind]
		h.Devmajor, h.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	case firstNames[stat.Ino] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, firstNames[stat.Ino]
	default:
		h.Typeflag, h.Size, firstNames[stat.Ino] = tar.TypeReg, info.Size(), name
	}
	return h, err
}
