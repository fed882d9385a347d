package script

import (
	"syscall"

	"github.com/hostler/hostler/api"
)

// capMemory has the kernel refuse what would be taken between two looks at the heap.
func capMemory(most api.Size) {
	// It fails only if the limit is lower already.
	_ = syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: uint64(most), Max: uint64(most)})
}
