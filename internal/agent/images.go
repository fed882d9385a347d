//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"syscall"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

// keepImages removes images that the cluster has forgotten, and makes room when the disk runs low.
func (a *Agent) keepImages(ctx context.Context) {
	tick := time.NewTicker(time.Minute)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-a.collectBell:
			wake.Sleep(ctx, 200*time.Millisecond) // one pass for a burst of removals
		}
		named := map[string]bool{}
		a.mu.Lock()
		told, restoring := a.desired.Full, a.restore.Open
		for _, kept := range a.desired.Images {
			named[kept.Digest] = true
		}
		a.mu.Unlock()
		if told {
			a.collectMoulds()
			if !restoring { // the names may be older than the images
				a.images.Collect(named)
			}
			a.images.MakeRoom()
			a.takeStock()
		}
	}
}

// prefetch fetches the image of the instance's successor, and holds it until another is wanted. It is called under the agent's mu.
func (w *worker) prefetch(ctx context.Context, wanted link.Prefetch) {
	if wanted == w.prefetching {
		return
	}
	a := w.agent
	w.stopPrefetch()
	w.prefetching = wanted
	if w.setPrefetched(link.Prefetched{}); wanted.Digest == "" {
		return
	}
	ctx, w.stopPrefetch = context.WithCancel(ctx)
	context.AfterFunc(ctx, a.images.Hold(wanted.Digest))
	a.running.Go(w.guarded(func() {
		for {
			_, err := a.images.Ensure(ctx, wanted.Image, func(_, _ int64) {})
			answer := link.Prefetched{Prefetch: wanted}
			if err != nil {
				answer.Error = err.Error()
			} else {
				a.noteImage(wanted.Image)
			}
			a.update(func() {
				if ctx.Err() == nil {
					w.setPrefetched(answer)
				}
			})
			if err == nil || !wake.Sleep(ctx, longestBackoff) {
				return
			}
		}
	}))
}

// setPrefetched is called under the agent's mu.
func (w *worker) setPrefetched(answer link.Prefetched) {
	a, id := w.agent, w.instance.ID
	w.prefetched = answer
	if status, known := a.statuses[id]; known {
		status.Next = answer
		a.statuses[id], a.unreported[id] = status, true
		a.reportBell.Ring()
	}
}

func imageProblem(err error) error {
	if errors.Is(err, image.ErrRefused) {
		return api.Problemf(http.StatusNotFound, "%v", err)
	}
	return api.Problemf(http.StatusBadGateway, "%v", err)
}

func (a *Agent) resolveImage(w http.ResponseWriter, r *http.Request) error {
	resolved, err := a.images.Resolve(a.fetchContext(r), r.URL.Query().Get("name"))
	if err != nil {
		return imageProblem(err)
	}
	return json.NewEncoder(w).Encode(resolved)
}

// pullImage answers with a stream of link.PullProgress.
func (a *Agent) pullImage(w http.ResponseWriter, r *http.Request) error {
	resolved, err := a.images.Resolve(a.fetchContext(r), r.URL.Query().Get("name"))
	if err != nil {
		return imageProblem(err)
	}
	defer a.images.Hold(resolved.Digest)()
	messages := json.NewEncoder(w)
	last := link.PullProgress{Done: resolved.Size, Total: resolved.Size, Image: &resolved}
	if _, err := a.images.Ensure(a.fetchContext(r), resolved.Image, throttled(100*time.Millisecond, func(done, total int64) {
		_ = messages.Encode(link.PullProgress{Done: done, Total: total})
		_ = http.NewResponseController(w).Flush()
	})); err != nil {
		last = link.PullProgress{Error: err.Error()}
	}
	a.takeStock()
	return messages.Encode(last)
}

func throttled(every time.Duration, progress image.Progress) image.Progress {
	var last time.Time
	return func(done, total int64) {
		if time.Since(last) >= every {
			last = time.Now()
			progress(done, total)
		}
	}
}

func (a *Agent) importImage(w http.ResponseWriter, r *http.Request) error {
	resolved, err := a.images.Import(r.Context(), r.Body, r.URL.Query().Get("name"))
	_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would see a broken pipe instead of the answer
	if errors.Is(err, syscall.ENOSPC) {
		return api.Problemf(http.StatusInsufficientStorage, "%v", err)
	}
	if err != nil {
		return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	a.takeStock()
	return json.NewEncoder(w).Encode(resolved)
}

func (a *Agent) exportImage(w http.ResponseWriter, r *http.Request) (err error) {
	query := r.URL.Query()
	digest := query.Get("digest")
	defer a.images.Hold(digest)()
	var export image.Export
	switch format := api.ExportFormat(query.Get("format")); format {
	case api.ExportArchive:
		export, err = a.images.ExportArchive(digest, query.Get("name"))
	case api.ExportDisk:
		export, err = a.images.ExportDisk(digest, "")
	default:
		export, err = a.images.ExportDisk(digest, string(format))
	}
	if errors.Is(err, image.ErrRefused) {
		return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	if err != nil {
		return err
	}
	if err := export(w); err != nil {
		a.config.Log.Warn("an export broke off", "image", digest, "error", err)
		panic(http.ErrAbortHandler) // the client must not take a part for the whole
	}
	return nil
}
