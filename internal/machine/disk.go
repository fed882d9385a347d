//go:build linux

package machine

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/image"
)

const (
	// stateRoom is what etcd may need at once: its next log segment, and room for its database to grow.
	stateRoom = 24 * api.MiB
	// ballastFile takes up space until the disk is full. Then it goes, so that the server can still remove things.
	ballastFile = "ballast"
	ballastSize = 40 * api.MiB
)

// checkDisk gives up the ballast if the disk is full, and fails until there is room for it again.
func (d *dataDir) checkDisk() error {
	disk, _ := image.DiskOf(d.path)
	info, _ := os.Stat(d.file(ballastFile))
	switch held := info != nil && info.Size() == int64(ballastSize); {
	case disk.Total == 0, held && disk.Free >= stateRoom:
		return nil
	case !held && disk.Free >= stateRoom+ballastSize:
		if file, err := os.Create(d.file(ballastFile)); err == nil {
			_ = unix.Fallocate(int(file.Fd()), 0, 0, int64(ballastSize)) // not every filesystem can
			_ = file.Close()
		}
		return nil
	}
	_ = os.Remove(d.file(ballastFile))
	return fmt.Errorf("the disk that holds %s is full (no space left on device beyond a reserve for the cluster's state); free some space: `du -sh` of its instances/* shows what each has written", d.path)
}

// nameFullDisk goes by the text, because not all of etcd's errors wrap their cause.
func nameFullDisk(dir string, err error) error {
	if err != nil && strings.Contains(err.Error(), unix.ENOSPC.Error()) && !strings.Contains(err.Error(), " is full") {
		return fmt.Errorf("the disk that holds %s is full; free some space, and start again: %w", dir, err)
	}
	return err
}
