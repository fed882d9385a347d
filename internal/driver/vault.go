//go:build linux

package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func (i Instance) vault() string { return filepath.Join(i.Dir, "vault") }

// HasVault reports whether MountVault has been called since the instance was last released.
func (i Instance) HasVault() bool {
	var vault, dir unix.Stat_t
	return unix.Stat(i.vault(), &vault) == nil && unix.Stat(i.Dir, &dir) == nil && vault.Dev != dir.Dev
}

// MountVault gives an instance that has secrets a directory in memory. It outlasts the agent.
func (i Instance) MountVault() error {
	if i.HasVault() {
		return nil
	}
	// The size has room for a VM's plan, and for a blueprint's files and secrets at their limits.
	const options, flags = "mode=700,size=96m", unix.MS_NOSUID | unix.MS_NODEV
	err := os.MkdirAll(i.vault(), 0o700)
	if err == nil {
		if err = unix.Mount("tmpfs", i.vault(), "tmpfs", flags, options+",noswap"); errors.Is(err, unix.EINVAL) { // before Linux 6.4
			err = unix.Mount("tmpfs", i.vault(), "tmpfs", flags, options)
		}
	}
	if err != nil {
		return fmt.Errorf("mount a tmpfs for its secrets: %w", err)
	}
	return nil
}

// Private returns the directory for all that holds the instance's variables or files: its vault, if it has one.
func (i Instance) Private() string {
	if i.HasVault() {
		return i.vault()
	}
	return i.Dir
}
