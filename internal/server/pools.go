package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/panics"
	"github.com/hostler/hostler/internal/schedule"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

// imageRetry is how often a registry is asked again for an image that a pool waits for.
const imageRetry = 15 * time.Second

func (l *Leader) addPoolRoutes() {
	answer(l, route("GET /v1/pools", "list-pools", "List the pools that the tenant can lease by their plain names"), func(ctx context.Context, in *coveringRequest) (api.Page[api.PoolStatus], error) {
		pending, caller := map[int]string{}, callerOf(ctx)
		shown, err := read(l, func(v *store.View) (api.Page[api.PoolStatus], error) {
			pools := control.PoolsOf(v, in.Tenant)
			if in.Within != "" {
				pools = slices.DeleteFunc(state.Pools.Find(v, state.Yes), func(pool *state.Service) bool { return pool.Deleting || !in.servedBy(caller, pool.Tenant) })
			}
			slices.SortFunc(pools, func(a, b *state.Service) int { return strings.Compare(a.Key(), b.Key()) })
			return page(in.Paging, pools, (*state.Service).Key, func(pool *state.Service) api.PoolStatus {
				status, id := control.PoolStatus(v, pool)
				pending[len(pending)], status.Waits = id, l.recentWaits(pool.Key())
				return status
			})
		})
		if err != nil {
			return shown, err
		}
		return shown, l.consult(func(cluster *schedule.Cluster) {
			for at, id := range pending {
				if why := cluster.Reason(id, time.Now(), callerOf(ctx).Sees); why.Blocked {
					shown.Items[at].Reason = why.Text
				}
			}
		})
	})
}

// spans reports whether within takes in a tenant, whatever the caller's roles.
func (c Coverage) spans(tenant string) bool { return c.Within == "*" || api.Within(tenant, c.Within) }

// servedBy reports whether an owner's pools are of a tenant within, or are shared with one, on which the caller has any role.
func (c Coverage) servedBy(caller api.Caller, owner string) bool {
	candidates := []string{owner, c.Within}
	for _, binding := range caller.Roles {
		candidates = append(candidates, binding.Tenant)
	}
	return slices.ContainsFunc(candidates, func(tenant string) bool {
		return c.spans(tenant) && caller.Sees(tenant) && slices.Contains(state.Lineage(tenant), owner)
	})
}

func describePool(pool api.PoolStatus) string {
	text := fmt.Sprintf("%s has %d of %d instances ready, %d starting and %d leased, of at most %d", pool.Name, pool.Ready, pool.Target, pool.Starting, pool.Leased, pool.Max)
	if pool.Waiting > 0 {
		text += fmt.Sprintf("; leases that wait: %d", pool.Waiting)
	}
	if pool.Reason != "" {
		text += "; " + pool.Reason
	}
	return text
}

// An awaitedImage is one that a blueprint's pools have been applied without.
type awaitedImage struct{ tenant, blueprint, name string }

// bindImages gives pools their images as those come.
func (l *Leader) bindImages() {
	bell := wake.NewBell()
	defer l.Store.Watch(func(_ *store.View, changes store.Changes) {
		for range state.Images.Changed(changes) {
			bell.Ring()
		}
		for before, after := range state.Services.Changed(changes) {
			if after != nil && after.Awaited != "" && (before == nil || before.Awaited != after.Awaited) {
				bell.Ring()
			}
		}
	})()
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case <-l.term.Done():
			return
		case <-bell:
		case <-retry:
		}
		awaited := map[awaitedImage]bool{}
		l.Store.Read(func(v *store.View) {
			for _, pool := range state.PoolsAwaitingImage.Find(v, state.Yes) {
				awaited[awaitedImage{pool.Tenant, pool.BlueprintKey(), pool.Awaited}] = !pool.Deleting
			}
		})
		if retry = nil; len(awaited) > 0 {
			retry = time.After(imageRetry)
		}
		// Each by itself, so that a registry which does not answer holds up no other.
		for image := range maps.Keys(awaited) {
			go func() { _ = panics.Do(func() { l.bindImage(image) }) }() // it is tried again
		}
	}
}

func (l *Leader) bindImage(image awaitedImage) {
	ctx, cancel := context.WithTimeout(l.term, imageRetry)
	defer cancel()
	found, err := l.resolveImage(ctx, image.tenant, image.name)
	if err == nil && l.remember(ctx, image.tenant, resolutions{image.name: found}) == nil {
		_ = l.Control.BindImage(ctx, image.blueprint, image.name, found.Image) // it is tried again
	}
}
