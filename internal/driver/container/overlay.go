//go:build linux

package container

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/driver"
	"github.com/hostler/hostler/internal/namespace"
)

// mountRoot stacks the instance's own writable directory on the image's shared
// layers. That directory lasts as long as the instance, across restarts and reboots.
func mountRoot(instance driver.Instance, layers []string) error {
	if isMounted(rootPath(instance)) {
		return nil
	}
	return mountOverlay(instance, layers, rootPath(instance), true)
}

// mountImage shows the layers alone.
func mountImage(instance driver.Instance, layers []string, target string) error {
	return mountOverlay(instance, layers, target, false)
}

// mountMappedRoot is mountRoot for a user namespace. The layers are mapped, so they are neither copied nor changed.
func mountMappedRoot(instance driver.Instance, layers []string, ids namespace.Range, owner namespace.User) error {
	if isMounted(rootPath(instance)) {
		return nil
	}
	upper, view := filepath.Join(instance.Dir, "upper"), filepath.Join(instance.Dir, "layers")
	if err := cmp.Or(os.MkdirAll(view, 0o700), os.MkdirAll(upper, 0o755), os.Chown(upper, int(ids), int(ids))); err != nil {
		return err
	}
	var mapped []string
	if len(layers) > 0 {
		// One mount serves all the layers, and overlayfs keeps its own copy of it.
		store := filepath.Dir(layers[0])
		for slices.ContainsFunc(layers, func(layer string) bool { return store != "/" && !strings.HasPrefix(layer, store+"/") }) {
			store = filepath.Dir(store)
		}
		if err := owner.MountMapped(store, view, true); err != nil {
			return err
		}
		defer func() { _ = namespace.Unmount(view) }() // removal tries again
		for _, layer := range layers {
			mapped = append(mapped, filepath.Join(view, strings.TrimPrefix(layer, store)))
		}
	}
	err := mountRoot(instance, mapped)
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%w, and a confined container needs Linux 5.19 or later", err)
	}
	return err
}

func mountOverlay(instance driver.Instance, layers []string, target string, writable bool) error {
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
	// It needs one to write on, and two without.
	for _, name := range []string{"empty", "void"} {
		if len(lower) == 0 || len(lower) == 1 && !writable {
			lower = append(lower, short(own(name)))
		}
	}
	options := "index=off,lowerdir=" + strings.Join(lower, ":")
	if writable {
		options += fmt.Sprintf(",upperdir=%s,workdir=%s", short(own("upper")), short(own("work")))
	}
	if failure = errors.Join(failure, os.MkdirAll(target, 0o755)); failure == nil {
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
