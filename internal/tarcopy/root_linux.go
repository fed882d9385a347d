package tarcopy

import (
	"io/fs"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func sharedInode(info fs.FileInfo) (inode, bool) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.Mode().IsRegular() || stat.Nlink < 2 {
		return inode{}, false
	}
	return inode{stat.Dev, stat.Ino}, true
}

// attributesOf returns, as PAX records, the extended attributes that mean something on another machine.
func attributesOf(file string) map[string]string {
	size, _ := unix.Llistxattr(file, nil)
	if size <= 0 {
		return nil
	}
	records, buffer := map[string]string{}, make([]byte, 64<<10) // the kernel's limit on a list, and on a value
	size, _ = unix.Llistxattr(file, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if name != "security.capability" && !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") {
			continue
		}
		if size, err := unix.Lgetxattr(file, name, buffer); err == nil {
			records["SCHILY.xattr."+name] = string(buffer[:size])
		}
	}
	return records
}
