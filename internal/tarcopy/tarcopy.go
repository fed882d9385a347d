// Package tarcopy copies a file or a directory through a tar stream, as cp -r
// would. The stream's first entry is the thing itself, and all others are inside it.
package tarcopy

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

func topName(base string) string {
	if !filepath.IsLocal(base) {
		return "."
	}
	return base
}

// Pack writes the file or directory at source, following a link only there.
// Devices, pipes and sockets inside a directory are left out. It starts no goroutine.
func Pack(w io.Writer, source string) error {
	return PackMapped(w, source, func(id int) int { return id })
}

// PackMapped is Pack with each owner's and group's ID replaced.
func PackMapped(w io.Writer, source string, mapped func(id int) int) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	name, writer := topName(filepath.Base(source)), tar.NewWriter(w)
	switch {
	case info.Mode().IsRegular():
		err = packEntry(writer, source, name, info, mapped)
	case info.IsDir():
		if source, err = filepath.EvalSymlinks(source); err != nil {
			return err
		}
		err = filepath.Walk(source, func(file string, info fs.FileInfo, err error) error {
			if err != nil || info.Mode()&fs.ModeType&^(fs.ModeDir|fs.ModeSymlink) != 0 {
				return err
			}
			relative, err := filepath.Rel(source, file)
			if err != nil {
				return err
			}
			return packEntry(writer, file, path.Join(name, filepath.ToSlash(relative)), info, mapped)
		})
	default:
		err = fmt.Errorf("%s is neither a regular file nor a directory", source)
	}
	if err != nil {
		return err
	}
	return writer.Close()
}

func packEntry(writer *tar.Writer, file, name string, info fs.FileInfo, mapped func(int) int) error {
	target, _ := os.Readlink(file)
	header, err := headerOf(name, info, target)
	if err != nil {
		return err
	}
	header.Uid, header.Gid = mapped(header.Uid), mapped(header.Gid)
	return writeEntry(writer, file, header)
}

func writeEntry(writer *tar.Writer, file string, header *tar.Header) error {
	if header.Typeflag != tar.TypeReg {
		return writer.WriteHeader(header)
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := writer.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(writer, content, header.Size); err != nil {
		return fmt.Errorf("copy %s, which may have shrunk meanwhile: %w", file, err)
	}
	return nil
}

// An Owner is given the unpacked files.
type Owner struct{ UID, GID int }

// A MalformedError is a fault of the archive itself, wherever that was to go.
type MalformedError string

func (e MalformedError) Error() string { return string(e) }

func malformed(format string, args ...any) error { return MalformedError(fmt.Sprintf(format, args...)) }

// Unpack writes a stream from Pack to destination, or into it if that is a
// directory. The sender is not trusted: nothing lands outside that one name, and
// only plain files, directories and links are made. A nil owner leaves them the caller's.
func Unpack(r io.Reader, destination string, owner *Owner) error {
	return unpacker{owner: owner, fromUser: true}.unpack(r, destination)
}

// Receive is Unpack for a stream that was asked for. It must hold source, so the sender cannot pick a name either.
func Receive(r io.Reader, source, destination string) error {
	return unpacker{asked: topName(path.Base(source))}.unpack(r, destination)
}

func (u unpacker) unpack(r io.Reader, destination string) error {
	reader := tar.NewReader(r)
	first, err := reader.Next()
	if errors.Is(err, io.EOF) {
		return malformed("the archive is empty")
	}
	if u.fromUser && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)) {
		return malformed("this is no tar archive; send a plain one, without compression, or one file to the route for a file")
	}
	if err != nil {
		return fmt.Errorf("read the archive: %w", err)
	}
	top := path.Clean(first.Name)
	if top != path.Base(top) || !filepath.IsLocal(top) || first.Typeflag != tar.TypeDir && first.Typeflag != tar.TypeReg {
		return malformed("the archive must start with the one file or directory that it holds, not %q", first.Name)
	}
	if !u.fromUser && top != u.asked {
		return malformed("the archive holds %q instead of %q", top, u.asked)
	}
	if destination, err = placeOf(destination, top, first.Typeflag == tar.TypeDir); err != nil {
		return err
	}
	if first.Typeflag == tar.TypeReg {
		return u.file(destination, first, soleEntry{reader})
	}
	err = os.Mkdir(destination, first.FileInfo().Mode().Perm()|0o700)
	created := err == nil
	if info, statErr := os.Lstat(destination); statErr != nil {
		return cmp.Or(err, statErr)
	} else if !info.IsDir() {
		return fmt.Errorf("%s exists and is not a directory", destination)
	}
	if u.root, err = os.OpenRoot(destination); err != nil {
		return err
	}
	defer u.root.Close()
	if created {
		if err := u.give("."); err != nil {
			return err
		}
	}
	return u.rest(reader, top)
}

// A soleEntry reads an archive's first entry, and fails at its end if another follows.
type soleEntry struct{ archive *tar.Reader }

func (s soleEntry) Read(p []byte) (int, error) {
	n, err := s.archive.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	next, err := s.archive.Next()
	if err == nil {
		err = malformed("the archive also holds %q; pack one file, or the directory that has them all", next.Name)
	}
	return n, err
}

// placeOf returns where the stream's first entry goes. It follows the links that the
// caller named, but not one at top: the sender chose that, and may have planted it earlier.
func placeOf(destination, top string, isDir bool) (string, error) {
	if destination == "" {
		return "", errors.New("the destination is empty; name a file or a directory")
	}
	if info, err := os.Stat(destination); err == nil {
		resolved, err := filepath.EvalSymlinks(destination)
		if err == nil && info.IsDir() {
			resolved = filepath.Join(resolved, top)
		}
		return resolved, err
	}
	if isDir { // a new directory may be named with a slash at its end
		destination = strings.TrimRightFunc(destination, func(r rune) bool { return r == '/' || r == filepath.Separator })
	}
	dir, name := filepath.Split(destination)
	resolved, err := filepath.EvalSymlinks(dir + ".")
	if err != nil {
		return "", fmt.Errorf("copy into %s: %w; name a directory that exists, or make it first", dir, cause(err))
	}
	return filepath.Join(resolved, name), nil
}

// cause drops the names that err was wrapped in.
func cause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

type unpacker struct {
	root  *os.Root
	owner *Owner
	// imposes gives a file that exists the entry's mode.
	imposes bool
	// fromUser says that the sender is the user, and no instance. Only then does a file that exists become executable.
	fromUser bool
	// asked is the one name that any other sender may send.
	asked string
}

// file writes one entry to a path.
func (u unpacker) file(path string, header *tar.Header, content io.Reader) (err error) {
	if u.root, err = os.OpenRoot(filepath.Dir(path)); err != nil {
		return err
	}
	defer u.root.Close()
	return u.entry(filepath.Base(path), header, content)
}

func (u unpacker) rest(reader *tar.Reader, top string) error {
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		name, inside := strings.CutPrefix(path.Clean(header.Name), top+"/")
		if !inside && top != "." {
			return malformed("the archive's entry %q is not inside %q", header.Name, top)
		}
		if err := u.entry(filepath.FromSlash(name), header, reader); err != nil {
			return err
		}
	}
}

func (u unpacker) give(name string) error {
	if u.owner == nil {
		return nil
	}
	return u.root.Lchown(name, u.owner.UID, u.owner.GID)
}

// entry makes one entry. A file is written beside its place and renamed, so a broken copy spoils nothing.
func (u unpacker) entry(name string, header *tar.Header, content io.Reader) (err error) {
	mode := header.FileInfo().Mode().Perm()
	existing, statErr := u.root.Stat(name)
	if header.Typeflag == tar.TypeDir {
		if statErr == nil && existing.IsDir() {
			return nil
		}
		if err := u.root.Mkdir(name, mode|0o700); errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s exists and is not a directory", filepath.Join(u.root.Name(), name))
		} else if err != nil {
			return fmt.Errorf("make %s: %w", filepath.Join(u.root.Name(), name), cause(err))
		}
		return u.give(name)
	}
	if statErr == nil && !existing.Mode().IsRegular() && header.Typeflag == tar.TypeReg {
		return fmt.Errorf("%s exists and is not a regular file", filepath.Join(u.root.Name(), name))
	}
	if statErr == nil && !u.imposes {
		executable := u.fromUser && mode&0o100 != 0
		mode = existing.Mode().Perm() // a private file stays private
		if executable {
			mode |= mode & 0o444 >> 2
		}
	}
	temporary := filepath.Join(filepath.Dir(name), ".hostler-"+rand.Text())
	switch header.Typeflag {
	case tar.TypeSymlink:
		err = u.root.Symlink(header.Linkname, temporary)
	case tar.TypeReg:
		err = u.write(temporary, mode, header.ModTime, content)
	default:
		return malformed("the archive's entry %q is not a file, a directory or a symbolic link", header.Name)
	}
	if err == nil {
		err = u.give(temporary)
	}
	if err == nil {
		err = u.root.Rename(temporary, name)
	}
	if err != nil {
		_ = u.root.Remove(temporary)
		// The temporary name would only confuse.
		return fmt.Errorf("write %s: %w", filepath.Join(u.root.Name(), name), cause(err))
	}
	return nil
}

func (u unpacker) write(name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = cmp.Or(err, file.Chmod(mode), file.Close()); err != nil {
		return err
	}
	return u.root.Chtimes(name, modified, modified)
}
