//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
)

// In a manifest a drive is a layer, whose media type ends in its format.
const (
	driveMediaType   = "application/vnd.hostler.drive.v1."
	nameAnnotation   = "hostler.drive.name"
	sizeAnnotation   = "hostler.drive.virtual-size"
	filledAnnotation = "hostler.drive.filled-size"

	maxDrives = 32
	// blobMode lets QEMU's user read a drive, and nobody write it.
	blobMode = 0o444
)

var errRegistryDrives = refusal("it holds a VM's disks, which are not taken from a registry; save it as an OCI archive, and load that with `hostler image import`")

// A drive is a blob that is used as it is.
type drive struct {
	layer
	Name   string `json:"name"`
	Format string `json:"format"`
	// Virtual is the size that a guest sees.
	Virtual int64 `json:"virtual"`
}

func (d drive) descriptor() v1.Descriptor {
	return v1.Descriptor{MediaType: types.MediaType(driveMediaType + d.Format), Digest: d.Digest, Size: d.Size, Annotations: map[string]string{
		nameAnnotation: d.Name, sizeAnnotation: strconv.FormatInt(d.Virtual, 10), filledAnnotation: strconv.FormatInt(d.Filled, 10),
	}}
}

func isDrive(blob v1.Descriptor) bool {
	return strings.HasPrefix(string(blob.MediaType), driveMediaType)
}

// addDrive takes a manifest's word, until checkDrive has seen the file.
func (r *record) addDrive(blob v1.Descriptor) error {
	d := drive{
		layer: layer{Digest: blob.Digest, Size: blob.Size, DiffID: blob.Digest},
		Name:  blob.Annotations[nameAnnotation], Format: strings.TrimPrefix(string(blob.MediaType), driveMediaType),
	}
	d.Virtual, _ = strconv.ParseInt(blob.Annotations[sizeAnnotation], 10, 64)
	d.Filled, _ = strconv.ParseInt(blob.Annotations[filledAnnotation], 10, 64)
	switch err := api.CheckLabel(d.Name); {
	case err != nil:
		return fmt.Errorf("the name of a drive: %w", err)
	case len(r.Drives) == 0 && d.Name != RootDrive:
		return fmt.Errorf("its first drive is named %q, and must be %q", d.Name, RootDrive)
	case slices.ContainsFunc(r.Drives, func(other drive) bool { return other.Name == d.Name }):
		return fmt.Errorf("it has two drives named %q", d.Name)
	case len(r.Drives) == maxDrives:
		return fmt.Errorf("it has more than %d drives", maxDrives)
	case !slices.Contains([]string{FormatQcow2, FormatRaw, FormatISO}, d.Format):
		return fmt.Errorf("its drive %s has the format %.40q; Hostler knows qcow2, raw and iso", d.Name, d.Format)
	}
	r.Drives = append(r.Drives, d)
	return nil
}

func inspectPath(path string) (format string, size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", 0, err
	}
	return diskFile{io.NewSectionReader(file, 0, info.Size())}.inspect()
}

// checkDrive makes sure that a file is a sound disk, and the one that the record says.
func (r record) checkDrive(d drive, path string) error {
	format, size, err := inspectPath(path)
	// Only a disk that firmware boots needs a partition table, and a guest may have written an ISO to a raw one.
	boots := d.Name == RootDrive && len(r.Layers) == 0
	if d.Format == FormatRaw && (errors.Is(err, errUnknown) && !boots || err == nil && format == FormatISO) {
		format, err = FormatRaw, nil
	}
	switch {
	case errors.Is(err, errUnknown):
		return fmt.Errorf("the drive %s is said to be %s, and lacks the signature of that format", d.Name, d.Format)
	case err != nil:
		return fmt.Errorf("the drive %s: %w", d.Name, err)
	case format != d.Format:
		return fmt.Errorf("the drive %s is said to be %s, and is %s", d.Name, d.Format, format)
	case size != d.Virtual:
		return fmt.Errorf("the drive %s is said to hold %d bytes, and holds %d", d.Name, d.Virtual, size)
	}
	return nil
}

func (r record) checkPullable() error {
	if len(r.Drives) > 0 {
		return errRegistryDrives
	}
	return nil
}

func (r record) form() link.Form {
	switch {
	case len(r.Drives) == 0:
		return link.FormLayers
	case len(r.Layers) > 0:
		return link.FormMixed
	case r.Drives[0].Format == FormatISO:
		return link.FormISO
	}
	return link.FormDisk
}

// imported describes the image to the leader.
func (r record) imported(digest v1.Hash) link.ResolvedImage {
	resolved := link.ResolvedImage{Image: link.Image{Digest: digest.String(), Architectures: r.Architecture, Form: r.form()}}
	if len(r.Drives) > 0 {
		resolved.Disk = r.Drives[0].Virtual
	}
	for _, l := range r.parts() {
		resolved.Size += l.space()
	}
	return resolved
}

func (s *Store) drivesOf(r record) (drives []Drive) {
	for _, d := range r.Drives {
		drives = append(drives, Drive{Name: d.Name, Path: s.blobPath(d.Digest), Format: d.Format, Size: d.Virtual})
	}
	return drives
}

// stageDrives makes an image of staged layers, if any, and drives. A disk does not say what it is for, so it is taken to be for this node.
func (im *importer) stageDrives(config v1.ConfigFile, layers []v1.Descriptor, drives []drive) (v1.Descriptor, error) {
	config.OS, config.Architecture, config.RootFS.Type = platform.OS, cmp.Or(config.Architecture, platform.Architecture), "layers"
	for _, d := range drives {
		layers, config.RootFS.DiffIDs = append(layers, d.descriptor()), append(config.RootFS.DiffIDs, d.Digest)
	}
	staged, err := stageJSON(im, config)
	if err != nil {
		return staged, err
	}
	return im.stageManifest(staged, layers)
}
