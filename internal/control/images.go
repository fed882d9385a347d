package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// NameImage binds a name to an image. Instances keep the digest that they were applied with.
func (c *Controller) NameImage(ctx context.Context, tenant, name string, resolved link.ResolvedImage) (image state.Image, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		image = c.putImage(tx, state.Image{ResolvedImage: resolved, Tenant: tenant, Name: name})
		return nil
	})
	return image, err
}

func (c *Controller) putImage(tx *store.Tx, image state.Image) state.Image {
	image.Name, image.Updated = api.CanonicalImageName(image.Name), now()
	if old := state.Images.Get(tx.View, image.Key()); old != nil && old.Image == image.Image {
		image.Updated, image.Version = old.Updated, old.Version
	} else {
		c.event(tx, api.EventImageNamed, image.Tenant, "image:"+image.Name, "is now "+image.Digest)
	}
	state.Images.Put(tx, image)
	return image
}

// TagImage gives an image a further name.
func (c *Controller) TagImage(ctx context.Context, tenant, name string, resolved link.ResolvedImage) (image state.Image, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		if old := state.Images.Get(tx.View, state.ImageKey(tenant, name)); old != nil && old.Version > 0 && old.Digest != resolved.Digest {
			return api.Problemf(http.StatusConflict, "%s is a version, which is never moved; choose another tag", old.Name)
		}
		image = c.putImage(tx, state.Image{ResolvedImage: resolved, Tenant: tenant, Name: name, Tagged: true})
		return nil
	})
	return image, err
}

// An ImageVersion is new content for a name that has no tag.
type ImageVersion struct {
	Tenant, Name string
	Image        link.ResolvedImage
	Tags         []string
	// Keep is how many versions stay besides those in use, or 0 for the default.
	Keep int
}

// NameVersion is PutVersion in a transaction of its own.
func (c *Controller) NameVersion(ctx context.Context, version ImageVersion) (image state.Image, err error) {
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		image, err = c.PutVersion(tx, version)
		return err
	})
	return image, err
}

// PutVersion names an image NAME:vN, moves NAME:latest and the tags to it, and prunes older versions.
// It needs a transaction that is not HalfFull. If it fails, it has written nothing.
func (c *Controller) PutVersion(tx *store.Tx, version ImageVersion) (state.Image, error) {
	if err := api.CheckVersionedName(version.Name, version.Tags); err != nil {
		return state.Image{}, api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	if err := state.CheckTenant(tx.View, version.Tenant); err != nil {
		return state.Image{}, err
	}
	counter := state.ImageCounter{Latest: state.ImageKey(version.Tenant, version.Name)}
	if old := state.ImageCounters.Get(tx.View, counter.Key()); old != nil {
		counter = *old
	}
	image := state.Image{ResolvedImage: version.Image, Tenant: version.Tenant}
	for image.Version == 0 || state.Images.Get(tx.View, image.Key()) != nil { // an import may have taken the name
		counter.Last++
		image.Version, image.Name = counter.Last, fmt.Sprintf("%s:v%d", version.Name, counter.Last)
	}
	state.ImageCounters.Put(tx, counter)
	image = c.putImage(tx, image)
	for _, tag := range append([]string{"latest"}, version.Tags...) {
		c.putImage(tx, state.Image{ResolvedImage: version.Image, Tenant: version.Tenant, Name: version.Name + ":" + tag, Tagged: true})
	}
	c.pruneVersions(tx, image, cmp.Or(max(version.Keep, 0), api.DefaultKeptVersions))
	return image, nil
}

// pruneVersions leaves what does not fit in the transaction to the next version.
func (c *Controller) pruneVersions(tx *store.Tx, newest state.Image, keep int) {
	name := strings.TrimSuffix(newest.Name, strconv.Itoa(newest.Version))
	var versions []*state.Image
	users, needed := ImageUsers(tx.View), digestsInUse(tx.View)
	for _, image := range state.Images.All(tx.View) {
		if image.Version == 0 {
			needed[image.Digest] = true
		} else if image.Tenant == newest.Tenant && image.Name == name+strconv.Itoa(image.Version) {
			versions = append(versions, image)
		}
	}
	slices.SortFunc(versions, func(a, b *state.Image) int { return cmp.Compare(a.Version, b.Version) })
	for _, image := range versions[:max(len(versions)-keep, 0)] {
		if !needed[image.Digest] && len(users[image.Key()]) == 0 && !tx.Full() {
			state.Images.Delete(tx, image.Key())
			c.event(tx, api.EventImageRemoved, image.Tenant, "image:"+image.Name, fmt.Sprintf("pruned, to keep the last %d", keep))
		}
	}
}

// digestsInUse counts blueprints too, whose templates may be yet to come.
func digestsInUse(v *store.View) map[string]bool {
	used := map[string]bool{}
	for _, template := range state.Templates.All(v) {
		used[template.Image.Digest] = true
	}
	for _, blueprint := range state.Blueprints.All(v) {
		for _, image := range blueprint.Images {
			used[image.Digest] = true
		}
	}
	return used
}

// NoImage returns the problem for a name that the cluster does not know.
func NoImage(name string) error {
	return api.Problemf(http.StatusNotFound, "there is no image %s; `hostler image ls` lists those that exist", name)
}

// RemoveImage forgets a name that no blueprint uses. Nodes then drop its content.
func (c *Controller) RemoveImage(ctx context.Context, tenant, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		image := state.Images.Get(tx.View, state.ImageKey(tenant, name))
		if image == nil {
			return NoImage(name)
		}
		if users := ImageUsers(tx.View)[image.Key()]; len(users) > 0 {
			return api.Problemf(http.StatusConflict, "image %s is used by %s; destroy or change that first", image.Name, strings.Join(users, ", "))
		}
		state.Images.Delete(tx, image.Key())
		c.event(tx, api.EventImageRemoved, tenant, "image:"+image.Name, "removed")
		return nil
	})
}

// ImageUsers returns the services that name each image, by the image's key.
func ImageUsers(v *store.View) map[string][]string {
	users := map[string][]string{}
	for _, blueprint := range state.Blueprints.All(v) {
		for name, service := range blueprint.Spec.Workloads() {
			if service.Image != "" {
				key := state.ImageKey(blueprint.Spec.Tenant, service.Image)
				users[key] = append(users[key], blueprint.Spec.Name+"/"+name)
			}
		}
	}
	for _, names := range users {
		slices.Sort(names)
	}
	return users
}
