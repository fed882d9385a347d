//go:build linux

// Package namespace runs code in other Linux namespaces, keeps network
// namespaces alive as files, and maps IDs for user namespaces.
package namespace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

func init() {
	// /proc/self shows the main thread's namespaces, and Go never ends that
	// thread. Keeping the main goroutine on it keeps OnThread off it.
	runtime.LockOSThread()
}

// OnThread runs do on a thread that ends with it, so that do may change the
// thread's namespaces and root. Goroutines that do starts run elsewhere.
func OnThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with this goroutine
		done <- do()
	}()
	return <-done
}

// EnterNet moves the calling thread, which must be locked, into the network namespace at path.
func EnterNet(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", path, err)
	}
	return nil
}

// InNet runs do in the network namespace at path. Sockets that it opens stay there.
func InNet(path string, do func() error) error {
	return OnThread(func() error {
		if err := EnterNet(path); err != nil {
			return err
		}
		return do()
	})
}

// InRoot runs do with dir as its root directory, so that no path or link leads out of it.
func InRoot(dir string, do func() error) error {
	return OnThread(func() error {
		if err := enterRoot(dir); err != nil {
			return err
		}
		return do()
	})
}

func enterRoot(dir string) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("unshare the root directory: %w", err)
	}
	if err := unix.Chroot(dir); err != nil {
		return fmt.Errorf("enter %s: %w", dir, err)
	}
	return unix.Chdir("/")
}

// CreateNet makes a network namespace that lives for as long as it is mounted at path.
func CreateNet(path string) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return OnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		if err := unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount a network namespace at %s: %w", path, err)
		}
		return nil
	})
}

// Identity returns a number that tells the namespace at path from others that
// are alive, or 0 if none is mounted there.
func Identity(path string) uint64 {
	var filesystem unix.Statfs_t
	var stat unix.Stat_t
	if unix.Statfs(path, &filesystem) != nil || filesystem.Type != unix.NSFS_MAGIC || unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Ino
}

// RemoveNet undoes CreateNet. The namespace ends when its last user does.
func RemoveNet(path string) error {
	if err := Unmount(path); err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Unmount detaches whatever is mounted at path, if anything is.
func Unmount(path string) error {
	for {
		err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
}

// UnmountBelow detaches everything that is mounted in dir.
func UnmountBelow(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, mount := range slices.Backward(mounts) {
		err = errors.Join(err, Unmount(mount.Mountpoint))
	}
	return err
}
