package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncFilesystem puts all of the filesystem that holds path on the disk, which for a whole tree is quicker than Sync on each file.
func SyncFilesystem(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
