//go:build linux

package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/ceph"
	"github.com/hostler/hostler/internal/cgroup"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/namespace"
)

const (
	// closePatience is how long a filesystem and its client have to close.
	closePatience = 20 * time.Second
	// checkPatience is how long a start waits to hear whether a disk's client is shut out.
	checkPatience = 5 * time.Second
)

// A Leader says which node may have a copy on Ceph.
type Leader interface {
	Permit(ctx context.Context, id string) (link.CephPermit, error)
	Tell(ctx context.Context, id string, clients link.CephClients) error
}

// Ceph attaches the copies that are RBD images. One that is attached as a filesystem is open in the Store like any other.
type Ceph struct {
	Store *Store
	// Group returns the cgroup of a copy's client.
	Group  func(id string) cgroup.Group
	Leader Leader
	// EndUsers is called before a copy is taken from under those that may still have it.
	EndUsers func(id string)

	// busy holds, by ID, a channel that is closed when the copy's present change has ended.
	busy sync.Map
}

// An Attachment is what a node keeps of an image. Its Size is that of the filesystem or the disk.
type Attachment struct {
	link.Volume
	Clients []string `json:"clients,omitempty"`
	// Open says that it has been made ready for use, and Blank that it is a disk which is still to be filled.
	Open  bool `json:"open,omitempty"`
	Blank bool `json:"blank,omitempty"`
}

func (p place) attachment() string { return filepath.Join(string(p), "ceph.json") }

func (c *Ceph) clientOf(id string) ceph.Client {
	return ceph.Client{Dir: c.Dir(id), Group: c.Group(id), Image: link.Volume{ID: id}.ImageName()}
}

// Dir returns the directory in which a disk has its socket.
func (c *Ceph) Dir(id string) string { return string(c.Store.placeOf(id)) }

func (c *Ceph) save(a Attachment) error {
	return atomicfile.Save(c.Store.placeOf(a.ID).attachment(), a, atomicfile.SurviveCrash)
}

// Find returns a copy's attachment, which is zero if it has none, and whether that works.
func (c *Ceph) Find(id string) (a Attachment, works bool) {
	p := c.Store.placeOf(id)
	a, _ = atomicfile.Load[Attachment](p.attachment()) // a damaged one is taken down like one that is not open
	return a, a.Open && c.clientOf(id).Alive() && (a.Ceph.Disk || p.isWritable())
}

// IDs returns those of the copies that are attached, or have been. A nil Ceph has none.
func (c *Ceph) IDs() (ids []string) {
	if c == nil {
		return nil
	}
	entries, _ := os.ReadDir(c.Store.dir)
	for _, entry := range entries {
		if entry.IsDir() && exists(c.Store.placeOf(entry.Name()).attachment()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// alone calls change when no other change of a copy is under way.
func (c *Ceph) alone(ctx context.Context, id string, change func() error) error {
	for mine := make(chan struct{}); ; {
		other, taken := c.busy.LoadOrStore(id, mine)
		if !taken {
			defer close(mine)
			defer c.busy.Delete(id)
			return change()
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Attach opens a copy, unless it is open as told. That needs no leader. A disk must have no user, for it is opened again to grow.
func (c *Ceph) Attach(ctx context.Context, told link.Volume) (a Attachment, err error) {
	err = c.alone(ctx, told.ID, func() error {
		var works bool
		if a, works = c.Find(told.ID); works && a.Tenure == told.Tenure && (!a.Ceph.Disk || a.Size >= told.Size && !c.isShutOut(ctx, a)) {
			return nil
		}
		if err := c.detach(ctx, told.ID); err != nil {
			return err
		}
		// The kernel would wait for ever for a cluster that has gone.
		spare := context.AfterFunc(ctx, c.Group(told.ID).Kill)
		if a, err = c.attach(ctx, told.ID); !spare() || err != nil {
			return errors.Join(cmp.Or(err, context.Cause(ctx)), c.detach(ctx, told.ID))
		}
		return nil
	})
	return a, err
}

func (c *Ceph) imageOf(ctx context.Context, id string) (link.CephPermit, ceph.Image, error) {
	permit, err := c.Leader.Permit(ctx, id)
	if err != nil {
		return permit, ceph.Image{}, err
	}
	image, err := ceph.Cluster(permit.Access).Image(ctx, permit.Volume.Ceph.Pool, permit.Volume.ImageName())
	return permit, image, err
}

func (c *Ceph) attach(ctx context.Context, id string) (a Attachment, err error) {
	permit, image, err := c.imageOf(ctx, id)
	if a.Volume = permit.Volume; err == nil && !a.Status.Made {
		err = image.Create(ctx, a.Size)
	}
	var before, fenced []string
	if err == nil {
		before, fenced, err = c.fence(ctx, id, image)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return a, fmt.Errorf("%w from Ceph: %w", ErrMissing, err)
	} else if err != nil {
		return a, err
	}
	// Only whole blocks count, and a guest must not see its disk change on the way.
	wanted := map[bool]int64{false: (a.Size + 4095) &^ 4095}[permit.Guest]
	if a.Size, err = image.Grow(ctx, wanted); err != nil {
		return a, err
	}
	p, client := c.Store.placeOf(id), c.clientOf(id)
	if err := errors.Join(os.MkdirAll(p.root(), 0o700), c.save(a)); err != nil {
		return a, err
	}
	var device *os.File
	if a.Ceph.Disk {
		err = client.Export(ctx, image)
	} else if device, err = openDevice(ctx, client, image); err == nil {
		defer device.Close()
	}
	if err == nil {
		a.Clients, err = newWatchers(ctx, image, before)
	}
	if err == nil {
		err = errors.Join(c.save(a), c.Leader.Tell(ctx, id, link.CephClients{Tenure: a.Tenure, Opened: a.Clients, Ended: fenced}))
	}
	if err != nil {
		return a, err
	}
	filled, err := image.IsFilled(ctx)
	if a.Open, a.Blank = true, !filled && a.Ceph.Disk; err == nil && !a.Ceph.Disk {
		err = p.mountImage(ctx, image, device.Name(), a.Size, filled)
	}
	if err != nil {
		return a, err
	}
	return a, c.save(a)
}

// Detach closes a copy, unless keep says otherwise once it is its turn.
func (c *Ceph) Detach(ctx context.Context, id string, keep func() bool) error {
	return c.alone(ctx, id, func() error {
		if keep != nil && keep() {
			return nil
		}
		return c.detach(ctx, id)
	})
}

// detach tells the leader only of a client that has closed the image itself. Any other is fenced by the next.
func (c *Ceph) detach(ctx context.Context, id string) error {
	p, client := c.Store.placeOf(id), c.clientOf(id)
	if !exists(p.attachment()) {
		return nil
	}
	c.EndUsers(id)
	a, _ := c.Find(id)
	patience, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	alive, disconnect := client.Alive(), p.holdNBD()
	closed := p.unmountImage(patience) && alive && client.Stop(patience)
	if err := errors.Join(client.Kill(), disconnect(), namespace.Unmount(p.root())); err != nil {
		return err
	}
	if closed && len(a.Clients) > 0 {
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = c.Leader.Tell(brief, id, link.CephClients{Ended: a.Clients})
	}
	_ = os.Remove(p.root())
	err := os.Remove(p.attachment())
	_ = os.Remove(string(p))
	return err
}

// Close detaches all.
func (c *Ceph) Close(ctx context.Context) (err error) {
	for _, id := range c.IDs() {
		err = errors.Join(err, c.Detach(ctx, id, nil))
	}
	return err
}

// Remove deletes a copy's image.
func (c *Ceph) Remove(ctx context.Context, id string) error {
	if err := c.Detach(ctx, id, nil); err != nil {
		return err
	}
	permit, image, err := c.imageOf(ctx, id)
	if err == nil && !permit.Volume.Delete {
		return errors.New("the leader does not want it deleted")
	}
	if err == nil {
		_, _, err = c.fence(ctx, id, image)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) && image.Name != "" { // a removal may have broken off
		return image.Remove(ctx)
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Fill gives a copy that nothing uses yet the content of an archive. It is durable on return.
func (c *Ceph) Fill(ctx context.Context, told link.Volume, archive io.Reader) error {
	if _, err := c.Attach(ctx, told); err != nil {
		return err
	}
	p := c.Store.placeOf(told.ID)
	if err := cmp.Or(os.RemoveAll(p.data()), p.makeData()); err != nil { // an earlier try may have left something
		return err
	}
	if err := p.fill(told, archive); err != nil {
		return err
	}
	return atomicfile.SyncFilesystem(p.root())
}

// MarkFilled says that a blank disk has its first content.
func (c *Ceph) MarkFilled(ctx context.Context, id string) error {
	return c.change(ctx, id, func(a *Attachment, image ceph.Image) error {
		a.Blank = false
		return image.MarkFilled(ctx)
	})
}

// Grow makes a filesystem larger while it is in use.
func (c *Ceph) Grow(ctx context.Context, id string, size int64) error {
	return c.change(ctx, id, func(a *Attachment, image ceph.Image) (err error) {
		if a.Size, err = image.Grow(ctx, (size+4095)&^4095); err == nil {
			err = c.Store.placeOf(id).growImage(ctx, c.clientOf(id), a.Size)
		}
		if err != nil {
			return fmt.Errorf("grow its filesystem: %w; it grows when it is next opened, as after scaling its users to 0 and back", err)
		}
		return nil
	})
}

func (c *Ceph) change(ctx context.Context, id string, change func(*Attachment, ceph.Image) error) error {
	return c.alone(ctx, id, func() error {
		a, works := c.Find(id)
		if !works {
			return errors.New("it has been closed meanwhile")
		}
		_, image, err := c.imageOf(ctx, id)
		if err == nil {
			err = change(&a, image)
		}
		if err != nil {
			return err
		}
		return c.save(a)
	})
}

// Flush writes out what the node holds of a filesystem.
func (c *Ceph) Flush(ctx context.Context, id string) error {
	if a, works := c.Find(id); !works || a.Ceph.Disk {
		return nil
	}
	return orGiveUp(ctx, func() error { return atomicfile.SyncFilesystem(c.Store.placeOf(id).root()) })
}
