//go:build linux

package fakenode

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/volume"
)

// A volumeCopy has no content but the number of writes to it.
type volumeCopy struct {
	name   string
	writes int
}

type volumes struct{ hand }

func (v volumes) IDs() []string {
	return look(v.Machine, func() []string { return slices.Sorted(maps.Keys(v.volumes)) })
}

func (v volumes) Found() []link.FoundVolume {
	return look(v.Machine, func() (found []link.FoundVolume) {
		for _, id := range slices.Sorted(maps.Keys(v.volumes)) {
			found = append(found, link.FoundVolume{ID: id, Name: v.volumes[id].name})
		}
		return found
	})
}

func (v volumes) Open(id string) (string, error) {
	if look(v.Machine, func() bool { return v.volumes[id] == nil }) {
		return "", volume.ErrMissing
	}
	return id, nil
}

func (v volumes) Create(ctx context.Context, spec link.Volume, archive io.Reader) (err error) {
	made := &volumeCopy{name: spec.Name}
	if archive != nil {
		if made.writes, err = link.Hear[int](archive); err != nil {
			return fmt.Errorf("%w: %w", volume.ErrArchive, err)
		}
	}
	return v.take(Step{Name: "make the volume", Of: spec.ID}, func() error {
		if ctx.Err() == nil {
			v.volumes[spec.ID] = made
		}
		return context.Cause(ctx)
	})
}

func (v volumes) Export(_ context.Context, id string, to io.Writer) error {
	var writes int
	if err := v.take(Step{Name: "export the volume", Of: id}, func() error {
		if v.volumes[id] == nil {
			return volume.ErrMissing
		}
		writes = v.volumes[id].writes
		return nil
	}); err != nil {
		return err
	}
	return link.Say(to, writes)
}

func (v volumes) Remove(id string) error {
	return v.take(Step{Name: "remove the volume", Of: id}, func() error {
		delete(v.volumes, id)
		return nil
	})
}

func (volumes) Limit(_ string, size int64) (int64, error)   { return size, nil }
func (volumes) Used(context.Context, string) (int64, error) { return 0, nil }
func (volumes) Unpin(string) error                          { return nil }
func (volumes) Close() error                                { return nil }

// images has a registry in which every name is a container's image.
type images struct{ hand }

func (images) Resolve(_ context.Context, name string) (link.ResolvedImage, error) {
	return link.ResolvedImage{Image: link.Image{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(name))), Repository: "registry.invalid/any"}, Size: int64(api.MiB)}, nil
}

func (i images) Ensure(ctx context.Context, wanted link.Image, _ image.Progress) (*image.Image, error) {
	if look(i.Machine, func() bool { return i.images[wanted.Digest] }) {
		return &image.Image{}, nil
	}
	return &image.Image{}, i.take(Step{Name: "pull " + wanted.Digest}, func() error {
		i.images[wanted.Digest] = true
		return context.Cause(ctx)
	})
}

func (i images) Ready() []string {
	return look(i.Machine, func() []string { return slices.Sorted(maps.Keys(i.images)) })
}

func (images) Hold(string) func()      { return func() {} }
func (images) Collect(map[string]bool) {}
func (images) MakeRoom()               {}
func (images) Originals() []string     { return nil }
func (images) Begun(string) bool       { return false }
