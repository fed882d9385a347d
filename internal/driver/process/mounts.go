//go:build linux

package process

import (
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/driver"
)

func mountBind(bind driver.Bind) error {
	flags := uintptr(unix.MS_BIND)
	if bind.Recursive {
		flags |= unix.MS_REC
	}
	if err := unix.Mount(bind.Source, bind.Target, "", flags, ""); err != nil || bind.Writable {
		return err
	}
	if bind.Recursive {
		return unix.MountSetattr(unix.AT_FDCWD, bind.Target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	return unix.Mount("", bind.Target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}
