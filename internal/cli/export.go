package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// diskEndings holds what a file's name asks for. Vendors publish both raw and qcow2 disks as .img.
var diskEndings = map[string]api.ExportFormat{".qcow2": api.ExportQcow2, ".raw": api.ExportRaw, ".iso": api.ExportISO, ".img": api.ExportDisk}

func (a *app) exportImage() *cobra.Command {
	command := &cobra.Command{
		Use: "export NAME FILE", Short: "Write an imported image as an OCI archive, or its root disk; - for standard output",
		Args: arity(2, 2), ValidArgsFunction: a.completeImages(),
	}
	disk := command.Flags().Bool("disk", false, "write the bare root disk (the default if FILE ends in .qcow2, .img, .raw or .iso)")
	command.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		name, path, format := args[0], args[1], api.ExportArchive
		if *disk {
			format = api.ExportDisk
		}
		return export(ctx, name, path, func(ctx context.Context) (io.ReadCloser, error) {
			return c.ExportImage(ctx, name, cmp.Or(diskEndings[strings.ToLower(filepath.Ext(path))], format))
		})
	})
	return command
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
	if err = saveExport(path, content); errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it broke off; its node went away, or that node's log says what is damaged")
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
