//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/hostler/hostler/internal/image"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/wake"
)

func (a *Agent) hasBegunDownload(w http.ResponseWriter, r *http.Request) error {
	return json.NewEncoder(w).Encode(a.images.Begun(r.URL.Query().Get("name")))
}

// checkDownload answers whether a URL still has the file whose link.Origin is the request's body.
func (a *Agent) checkDownload(w http.ResponseWriter, r *http.Request) error {
	var known link.Origin
	if err := json.NewDecoder(r.Body).Decode(&known); err != nil {
		return err
	}
	same, err := a.images.Unchanged(a.fetchContext(r), r.URL.Query().Get("name"), known)
	if err != nil {
		return imageProblem(err)
	}
	return json.NewEncoder(w).Encode(same)
}

// downloadImage answers with a stream of link.PullProgress.
func (a *Agent) downloadImage(w http.ResponseWriter, r *http.Request) error {
	messages := json.NewEncoder(w)
	var last link.PullProgress
	resolved, err := a.images.Download(a.fetchContext(r), r.URL.Query().Get("name"), func(done, total int64) {
		last.Done, last.Total = min(done, total), total
		_ = messages.Encode(last)
		_ = http.NewResponseController(w).Flush()
		// A pause holds up only this asker. Dropping figures instead would hide where a download has stalled.
		wake.Sleep(r.Context(), 100*time.Millisecond)
	})
	if err != nil {
		return messages.Encode(link.PullProgress{Error: err.Error(), Elsewhere: errors.Is(err, image.ErrUnreachable) || errors.Is(err, syscall.ENOSPC)})
	}
	a.takeStock()
	last.Image = &resolved
	return messages.Encode(last)
}
