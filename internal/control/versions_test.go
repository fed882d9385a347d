package control

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

func TestImageVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx, made := newWorld(t, "n1"), context.Background(), 0
		w.settle()
		defer func() { w.depose() }()
		content := func(n int) link.Image { return link.Image{Digest: fmt.Sprint(n)} }
		add := func(keep int, tags ...string) {
			made++
			_, err := w.NameVersion(ctx, ImageVersion{Tenant: api.DefaultTenant, Name: "db", Image: link.ResolvedImage{Image: content(made)}, Tags: tags, Keep: keep})
			w.must(err)
		}
		want := func(want string) {
			t.Helper()
			var got []string
			w.store.Read(func(v *store.View) {
				for _, image := range state.Images.All(v) {
					got = append(got, strings.TrimPrefix(image.Name, "db:")+"="+image.Digest)
				}
			})
			if got := strings.Join(got, " "); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
		add(0, "stable")
		for range 6 {
			add(0)
		}
		want("latest=7 stable=1 v1=1 v3=3 v4=4 v5=5 v6=6 v7=7")

		spec := api.Blueprint{Name: "shop", Tenant: api.DefaultTenant, Services: map[string]api.Service{
			"named": {Template: api.Template{Image: "db:v3"}}, "stale": {Template: api.Template{Image: "db"}},
		}}.WithDefaults()
		_, err := w.Apply(ctx, Request{Tenant: api.DefaultTenant}, Proposal{Spec: spec, Images: map[string]link.Image{"db:v3": content(99), "db": content(5)}})
		w.must(err)
		add(1, "stable")
		want("latest=8 stable=8 v3=3 v5=5 v8=8")

		for _, name := range []string{"db:v8", "db:stable"} {
			w.must(w.RemoveImage(ctx, api.DefaultTenant, name))
		}
		w.elect()
		add(1)
		want("latest=9 v3=3 v5=5 v9=9")

		// A name that only looks like a version is neither overwritten nor pruned.
		_, err = w.NameImage(ctx, api.DefaultTenant, "db:v10", link.ResolvedImage{Image: content(0)})
		w.must(err)
		add(1)
		want("latest=10 v10=0 v11=10 v3=3 v5=5")

		_, err = w.TagImage(ctx, api.DefaultTenant, "db:v11", link.ResolvedImage{Image: content(0)})
		if err == nil || !strings.Contains(err.Error(), "is a version") {
			t.Errorf("moving a version gave %v", err)
		}
		if _, err = w.NameVersion(ctx, ImageVersion{Tenant: api.DefaultTenant, Name: "db", Tags: []string{"v2"}}); err == nil {
			t.Error("a tag may look like a version")
		}
	})
}
