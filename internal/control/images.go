package control

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// NameImage binds a name to an image. Instances keep the digest that they were applied with.
func (c *Controller) NameImage(ctx context.Context, tenant, name string, resolved link.ResolvedImage) (image state.Image, err error) {
	image = state.Image{ResolvedImage: resolved, Tenant: tenant, Name: api.CanonicalImageName(name), Updated: now()}
	err = c.store.Update(ctx, func(tx *store.Tx) error {
		if old := state.Images.Get(tx.View, image.Key()); old != nil && old.Image == image.Image {
			image = *old
			return nil
		}
		state.Images.Put(tx, image)
		c.event(tx, api.Event{Code: "image.named", Tenant: tenant, Object: "image:" + image.Name, Message: "is now " + image.Digest})
		return nil
	})
	return image, err
}

// RemoveImage forgets a name that no blueprint uses. Nodes then drop its content.
func (c *Controller) RemoveImage(ctx context.Context, tenant, name string) error {
	return c.store.Update(ctx, func(tx *store.Tx) error {
		image := state.Images.Get(tx.View, state.ImageKey(tenant, name))
		if image == nil {
			return api.Problemf(http.StatusNotFound, "there is no image %s; `hostler image ls` lists those that exist", name)
		}
		if users := ImageUsers(tx.View)[image.Key()]; len(users) > 0 {
			return api.Problemf(http.StatusConflict, "image %s is used by %s; destroy or change that first", image.Name, strings.Join(users, ", "))
		}
		state.Images.Delete(tx, image.Key())
		c.event(tx, api.Event{Code: "image.removed", Tenant: tenant, Object: "image:" + image.Name, Message: "removed"})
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
