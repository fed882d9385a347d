//go:build linux

package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

// syncEvery bounds what a power cut can cost a download.
const syncEvery = 64 << 20

// A bookmark says what a partial download is a part of.
type bookmark struct {
	Origin link.Origin `json:"origin"`
	// Only the first Synced bytes can be trusted in another boot, since there may be no checksum to tell.
	Synced int64  `json:"synced"`
	Boot   string `json:"boot"`
}

// A transfer fetches a URL's file into a directory of partial/.
type transfer struct {
	store  *Store
	source api.ImageURL
	dir    string
	bookmark
	sparseWriter
}

func (s *Store) openTransfer(dir string, source api.ImageURL) (t *transfer, err error) {
	t = &transfer{store: s, source: source, dir: dir}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if t.file, err = os.OpenFile(filepath.Join(dir, "content"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	t.bookmark, _ = atomicfile.Load[bookmark](t.bookmarkPath())
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	t.offset, err = t.file.Seek(0, io.SeekEnd)
	if t.Boot == "" || t.Boot != string(boot) {
		t.offset, t.Boot = min(t.offset, t.Synced), string(boot)
	}
	if err = cmp.Or(err, t.checkpoint()); err != nil {
		return nil, errors.Join(err, t.file.Close())
	}
	return t, nil
}

func (t *transfer) bookmarkPath() string       { return filepath.Join(t.dir, "bookmark") }
func (t *transfer) content() *io.SectionReader { return io.NewSectionReader(t.file, 0, t.offset) }

func (t *transfer) checkpoint() error {
	if err := errors.Join(t.finish(), t.file.Sync()); err != nil {
		return err
	}
	t.Synced = t.offset
	return atomicfile.Save(t.bookmarkPath(), t.bookmark, atomicfile.SurvivePowerCut)
}

// validator returns what If-Range can carry, which a weak ETag is not.
func (t *transfer) validator() string {
	if t.Origin.ETag != "" && !strings.HasPrefix(t.Origin.ETag, "W/") {
		return t.Origin.ETag
	}
	return t.Origin.Modified
}

// resumable reports whether parts of two different files could be told from one.
func (t *transfer) resumable() bool { return t.validator() != "" || t.source.Checksum != "" }

// complete makes as many requests as it takes, while they get further.
func (t *transfer) complete(ctx context.Context, progress Progress) error {
	var furthest int64
	for fruitless, answered := 0, false; ; fruitless++ {
		body, err := t.open(ctx)
		if err == nil {
			answered, err = true, t.receive(body, progress)
		}
		if t.offset > furthest {
			furthest, fruitless = t.offset, 0
		}
		_, local := errors.AsType[*fs.PathError](err)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil, !answered, local, errors.Is(err, ErrRefused), errors.Is(err, unix.ENOSPC):
			return err
		case fruitless == maxFruitless:
			return t.explainBreak(err)
		}
		wake.Sleep(ctx, time.Duration(fruitless*fruitless)*retryPause)
	}
}

// explainBreak does not wrap its cause, so that the download is not begun again on another node.
func (t *transfer) explainBreak(cause error) error {
	where := fmt.Sprint(t.offset)
	if t.Origin.Length > 0 {
		where += fmt.Sprint(" of ", t.Origin.Length)
	}
	return fmt.Errorf("the download is truncated: it broke off at %s bytes (%s); try again", where, cause.Error())
}

// open returns what follows the part that is here. If that cannot be had, it drops the part and returns the whole.
func (t *transfer) open(ctx context.Context) (io.ReadCloser, error) {
	resuming, headers := t.offset > 0 && t.resumable(), map[string]string{}
	if resuming {
		headers["Range"], headers["If-Range"] = fmt.Sprintf("bytes=%d-", t.offset), t.validator()
	}
	response, err := t.store.ask(ctx, http.MethodGet, t.source, headers)
	if err != nil {
		return nil, err
	}
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		if err = t.restart(originOf(response)); err == nil {
			return response.Body, nil
		}
	case !resuming, status != http.StatusPartialContent && status != http.StatusRequestedRangeNotSatisfiable:
		err = explainStatus(response)
	case status == http.StatusPartialContent && t.continuedBy(response):
		return response.Body, nil
	case response.Header.Get("Content-Range") == fmt.Sprint("bytes */", t.offset) && t.offset == t.Origin.Length:
		return http.NoBody, response.Body.Close() // it was whole already
	default:
		err = t.restart(link.Origin{})
	}
	if _ = response.Body.Close(); err != nil {
		return nil, err
	}
	return t.open(ctx)
}

func (t *transfer) restart(origin link.Origin) error {
	t.sparseWriter, t.Origin = sparseWriter{file: t.file}, origin
	return t.checkpoint()
}

// continuedBy checks a part for itself, because some servers obey Range and ignore If-Range.
func (t *transfer) continuedBy(response *http.Response) bool {
	var first, last int64
	origin := originOf(response)
	if _, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &origin.Length); err != nil || first != t.offset || !sameFile(t.Origin, origin) {
		return false
	}
	t.Origin.Length = origin.Length
	return true
}

func (t *transfer) receive(body io.ReadCloser, progress Progress) error {
	defer body.Close()
	report := func() { progress(t.offset, max(t.offset, t.Origin.Length)) }
	_, err := io.Copy(&t.sparseWriter, t.store.keepingRoom(&tapReader{Reader: body, every: 16 << 10, tap: func(int64) error {
		if report(); t.offset-t.Synced >= syncEvery {
			return t.checkpoint()
		}
		return nil
	}}))
	if report(); err == nil && t.Origin.Length > 0 && t.offset != t.Origin.Length {
		err = io.ErrUnexpectedEOF
	}
	return cmp.Or(t.checkpoint(), err)
}
