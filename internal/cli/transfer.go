package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/tarcopy"
)

// briefTransfer is how long a transfer may take and still be passed over in silence.
const briefTransfer = time.Second

// A meter counts the bytes that are written to it.
type meter struct {
	verb string
	// total is 0 if it is not known.
	total int64
	began time.Time
	done  atomic.Int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.done.Add(int64(len(p)))
	return len(p), nil
}

// lines has none before the first byte, because the program that feeds a pipe may be asking for a password.
func (m *meter) lines() []string {
	done := m.done.Load()
	if done == 0 || time.Since(m.began) < briefTransfer {
		return nil
	}
	line := m.verb + " " + api.Size(done).Rounded()
	if m.total > 0 {
		line += " of " + api.Size(m.total).Rounded()
	}
	return []string{line}
}

// upload sends what pack writes, and shows its progress.
func upload(total int64, pack func(io.Writer) error, send func(io.Reader) error) error {
	m := &meter{verb: "sent", total: total, began: time.Now()}
	stop := newBoard().watch(m.lines)
	defer stop()
	return tarcopy.Send(func(w io.Writer) error { return pack(io.MultiWriter(w, m)) }, send)
}

// uploadFile is upload for what a file or a pipe holds.
func uploadFile(source *os.File, send func(io.Reader) error) error {
	var total int64
	if info, err := source.Stat(); err == nil && info.Mode().IsRegular() {
		total = info.Size()
	}
	return upload(total, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	}, send)
}

func isDirectory(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.IsDir()
}

// download has keep read content, and shows its progress on a board.
func download(b *board, content io.Reader, keep func(io.Reader) error) error {
	m := &meter{verb: "received", began: time.Now()}
	stop := b.watch(m.lines)
	defer stop()
	return keep(io.TeeReader(content, m))
}

// export writes what open returns to a file, or for - to standard output.
func export(ctx context.Context, name, path string, open func(context.Context) (io.ReadCloser, error)) error {
	if path == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
		return badInputf("standard output is a terminal; name a file, or redirect it")
	}
	ctx, restore := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM) // so that no part of a file is left
	defer restore()
	content, err := open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	b := newBoard()
	b.plain = b.plain || path == "-" // a redraw would erase what the next program in the pipe prints
	if err = download(b, content, func(content io.Reader) error { return saveExport(path, content) }); errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it broke off; try again if its node went away, or else see in that node's log what is damaged")
	}
	if err != nil {
		return fmt.Errorf("export %s: %w", name, err)
	}
	return nil
}

// saveExport replaces a file whole or not at all. A pipe or a device can only be written to.
func saveExport(path string, content io.Reader) error {
	if path == "-" {
		_, err := io.Copy(os.Stdout, content)
		return err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return badInput(err)
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".")
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		failure.Op, failure.Path = "make a file in", filepath.Dir(path) // the temporary name would mean nothing
	}
	if err != nil {
		return badInput(err)
	}
	defer func() { _ = os.Remove(file.Name()) }()
	holed := &holeWriter{file: file}
	if _, err = io.Copy(holed, content); err == nil {
		err = errors.Join(file.Truncate(holed.offset), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// A holeWriter skips what is all zeros, as most of a raw disk is.
type holeWriter struct {
	file   *os.File
	offset int64
}

func (w *holeWriter) Write(p []byte) (int, error) {
	if bytes.Count(p, []byte{0}) < len(p) {
		if n, err := w.file.WriteAt(p, w.offset); err != nil {
			return n, err
		}
	}
	w.offset += int64(len(p))
	return len(p), nil
}
