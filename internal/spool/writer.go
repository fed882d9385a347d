package spool

import (
	"encoding/binary"
	"os"
	"sync"

	"github.com/hostler/hostler/internal/wake"
)

// A Writer appends to a spool. It keeps at least the last window of bytes, and little more than two.
type Writer struct {
	// Changed is notified when the size has grown.
	Changed wake.Broadcast

	dir      string
	window   int64
	lossless bool

	mu      sync.Mutex
	room    sync.Cond
	starts  []int64
	file    *os.File
	size    int64
	taken   int64
	hurried bool
	excused bool
}

// NewWriter continues the spool in dir. If it is lossless, writes wait instead of dropping what has not been taken.
func NewWriter(dir string, window int64, lossless bool) *Writer {
	w := &Writer{dir: dir, window: window, lossless: lossless, starts: segments(dir), size: Size(dir)}
	w.room.L = &w.mu
	return w
}

// Write adds a piece of less than 16 MiB. One that cannot be stored still counts, so that readers see the gap.
func (w *Writer) Write(stream byte, data []byte) (err error) {
	defer w.Changed.Notify()
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.lossless && !w.hurried && !w.excused && w.size-w.taken >= 2*w.window {
		w.room.Wait()
	}
	if w.file == nil || w.size-w.starts[len(w.starts)-1] >= w.window {
		err = w.beginSegment()
	}
	if err == nil {
		_, err = w.file.Write(binary.BigEndian.AppendUint32(nil, uint32(stream)<<24|uint32(len(data))))
	}
	if err == nil {
		_, err = w.file.Write(data)
	}
	if w.size += int64(len(data)); err != nil {
		w.closeSegment() // nothing may follow half a piece
	}
	return err
}

func (w *Writer) beginSegment() error {
	w.closeSegment()
	needed := w.size - w.window
	if w.lossless {
		needed = min(needed, w.taken)
	}
	for ; len(w.starts) > 1 && w.starts[1] <= needed; w.starts = w.starts[1:] {
		_ = os.Remove(segmentPath(w.dir, w.starts[0]))
	}
	file, err := os.OpenFile(segmentPath(w.dir, w.size), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if w.file = file; len(w.starts) == 0 || w.starts[len(w.starts)-1] != w.size {
		w.starts = append(w.starts, w.size)
	}
	return nil
}

func (w *Writer) closeSegment() {
	_ = w.file.Close() // a nil file only says so
	w.file = nil
}

// Size returns how many bytes have been written.
func (w *Writer) Size() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// Take says that a reader has all before an offset.
func (w *Writer) Take(offset int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taken = max(w.taken, min(offset, w.size))
	w.room.Broadcast()
}

// Taken returns the highest offset that Take was given.
func (w *Writer) Taken() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.taken
}

// Excuse lets writes pass the window for a while, or has them wait again.
func (w *Writer) Excuse(excused bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.excused = excused
	w.room.Broadcast()
}

// Hurry ends all waiting. It is for the last output of a command that has ended, which is kept beyond the window.
func (w *Writer) Hurry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hurried = true
	w.room.Broadcast()
}

// Close releases the spool's file.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closeSegment()
}
