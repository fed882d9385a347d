//go:build linux

package image

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/hostler/hostler/internal/link"
)

func at(repository string, image v1.Image) link.Image {
	return link.Image{Repository: repository, Digest: sure(image.Digest()).String()}
}

func asksFor(answer *http.Response, digest v1.Hash) bool {
	return path.Base(answer.Request.URL.Path) == digest.String()
}

func TestManyCallersCauseOneDownload(t *testing.T) {
	host, base := startRegistry(t), gzipped("base")
	images := []v1.Image{imageOf(base, gzipped("a")), imageOf(base, gzipped("b"))}
	want, got := map[string]int{}, map[string]int{}
	for _, image := range images {
		push(t, host+"/app", image)
		for _, digest := range []v1.Hash{sure(image.Digest()), sure(image.ConfigName()), sure(base.Digest()), sure(sure(image.Layers())[1].Digest())} {
			want[digest.String()] = 1
		}
	}
	var mu sync.Mutex
	proxy := startProxy(t, host, func(answer *http.Response, body []byte) []byte {
		mu.Lock()
		defer mu.Unlock()
		if name := path.Base(answer.Request.URL.Path); name != "v2" {
			got[name]++
		}
		return body
	})
	s := newStore(t)
	var callers sync.WaitGroup
	for i := range 64 {
		wanted := at(proxy+"/app", images[i%2])
		callers.Go(func() {
			var last int64
			if _, err := s.Ensure(t.Context(), wanted, func(done, total int64) {
				if done < last || done > total {
					t.Errorf("progress went from %d to %d of %d", last, done, total)
				}
				last = done
			}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	wantFiles(t, "a", "base")(ensure(t, sure(Open(s.dir, nil)), at(proxy+"/app", images[0])))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// startStalled begins a fetch whose first layer is held back until resume, and then passes through alter.
func startStalled(ctx context.Context, t *testing.T, s *Store, host string, image v1.Image, alter func([]byte) []byte) (wanted link.Image, result chan error, resume func()) {
	asked, resumed := make(chan struct{}), make(chan struct{})
	layer, tell := sure(sure(image.Layers())[0].Digest()), sync.OnceFunc(func() { close(asked) })
	wanted = at(startProxy(t, host, func(answer *http.Response, body []byte) []byte {
		if !asksFor(answer, layer) {
			return body
		}
		tell()
		<-resumed
		return alter(body)
	})+"/app", image)
	result = make(chan error, 1)
	go func() {
		_, err := s.Ensure(ctx, wanted, func(_, _ int64) {})
		result <- err
	}()
	<-asked
	return wanted, result, sync.OnceFunc(func() { close(resumed) })
}

// joined waits until a fetch has two callers.
func joined(s *Store, running map[string]*fetch, key string) {
	for waiters := 0; waiters < 2; runtime.Gosched() {
		s.mu.Lock()
		waiters = running[key].waiters
		s.mu.Unlock()
	}
}

func TestAFetchOutlivesTheCallerThatBeganIt(t *testing.T) {
	s, host, image := newStore(t), startRegistry(t), imageOf(gzipped("a"))
	push(t, host+"/app", image)
	ctx, cancel := context.WithCancel(t.Context())
	wanted, first, resume := startStalled(ctx, t, s, host, image, bytes.Clone)
	go func() {
		defer resume()
		joined(s, s.images, wanted.Repository+wanted.Digest)
		cancel()
		if err := <-first; !errors.Is(err, context.Canceled) {
			t.Errorf("the caller that left got %v", err)
		}
	}()
	wantFiles(t, "a")(ensure(t, s, wanted))
}

func TestABadSourceDoesNotFailAnImageThatSharesItsLayer(t *testing.T) {
	s, host, base := newStore(t), startRegistry(t), gzipped("base")
	bad, good := imageOf(base), imageOf(base, gzipped("top"))
	push(t, host+"/app", bad)
	push(t, host+"/app", good)
	_, first, resume := startStalled(t.Context(), t, s, host, bad, flipLast)
	go func() {
		defer resume()
		joined(s, s.layers, sure(base.DiffID()).Hex)
	}()
	wantFiles(t, "base", "top")(ensure(t, s, at(host+"/app", good)))
	wantError(t, <-first, "has been altered")
}

func flipLast(body []byte) []byte {
	body[len(body)-1] ^= 1
	return body
}

func TestWhatWasAlteredIsRefused(t *testing.T) {
	host, layer := startRegistry(t), gzipped("file good")
	image, evil := imageOf(layer), imageOf(gzipped("file evil and longer"), gzipped("more"))
	index := mutate.AppendManifests(indexOf("mips"), mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	push(t, host+"/app:evil", evil)
	push(t, host+"/app", index)
	const altered = "damaged or has been altered"
	space := func(_ http.Header, body []byte) []byte { return append(body, ' ') }
	for name, c := range map[string]struct {
		digest v1.Hash
		alter  func(http.Header, []byte) []byte
		want   string
	}{
		"index":    {sure(index.Digest()), space, altered},
		"manifest": {sure(image.Digest()), space, altered},
		"configuration": {sure(image.ConfigName()), func(_ http.Header, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte("serve"), []byte("steal"))
		}, altered},
		"layer":         {sure(layer.Digest()), func(_ http.Header, body []byte) []byte { return flipLast(body) }, altered},
		"another layer": {sure(layer.Digest()), func(http.Header, []byte) []byte { return tarOf("file evil") }, altered},
		"half a layer":  {sure(layer.Digest()), func(_ http.Header, body []byte) []byte { return body[:len(body)/2] }, "the transfer broke off"},
		"manifest that claims schema 1": {sure(image.Digest()), func(header http.Header, _ []byte) []byte {
			header.Set("Content-Type", string(types.DockerManifestSchema1Signed))
			return sure(evil.RawManifest())
		}, "schema 1"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			_, err := pull(t, s, startProxy(t, host, func(answer *http.Response, body []byte) []byte {
				if asksFor(answer, c.digest) {
					return c.alter(answer.Header, body)
				}
				return body
			})+"/app")
			wantError(t, err, c.want)
			if wantEmpty(t, s, "layers", "blobs", "scratch"); !strings.Contains(name, "layer") {
				wantEmpty(t, s, "records")
			}
			wantFiles(t, "file good")(pull(t, s, host+"/app"))
		})
	}
}

func TestALayerCannotPassForAnother(t *testing.T) {
	s, forged := newStore(t), layerOf(tarOf("file evil"), "gzip")
	forged.diffID = sure(gzipped("file good").DiffID())
	_, err := pull(t, s, push(t, startRegistry(t)+"/app", imageOf(forged)))
	wantError(t, err, "instead of "+forged.diffID.String()[:19])
	wantEmpty(t, s, "layers", "scratch")
}
