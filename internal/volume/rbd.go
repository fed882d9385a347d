//go:build linux

package volume

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/ceph"
	"github.com/hostler/hostler/internal/wake"
)

// openDevice returns an image's block device, which keeps the image open.
func openDevice(ctx context.Context, client ceph.Client, image ceph.Image) (*os.File, error) {
	path, err := client.Map(ctx, image)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil || path != client.FusePath() {
		return file, err
	}
	defer file.Close()
	return attach(file)
}

// runTool takes the highest exit status that is no failure.
func runTool(ctx context.Context, worst int, name string, args ...string) error {
	output, err := exec.CommandContext(ctx, tool(name), args...).CombinedOutput()
	if exit, ran := errors.AsType[*exec.ExitError](err); err == nil || ran && exit.Exited() && exit.ExitCode() <= worst {
		return nil
	}
	return fmt.Errorf("%s: %w: %.400s", name, err, strings.Join(strings.Fields(string(output)), " "))
}

// mountImage makes the filesystem of an image that is not filled, and grows one that is smaller than its image.
func (p place) mountImage(ctx context.Context, image ceph.Image, device string, size int64, filled bool) (err error) {
	// A last group of blocks that is smaller than this may be left out.
	const slack = 8 << 20
	mount := func() error {
		if err := unix.Mount(device, p.root(), "ext4", unix.MS_NODEV, mountOptions); err != nil {
			return fmt.Errorf("mount %s: %w", image, err)
		}
		return nil
	}
	if !filled {
		// It has never been mounted, so its journal reads as zeros.
		if err = runTool(ctx, 0, "mkfs.ext4", formatArguments(device, size)...); err == nil {
			err = image.MarkFilled(ctx)
		}
	}
	if err == nil {
		err = mount()
	}
	// The kernel grows it through the journal, and so may be interrupted. resize2fs is for a node that is not allowed that.
	if has := filesystemSize(device); err == nil && has > 0 && has+slack < size && p.resize(size) != nil {
		if err = unix.Unmount(p.root(), unix.UMOUNT_NOFOLLOW); err == nil {
			err = runTool(ctx, 1, "e2fsck", "-f", "-p", device)
		}
		if err == nil {
			err = runTool(context.WithoutCancel(ctx), 0, "resize2fs", device)
		}
		if err == nil {
			err = mount()
		}
	}
	if err != nil {
		return err
	}
	if exists(p.data()) {
		return nil
	}
	return p.makeData()
}

// filesystemSize reads ext4's superblock. It returns 0 if there is none.
func filesystemSize(device string) (size int64) {
	_ = withFile(device, func(file *os.File) error {
		block := make([]byte, 1024)
		_, err := file.ReadAt(block, 1024)
		if order := binary.LittleEndian; err == nil && order.Uint16(block[0x38:]) == unix.EXT4_SUPER_MAGIC {
			size = (int64(order.Uint32(block[0x150:]))<<32 | int64(order.Uint32(block[0x4:]))) << (10 + order.Uint32(block[0x18:])%8)
		}
		return err
	})
	return size
}

// mounted asks the kernel's table, and so does not wait for a filesystem that hangs.
func (p place) mounted() *mountinfo.Info {
	found, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(p.root()))
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

// isWritable reports whether the place has a filesystem that no error has stopped.
func (p place) isWritable() bool {
	m := p.mounted()
	return m != nil && !slices.ContainsFunc(strings.Split(m.VFSOptions, ","), func(option string) bool {
		return option == "ro" || option == "emergency_ro" || option == "shutdown"
	})
}

// unmountImage reports whether the filesystem has been written out and unmounted before ctx ended.
func (p place) unmountImage(ctx context.Context) bool {
	if p.mounted() == nil {
		return true
	}
	return orGiveUp(ctx, func() error {
		synced := atomicfile.SyncFilesystem(p.root())
		if ctx.Err() != nil { // the mount may be a later one by now
			return context.Cause(ctx)
		}
		// Each process that has started since has a copy of the mount, which only the removal of its directory takes away.
		return cmp.Or(synced, unix.Unmount(p.root(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW), unix.Rmdir(p.root()))
	}) == nil
}

// orGiveUp leaves a call behind that still waits in the kernel when ctx ends.
func orGiveUp(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// holdNBD keeps rbd-nbd's device, if that is what is mounted, from going to another client until it is disconnected.
// Since Ceph 19 the device outlives the program, and its requests would wait for ever for another.
func (p place) holdNBD() (disconnect func() error) {
	const clearSocket = 0xab04 // NBD_CLEAR_SOCK
	if m := p.mounted(); m != nil && strings.HasPrefix(m.Source, "/dev/nbd") {
		if device, err := os.Open(m.Source); err == nil {
			return func() error {
				_ = unix.IoctlSetInt(int(device.Fd()), clearSocket, 0) // an earlier release has done so itself
				return device.Close()
			}
		}
	}
	return func() error { return nil }
}

// growImage follows an image that has grown.
func (p place) growImage(ctx context.Context, client ceph.Client, size int64) error {
	m := p.mounted()
	if m == nil {
		return errors.New("it is not mounted")
	}
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	return withFile(m.Source, func(device *os.File) error {
		for {
			if _, err := os.Stat(client.FusePath()); err == nil {
				_ = unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0) // the size tells
			}
			if has, _ := device.Seek(0, io.SeekEnd); has >= size {
				return p.resize(size)
			}
			if !wake.Sleep(ctx, 100*time.Millisecond) {
				return errors.New("its client has not noticed the new size")
			}
		}
	})
}
