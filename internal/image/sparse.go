//go:build linux

package image

import (
	"bytes"
	"os"
)

const blockSize = 4096

var zeros [blockSize]byte

// A sparseWriter leaves a hole for each block of zeros. Without a file it only counts.
type sparseWriter struct {
	file *os.File
	// filled is the bytes of the blocks that hold data. It depends on the content alone, so it can go into a manifest.
	offset, filled int64
	// counted is the end of the last such block.
	counted int64
}

func (w *sparseWriter) Write(p []byte) (int, error) {
	written := 0
	for at := 0; at < len(p); {
		position := w.offset + int64(at)
		blockEnd := position - position%blockSize + blockSize
		end := min(len(p), int(blockEnd-w.offset))
		switch {
		case bytes.Equal(p[at:end], zeros[:end-at]):
			if err := w.put(p, written, at); err != nil {
				return 0, err
			}
			written = end
		case blockEnd > w.counted:
			w.counted, w.filled = blockEnd, w.filled+blockSize
		}
		at = end
	}
	if err := w.put(p, written, len(p)); err != nil {
		return 0, err
	}
	w.offset += int64(len(p))
	return len(p), nil
}

func (w *sparseWriter) put(p []byte, from, to int) (err error) {
	if w.file != nil && from < to {
		_, err = w.file.WriteAt(p[from:to], w.offset+int64(from))
	}
	return err
}

// finish gives the file its length, which a hole at its end does not.
func (w *sparseWriter) finish() error { return w.file.Truncate(w.offset) }
