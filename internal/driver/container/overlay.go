//go:build linux

package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/driver"
)

// mountRoot stacks the instance's own writable directory on the image's shared
// layers. That directory lasts as long as the instance, across restarts and reboots.
func mountRoot(instance driver.Instance, layers []string) error {
	if isMounted(rootPath(instance)) {
		return nil
	}
	var opened []*os.File
	defer func() {
		for _, dir := range opened {
			_ = dir.Close()
		}
	}()
	var failure error
	// Mount options fit in one page and cannot quote a comma, so directories go by descriptor.
	short := func(path string) string {
		dir, err := os.Open(path)
		if failure = errors.Join(failure, err); err != nil {
			return ""
		}
		opened = append(opened, dir)
		return fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	}
	own := func(name string) string {
		path := filepath.Join(instance.Dir, name)
		failure = errors.Join(failure, os.MkdirAll(path, 0o755), os.Chmod(path, 0o755))
		return path
	}
	var lower []string
	for i, layer := range slices.Backward(layers) {
		// overlayfs refuses a layer twice, and the higher copy hides the lower anyway.
		if !slices.Contains(layers[i+1:], layer) {
			lower = append(lower, short(layer))
		}
	}
	if len(lower) == 0 {
		lower = append(lower, short(own("empty")))
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off", strings.Join(lower, ":"), short(own("upper")), short(own("work")))
	if target := own("root"); failure == nil {
		failure = unix.Mount("overlay", target, "overlay", 0, options)
	}
	if errors.Is(failure, unix.EINVAL) {
		return fmt.Errorf("mount the image with overlayfs: %w; the data directory must be on a local filesystem such as ext4 or XFS", failure)
	}
	if failure != nil {
		return fmt.Errorf("mount the image with overlayfs: %w", failure)
	}
	return nil
}

func isMounted(path string) bool {
	var dir, parent unix.Stat_t
	return unix.Stat(path, &dir) == nil && unix.Stat(filepath.Dir(path), &parent) == nil && dir.Dev != parent.Dev
}

// CheckOverlay mounts and unmounts an empty overlay in dir.
func CheckOverlay(dir string) error {
	scratch, err := os.MkdirTemp(dir, "overlay")
	if err != nil {
		return err
	}
	return WithLayers(scratch, nil, func(string) error { return nil })
}

// WithLayers calls use with a directory that shows an image's layers as one. Its own files go into scratch.
func WithLayers(scratch string, layers []string, use func(root string) error) error {
	instance := driver.Instance{Dir: scratch}
	err := mountRoot(instance, layers)
	if err == nil {
		err = use(rootPath(instance))
	}
	return errors.Join(err, Driver{}.Release(instance), os.RemoveAll(scratch))
}
