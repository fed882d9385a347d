//go:build !linux

package tarcopy

import "io/fs"

// Elsewhere each name of a file gets a copy, and attributes are not Linux's.

func sharedInode(fs.FileInfo) (inode, bool) { return inode{}, false }
func attributesOf(string) map[string]string { return nil }
