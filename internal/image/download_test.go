//go:build linux

package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
)

// A site publishes one file. It is changed only between requests.
type site struct {
	url      string
	content  []byte
	etag     string
	modified time.Time
	// most is how much of a body is sent, and end the offset from which nothing is, unless they are 0.
	most, end int
	before    func(*http.Request)

	mu    sync.Mutex
	asked []string
}

func publish(t *testing.T, s *site) *site {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL + "/Disk.img"
	return s
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.asked = append(s.asked, strings.TrimSpace(r.Method+" "+strings.TrimPrefix(r.Header.Get("Range"), "bytes=")))
	s.mu.Unlock()
	if s.before != nil {
		s.before(r)
	}
	if s.etag != "" {
		w.Header().Set("ETag", s.etag)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", s.modified, &flaky{Reader: bytes.NewReader(s.content), site: s})
}

type flaky struct {
	*bytes.Reader
	site *site
	sent int
}

func (f *flaky) Read(p []byte) (int, error) {
	if f.site.most > 0 {
		p = p[:min(len(p), f.site.most-f.sent)]
	}
	if f.site.end > 0 {
		p = p[:min(len(p), f.site.end-len(f.site.content)+f.Len())]
	}
	if len(p) == 0 {
		return 0, errCut
	}
	n, err := f.Reader.Read(p)
	f.sent += n
	return n, err
}

func (s *site) wantAsked(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := slices.Compact(s.asked); !slices.Equal(got, want) {
		t.Errorf("the server was asked %q, want %q", got, want)
	}
	s.asked = nil
}

func download(t *testing.T, s *Store, url string) (link.ResolvedImage, error) {
	return s.Download(t.Context(), url, func(_, _ int64) {})
}

func wantDownload(t *testing.T, s *Store, url string, disk []byte) link.ResolvedImage {
	t.Helper()
	resolved, err := download(t, s, url)
	must(t, err)
	wantDrive(t, sure(ensure(t, s, resolved.Image)).Drives[0], RootDrive, "raw", int64(len(disk)), disk)
	wantEmpty(t, s, "partial", "scratch")
	return resolved
}

var someDay = time.Date(2024, 1, 2, 0, 0, 0, 0, time.UTC)

func TestADownloadResumes(t *testing.T) {
	disk := rawDisk(3 * mib)
	for suffix, site := range map[string]*site{
		"?etag": {etag: `"a"`}, "?date": {etag: `W/"a"`, modified: someDay}, fmt.Sprintf("#sha256=%X", sha256.Sum256(disk)): {},
	} {
		site.content, site.most = disk, mib
		wantDownload(t, newStore(t), publish(t, site).url+suffix, disk)
		site.wantAsked(t, "GET", "GET 1048576-", "GET 2097152-")
	}
	// Nothing would tell the parts of two files from one.
	bare, s := publish(t, &site{content: disk, most: mib}), newStore(t)
	_, err := download(t, s, bare.url)
	wantError(t, err, "truncated: it broke off at 1048576 of 3145728 bytes")
	bare.wantAsked(t, "GET")
	wantEmpty(t, s, "partial")
}

func TestADownloadResumesAfterARestart(t *testing.T) {
	disk := rawDisk(3 * mib)
	other := patched(disk, 10, "other")
	for title, c := range map[string]struct {
		meanwhile func(*site, string)
		want      []byte
		asked     []string
	}{
		"unchanged": {func(*site, string) {}, disk, []string{"GET 2097152-"}},
		"changed":   {func(s *site, _ string) { s.content, s.etag = other, `"b"` }, other, []string{"GET 2097152-"}},
		"changed, and If-Range is ignored": {func(s *site, _ string) {
			s.content, s.etag, s.before = other, `"b"`, func(r *http.Request) { r.Header.Del("If-Range") }
		}, other, []string{"GET 2097152-", "GET"}},
		"whole already": {func(_ *site, dir string) { must(t, os.WriteFile(dir+"/content", disk, 0o600)) }, disk, []string{"GET 3145728-"}},
		"a power cut": {func(_ *site, dir string) {
			mark := sure(atomicfile.Load[bookmark](dir + "/bookmark"))
			mark.Boot, mark.Synced = "earlier", mib
			must(t, errors.Join(atomicfile.Save(dir+"/bookmark", mark, atomicfile.SurviveCrash), os.WriteFile(dir+"/content", patched(disk, 2*mib, "lost"), 0o600)))
		}, disk, []string{"GET 1048576-"}},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			site, s := publish(t, &site{content: disk, etag: `"a"`, end: 2 * mib}), newStore(t)
			_, err := download(t, s, site.url)
			wantError(t, err, "truncated: it broke off at 2097152 of 3145728 bytes")
			site.wantAsked(t, "GET", "GET 2097152-")
			s = sure(Open(s.dir, nil))
			if s.Collect(nil); !s.Begun(site.url) {
				t.Error("the part is gone")
			}
			site.end = 0
			c.meanwhile(site, s.partialPath(downloadKey(site.url)))
			wantDownload(t, s, site.url, c.want)
			site.wantAsked(t, c.asked...)
		})
	}
}

func TestAskersShareADownload(t *testing.T) {
	const askers = 5
	disk, s, gets := rawDisk(2*mib), newStore(t), 0
	site := &site{content: through(disk, "zstd")}
	url := publish(t, site).url + fmt.Sprintf("#sha512=%x", sha512.Sum512(site.content))
	var asking sync.WaitGroup
	site.before = func(*http.Request) { gets++ }
	for range askers {
		asking.Go(func() {
			if _, err := s.Download(context.Background(), url, func(_, _ int64) {}); err != nil {
				t.Error(err)
			}
		})
	}
	asking.Wait()
	if wantDownload(t, s, url, disk); gets != 1 {
		t.Errorf("it was fetched %d times", gets)
	}
}

func TestUnchanged(t *testing.T) {
	disk := rawDisk(2 * mib)
	for title, c := range map[string]struct {
		site   *site
		change func(*site)
	}{
		"ETag":   {&site{etag: `"a"`, modified: someDay}, func(s *site) { s.etag = `"b"` }},
		"date":   {&site{modified: someDay}, func(s *site) { s.modified = someDay.Add(time.Hour) }},
		"length": {&site{}, func(s *site) { s.content = rawDisk(3 * mib) }},
	} {
		t.Run(title, func(t *testing.T) {
			c.site.content = disk
			s, site := newStore(t), publish(t, c.site)
			origin := wantDownload(t, s, site.url, disk).Origin
			for _, want := range []bool{true, false} {
				if same, err := s.Unchanged(t.Context(), site.url, origin); err != nil || same != want {
					t.Errorf("got %v, %v; want %v", same, err, want)
				}
				c.change(site)
			}
			site.wantAsked(t, "GET", "HEAD")
			wantDownload(t, s, site.url, site.content)
		})
	}
}

func TestADownloadSaysWhyNot(t *testing.T) {
	disk, wrong := rawDisk(2*mib), "#sha256="+strings.Repeat("0", 64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/disk":
			_, _ = w.Write(disk)
		case "/half":
			_, _ = w.Write(disk[:mib])
		case "/full":
			_, _ = w.Write(bytes.Repeat([]byte("x"), 16*mib))
		case "/login":
			_, _ = io.WriteString(w, "<html>Sign in</html>")
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case "/busy":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	s := sure(Open(mount(t, "tmpfs", "size=56m"), nil))
	for path, want := range map[string]string{
		"/disk" + wrong: fmt.Sprintf("its sha256 checksum is %x, not 0000", sha256.Sum256(disk)), "/half": "truncated: partition 1", "/full": "is full",
		"/login": "an HTML page", "/login" + wrong: "an HTML page", "/loop": "more than 10 times", "/busy": "503 Service Unavailable", "/none": "404 Not Found",
	} {
		_, err := download(t, s, server.URL+path)
		wantError(t, err, want)
		wantEmpty(t, s, "partial", "scratch", "records", "blobs")
	}
}

func TestADownloadUsesTheNodesCertificates(t *testing.T) {
	disk, certs := rawDisk(2*mib), t.TempDir()
	plain, mux := publish(t, &site{content: disk}), http.NewServeMux()
	mux.Handle("/disk", plain)
	mux.Handle("/mirror", http.RedirectHandler(plain.url, http.StatusFound))
	server, s := httptest.NewTLSServer(mux), newStore(t, certs)
	defer server.Close()
	_, err := download(t, s, server.URL+"/disk")
	if wantError(t, err, "its certificate is not trusted"); !errors.Is(err, ErrUnreachable) {
		t.Errorf("%v should let another node try", err)
	}
	dir := filepath.Join(certs, server.Listener.Addr().String())
	must(t, os.Mkdir(dir, 0o700))
	must(t, os.WriteFile(dir+"/ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	wantDownload(t, s, server.URL+"/disk", disk)
	_, err = download(t, s, server.URL+"/mirror")
	wantError(t, err, "redirects it to plain HTTP")
	wantDownload(t, s, fmt.Sprintf("%s/mirror#sha256=%x", server.URL, sha256.Sum256(disk)), disk)
}
