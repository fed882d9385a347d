//go:build linux

package guest

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/namespace"
)

func (p Plan) mountTmpfs() error {
	for _, t := range p.Tmpfs {
		var target string
		// The image's links are followed inside the image.
		err := namespace.InRoot(newRoot, func() (err error) {
			if err = os.MkdirAll(t.Path, 0o755); err == nil {
				target, err = filepath.EvalSymlinks(t.Path)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("make a place for the tmpfs %s: %w", t.Path, err)
		}
		flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
		if !t.Exec {
			flags |= unix.MS_NOEXEC
		}
		if err := mount("tmpfs", newRoot+target, "tmpfs", flags, t.Options()); err != nil {
			return err
		}
	}
	return nil
}

func (p Plan) setSysctls() error {
	for _, name := range slices.Sorted(maps.Keys(p.Sysctls)) {
		if err := os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(p.Sysctls[name]), 0); err != nil {
			return fmt.Errorf("set the sysctl %s: %w", name, err)
		}
	}
	return nil
}
