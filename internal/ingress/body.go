package ingress

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// A requestBody bounds how long a client may stall, and knows whether it can still be sent to another instance.
type requestBody struct {
	source io.Reader
	// patient is set for streams, such as gRPC's, that may rightly be silent.
	patient bool

	mu sync.Mutex
	// client is nil once the handler has returned, which a read by the transport may outlast.
	client       *http.ResponseController
	begun, ended bool
}

func watchBody(w http.ResponseWriter, r *http.Request) *requestBody {
	return &requestBody{source: r.Body, client: http.NewResponseController(w), ended: r.ContentLength == 0}
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	b.begun = true
	if b.client != nil && !b.patient && !b.ended {
		_ = b.client.SetReadDeadline(time.Now().Add(idleTimeout))
	}
	b.mu.Unlock()
	count, err := b.source.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended = b.ended || err == io.EOF; b.client != nil && (err == nil || b.ended) {
		_ = b.client.SetReadDeadline(time.Time{})
	}
	return count, err
}

// Close leaves the body open for the next attempt. The server closes it in the end.
func (b *requestBody) Close() error { return nil }

func (b *requestBody) untouched() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.begun
}

// finish bounds the server's own wait for the rest of a body that nobody wanted.
func (b *requestBody) finish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended {
		_ = b.client.SetReadDeadline(time.Now().Add(headerTimeout))
	}
	b.client = nil
}
