//go:build linux

package agent

import (
	"bytes"
	"strings"
	"sync"
)

// A head keeps the start of what is written to it.
type head struct {
	most int
	mu   sync.Mutex
	kept []byte
	cut  bool
}

func (h *head) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	room := h.most - len(h.kept)
	h.kept, h.cut = append(h.kept, p[:min(len(p), room)]...), h.cut || len(p) > room
	return len(p), nil
}

func (h *head) line() string {
	return strings.ToValidUTF8(strings.Join(strings.Fields(string(h.kept)), " "), "?")
}

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const most = 200
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p[max(len(p)-most, 0):]...)
	t.kept = t.kept[max(len(t.kept)-most, 0):]
	return len(p), nil
}

func (t *tail) line() string {
	text := bytes.TrimSpace(t.kept)
	return strings.ToValidUTF8(string(text[bytes.LastIndexByte(text, '\n')+1:]), "?")
}
