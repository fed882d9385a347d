//go:build linux

// Package logs keeps an instance's output on disk, under a size cap.
//
// A log is a directory of numbered segments. A segment is never renamed, and
// never written once the next exists, so readers need no lock. Each line is
//
//	NANOSECONDS STREAM ENDING TEXT
//
// where STREAM is o or e, and ENDING is F if a newline followed the text and P if not.
package logs

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"
)

// Stream says where output was written.
type Stream byte

// The streams.
const (
	Stdout Stream = 'o'
	Stderr Stream = 'e'
)

const (
	keptSegments = 4
	// maxText is the longest piece of a line. Four whole records fit in the smallest log.
	maxText = 8 << 10
	// maxRecord adds the longest header.
	maxRecord = maxText + 32
)

func segmentPath(dir string, number int) string {
	return filepath.Join(dir, fmt.Sprintf("%08d.log", number))
}

func segments(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		var number int
		if _, err := fmt.Sscanf(entry.Name(), "%d.log", &number); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// A Writer appends to a log. A log has one writer at a time.
type Writer struct {
	dir         string
	segmentSize int64

	mu     sync.Mutex
	file   *os.File
	number int
	size   int64
}

// NewWriter returns a writer that keeps the log in dir within limit bytes.
func NewWriter(dir string, limit int64) *Writer {
	w := &Writer{dir: dir, segmentSize: max(limit/keptSegments, maxRecord)}
	if numbers := segments(dir); len(numbers) > 0 {
		w.number = numbers[len(numbers)-1]
	}
	return w
}

var batches = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Write appends output. If it fails, as on a full disk, that output is lost and the log stays readable.
func (w *Writer) Write(stream Stream, output []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.open(); err != nil {
		return err
	}
	batch, _ := batches.Get().(*bytes.Buffer)
	defer batches.Put(batch)
	batch.Reset()
	header := append(strconv.AppendInt(nil, time.Now().UnixNano(), 10), ' ', byte(stream), ' ')
	for len(output) > 0 {
		text, _, whole := bytes.Cut(output[:pieceSize(output)], []byte("\n"))
		ending := "P "
		if output = output[len(text):]; whole {
			ending, output = "F ", output[1:]
		}
		if w.size+int64(batch.Len()+len(header)+len(text)+3) > w.segmentSize {
			if err := w.flushAndRotate(batch); err != nil {
				return err
			}
		}
		batch.Write(header)
		batch.WriteString(ending)
		batch.Write(text)
		batch.WriteByte('\n')
	}
	return w.flush(batch)
}

// pieceSize is how much of output fits in a record, without parting the bytes of a character.
func pieceSize(output []byte) int {
	if len(output) <= maxText {
		return len(output)
	}
	for size := maxText; size > maxText-utf8.UTFMax; size-- {
		if utf8.RuneStart(output[size]) {
			return size
		}
	}
	return maxText
}

func (w *Writer) open() error {
	if w.file != nil {
		return nil
	}
	file, err := os.OpenFile(segmentPath(w.dir, w.number), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if w.size, err = dropTornRecord(file); err != nil {
		_ = file.Close()
		return err
	}
	w.file = file
	return nil
}

// dropTornRecord cuts off what a power cut or a full disk left of a last record, and returns the new size.
// Whole records stay, because a reader may be past them.
func dropTornRecord(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	size := info.Size()
	for buffer := make([]byte, min(size, 4<<10)); size > 0; {
		block := buffer[:min(size, int64(len(buffer)))]
		size -= int64(len(block))
		if _, err := file.ReadAt(block, size); err != nil {
			return 0, err
		}
		if end := bytes.LastIndexByte(block, '\n'); end >= 0 {
			size += int64(end + 1)
			break
		}
	}
	if size == info.Size() {
		return size, nil
	}
	return size, file.Truncate(size)
}

func (w *Writer) flush(batch *bytes.Buffer) error {
	written, err := batch.WriteTo(w.file)
	w.size += written
	if err != nil && written > 0 { // opening it again drops the torn record
		_ = w.file.Close()
		w.file = nil
	}
	return err
}

func (w *Writer) flushAndRotate(batch *bytes.Buffer) error {
	if err := w.flush(batch); err != nil {
		return err
	}
	_ = w.file.Close()
	w.file, w.number = nil, w.number+1
	_ = os.Remove(segmentPath(w.dir, w.number-keptSegments))
	return w.open()
}

// Close releases the open segment.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
}
