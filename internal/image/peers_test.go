//go:build linux

package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/internal/link"
)

var errCut = errors.New("the link was cut")

// A wire joins a store to others, which take turns to answer first.
type wire struct {
	nodes []*Store
	// alter changes what arrives, if it is set.
	alter       func(blob string, offset int64, content io.Reader) io.Reader
	opens, sent atomic.Int64
}

func connect(s *Store, nodes ...*Store) *wire {
	w := &wire{nodes: nodes}
	s.Peers = w.open
	return w
}

func (w *wire) open(ctx context.Context, image link.Image, blob string, offset int64) (io.ReadCloser, error) {
	turn := int(w.opens.Add(1))
	for i := range w.nodes {
		if body, err := w.nodes[(turn+i)%len(w.nodes)].OpenBlob(ctx, image, blob, offset); err == nil {
			var content io.Reader = body
			if w.alter != nil {
				content = w.alter(blob, offset, body)
			}
			return struct {
				io.Reader
				io.Closer
			}{io.TeeReader(content, w), body}, nil
		}
	}
	return nil, fmt.Errorf("asked %d nodes: %w", len(w.nodes), ErrNoPeer)
}

func (w *wire) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return len(p), nil
}

func (w *wire) wantSent(t *testing.T, want int64) {
	t.Helper()
	if got := w.sent.Load(); got != want {
		t.Errorf("%d bytes were sent, want %d", got, want)
	}
}

func cutAfter(content io.Reader, bytes int64) io.Reader {
	return io.MultiReader(io.LimitReader(content, bytes), iotest.ErrReader(errCut))
}

// cutAt lets nothing of a layer through after so many bytes.
func cutAt(l v1.Layer, end int64) func(string, int64, io.Reader) io.Reader {
	return func(blob string, offset int64, content io.Reader) io.Reader {
		if blob != sure(l.Digest()).String() {
			return content
		}
		return cutAfter(content, end-offset)
	}
}

// bulky is a layer that is not compressed.
func bulky(name string, size int) v1.Layer {
	return layerOf(tarOf(name+" "+strings.Repeat("x", size)), "cat")
}

func importInto(t *testing.T, s *Store, image v1.Image) link.Image {
	return imported(t, s, tarOfDir(ociLayout(t, named(image, "", ""))))
}

func wholeSize(image v1.Image) int64 {
	manifest := sure(image.Manifest())
	total := sure(image.Size()) + manifest.Config.Size
	for _, l := range manifest.Layers {
		total += l.Size
	}
	return total
}

func wantOriginals(t *testing.T, s *Store, images ...link.Image) {
	t.Helper()
	var want []string
	for _, image := range images {
		want = append(want, image.Digest)
	}
	if got := s.Originals(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the originals are %v, want %v", got, want)
	}
}

func TestAnImportTravelsFromNodeToNode(t *testing.T) {
	a, b, c, base := newStore(t), newStore(t), newStore(t), gzipped("base")
	one, two := imageOf(base, gzipped("one")), imageOf(base, gzipped("two"))
	first, second := importInto(t, a, one), importInto(t, a, two)
	w := connect(b, a)
	must(t, b.Copy(t.Context(), first))
	must(t, b.Copy(t.Context(), first))
	b.Collect(nil)
	wantEmpty(t, b, "layers", "partial", "scratch")
	wantFiles(t, "base", "two")(ensure(t, b, second))
	w.wantSent(t, wholeSize(one)+wholeSize(two)-sure(base.Size()))
	wantOriginals(t, b, first, second)

	connect(c, b)
	wantFiles(t, "base", "one")(ensure(t, c, first))
	if _, err := ensure(t, c, at("", imageOf())); !errors.Is(err, ErrNoPeer) {
		t.Errorf("an image that nobody has: %v", err)
	}
	b = sure(Open(b.dir, nil))
	b.Collect(nil)
	wantEmpty(t, b, "records", "blobs")
}

func TestCallersShareATransferThatKeepsBreaking(t *testing.T) {
	a, b, image := newStore(t), newStore(t), imageOf(bulky("a", 1<<20), bulky("b", 300<<10))
	wanted := importInto(t, a, image)
	importInto(t, b, image)
	for seed := range uint64(8) {
		s, random := newStore(t), rand.New(rand.NewPCG(seed, 0))
		w := connect(s, a, b)
		w.alter = func(blob string, offset int64, content io.Reader) io.Reader {
			length := 1 + random.Int64N(1<<random.IntN(19))
			switch {
			case blob == wanted.Digest && offset > 0:
				return content // only a clean end tells a manifest's size
			case blob != wanted.Digest && random.IntN(2) == 0:
				return io.LimitReader(content, length) // a break may look like the end
			}
			return cutAfter(content, length)
		}
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				if err := s.Copy(t.Context(), wanted); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
			callers.Go(func() {
				var last int64
				if _, err := s.Ensure(t.Context(), wanted, func(done, total int64) {
					if done < last || done > total {
						t.Errorf("seed %d: progress went from %d to %d of %d", seed, last, done, total)
					}
					last = done
				}); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
		}
		callers.Wait()
		w.wantSent(t, wholeSize(image))
		wantOriginals(t, s, wanted)
	}
}

// brokenCopy returns a restarted store that has one layer and a half of an image.
func brokenCopy(t *testing.T) (s, holder *Store, wanted link.Image, lacking int64) {
	s, holder = newStore(t), newStore(t)
	top := bulky("top", 4000)
	wanted = importInto(t, holder, imageOf(gzipped("base"), top))
	connect(s, holder).alter = cutAt(top, 2000)
	wantError(t, s.Copy(t.Context(), wanted), "broke off at 2000 of")
	wantOriginals(t, s)
	return sure(Open(s.dir, nil)), holder, wanted, sure(top.Size()) - 2000
}

func TestACopyResumesAfterARestart(t *testing.T) {
	s, holder, wanted, lacking := brokenCopy(t)
	s.Collect(nil)
	w := connect(s, holder)
	must(t, s.Copy(t.Context(), wanted))
	w.wantSent(t, lacking)
	wantOriginals(t, s, wanted)
}

func TestAStaleCopyIsCollected(t *testing.T) {
	s, _, _, _ := brokenCopy(t)
	must(t, os.Chtimes(sure(filepath.Glob(s.path("partial", "*")))[0], time.Time{}, time.Now().Add(-2*staleAfter)))
	s.Collect(nil)
	wantEmpty(t, s, "records", "blobs", "partial", "scratch")
}

func TestAStalledPeerIsReplaced(t *testing.T) {
	holder := newStore(t)
	wanted := imported(t, holder, tarOf("a"))
	synctest.Test(t, func(t *testing.T) {
		s, opens := newStore(t), 0
		s.Peers = func(ctx context.Context, image link.Image, blob string, offset int64) (io.ReadCloser, error) {
			switch opens++; opens % 3 {
			case 1:
				<-ctx.Done()
				return nil, ctx.Err()
			case 2:
				silent, _ := io.Pipe()
				return silent, nil
			}
			return holder.OpenBlob(ctx, image, blob, offset)
		}
		must(t, s.Copy(t.Context(), wanted))
		s.Collect(nil) // the copy took longer than a new image is spared
		wantOriginals(t, s, wanted)
	})
}

func TestWhatAPeerAlteredIsDiscarded(t *testing.T) {
	holder, layer := newStore(t), gzipped("good")
	image := imageOf(layer)
	wanted := importInto(t, holder, image)
	for _, victim := range []v1.Hash{sure(image.Digest()), sure(image.ConfigName()), sure(layer.Digest())} {
		s := newStore(t)
		connect(s, holder).alter = func(blob string, _ int64, content io.Reader) io.Reader {
			if blob != victim.String() {
				return content
			}
			return bytes.NewReader(flipLast(sure(io.ReadAll(content))))
		}
		_, err := ensure(t, s, wanted)
		wantError(t, err, "damaged or has been altered")
		wantOriginals(t, s)
		if wantEmpty(t, s, "partial", "layers"); exists(s.blobPath(victim)) {
			t.Errorf("%s was kept", victim)
		}
		connect(s, holder)
		wantFiles(t, "good")(ensure(t, s, wanted))
	}
}

func TestAPeerThatSendsTooMuchIsCutOff(t *testing.T) {
	s, holder, image := newStore(t), newStore(t), imageOf(gzipped("a"))
	wanted, w := importInto(t, holder, image), connect(s, holder)
	w.alter = func(_ string, _ int64, content io.Reader) io.Reader {
		return io.MultiReader(content, rand.NewChaCha8([32]byte{}))
	}
	wantError(t, s.Copy(t.Context(), wanted), "its manifest: its content has the digest")
	w.wantSent(t, maxDocument)

	endless := w.alter
	w = connect(s, holder)
	w.alter = func(blob string, offset int64, content io.Reader) io.Reader {
		if blob == wanted.Digest {
			return content
		}
		return endless(blob, offset, content)
	}
	must(t, s.Copy(t.Context(), wanted))
	w.wantSent(t, wholeSize(image))
}

func TestACopyStaysAboveTheFloor(t *testing.T) {
	s, holder, layer := smallStore(t), newStore(t), bulky("a", 8<<20)
	image, filler := imageOf(layer), filepath.Join(s.dir, "filler")
	wanted, w := importInto(t, holder, image), connect(s, holder)
	fill := func() { sure(0, os.WriteFile(filler, make([]byte, 46<<20), 0o600)) }
	refused := func() {
		t.Helper()
		err := s.Copy(t.Context(), wanted)
		if wantError(t, err, "the disk that holds "+s.dir); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("%v is not ENOSPC", err)
		}
		if disk := sure(DiskOf(s.dir)); disk.Free < disk.Floor() {
			t.Errorf("only %v is free", disk.Free)
		}
		wantOriginals(t, s)
		must(t, os.Remove(filler))
	}
	fill()
	refused()
	w.wantSent(t, wholeSize(image)-sure(layer.Size()))
	wantEmpty(t, s, "records", "blobs", "partial")

	w.alter = func(blob string, _ int64, content io.Reader) io.Reader {
		if blob == sure(layer.Digest()).String() {
			fill()
		}
		return content
	}
	refused()

	w.alter = nil
	idle := sure(ensure(t, s, importInto(t, s, bigImage("idle", 46))))
	if must(t, s.Copy(t.Context(), wanted)); isUnpacked(idle) {
		t.Error("the idle image did not give way")
	}
}

func TestOnlyAnImagesOwnBlobsAreServed(t *testing.T) {
	s, host, secret, open := newStore(t), startRegistry(t), gzipped("secret"), gzipped("open")
	s.Peers = func(context.Context, link.Image, string, int64) (io.ReadCloser, error) {
		t.Error("peers were asked")
		return nil, ErrNoPeer
	}
	private, public := imageOf(secret), imageOf(open)
	index := mutate.AppendManifests(indexOf(platform.Architecture), mutate.IndexAddendum{Add: public, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "mips"}}})
	importInto(t, s, private)
	push(t, host+"/app", private)
	push(t, host+"/app", index)
	own := sure(open.Digest()).String()
	for _, image := range []link.Image{importInto(t, s, public), at(host+"/app", public), {Repository: host + "/app", Digest: sure(index.Digest()).String()}} {
		for _, blob := range []v1.Hash{sure(private.Digest()), sure(private.ConfigName()), sure(secret.Digest())} {
			if _, err := s.OpenBlob(t.Context(), image, blob.String(), 0); !errors.Is(err, errForeign) {
				t.Errorf("%s as a part of %v: %v", blob, image, err)
			}
		}
		_, err := s.OpenBlob(t.Context(), image, "sha256:../records", 0)
		wantError(t, err, "open the blob")
		_, err = s.OpenBlob(t.Context(), image, own, -1)
		wantError(t, err, "negative")
		content := sure(s.OpenBlob(t.Context(), image, own, 7))
		if !bytes.Equal(sure(io.ReadAll(content)), sure(io.ReadAll(sure(open.Compressed())))[7:]) {
			t.Errorf("%v gave other bytes from an offset", image)
		}
		content.Close()
	}
	_, err := s.OpenBlob(t.Context(), at("", imageOf()), own, 0)
	wantError(t, err, "lacks the image's originals")
}

// A shutOut answers for every registry with a refusal.
type shutOut struct{}

func (shutOut) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody, Request: request}, nil
}

func TestPeersStandInForARegistry(t *testing.T) {
	near, index := newStore(t), indexOf("mips", platform.Architecture)
	wanted := link.Image{Repository: push(t, startRegistry(t)+"/app", index), Digest: sure(index.Digest()).String()}
	far := newStore(t)
	far.registry.transport = shutOut{}
	_, own := ensure(t, far, wanted)
	// The index, manifest, configuration and layer are each spoilt in turn.
	for victim := range int64(4) {
		w := connect(far, near)
		w.alter = func(_ string, _ int64, content io.Reader) io.Reader {
			if w.opens.Load() != victim+1 {
				return content
			}
			return bytes.NewReader(flipLast(sure(io.ReadAll(content))))
		}
		if _, err := ensure(t, far, wanted); !errors.Is(err, ErrRefused) || err.Error() != own.Error() {
			t.Errorf("with part %d altered: got %v, want %v", victim, err, own)
		}
	}
	connect(far, near).alter = func(_ string, _ int64, content io.Reader) io.Reader { return cutAfter(content, 40) }
	wantFiles(t, "for "+platform.Architecture)(ensure(t, far, wanted))
	wantEmpty(t, far, "blobs", "partial")
	wantOriginals(t, far)
}

func TestABrokenDownloadIsResumed(t *testing.T) {
	host, layer := startRegistry(t), gzipped("a")
	push(t, host+"/app", imageOf(layer))
	wantFiles(t, "a")(pull(t, newStore(t), startProxy(t, host, func(answer *http.Response, body []byte) []byte {
		if asksFor(answer, sure(layer.Digest())) {
			return body[:min(len(body), 20)]
		}
		return body
	})+"/app"))
}
