//go:build !linux

package script

import "github.com/hostler/hostler/api"

// capMemory leaves it to the looks at the heap.
func capMemory(api.Size) {}
