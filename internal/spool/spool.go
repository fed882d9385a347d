// Package spool keeps the latest output of a command on disk, byte for byte, to be read from any offset.
//
// Offsets count the bytes of both streams. A spool is a directory of segments, each named by the offset
// at which it starts and never written once the next exists, so readers need no lock. A segment is a
// row of pieces: the stream in one byte, the length in three, and the bytes.
package spool

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const headerSize = 4

// A Piece is what one write has added.
type Piece struct {
	Offset int64
	Stream byte
	// Data is valid until the next piece.
	Data []byte
}

// Next returns the offset that follows the piece.
func (p Piece) Next() int64 { return p.Offset + int64(len(p.Data)) }

func segmentPath(dir string, start int64) string {
	return filepath.Join(dir, fmt.Sprintf("%d.out", start))
}

func segments(dir string) (starts []int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if number, found := strings.CutSuffix(entry.Name(), ".out"); found {
			start, _ := strconv.ParseInt(number, 10, 64)
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts
}

// A Reader follows a spool.
type Reader struct {
	dir string
	// wanted is the first offset that has not been passed on.
	wanted int64
	// The next piece is at position in the segment that begins at start, and has the offset at.
	start, position, at int64
	buffered            *bufio.Reader
	data                []byte
}

// NewReader returns a reader that begins at an offset, or at the first after it that is still there.
func NewReader(dir string, offset int64) *Reader {
	return &Reader{dir: dir, wanted: offset, start: -1, buffered: bufio.NewReaderSize(nil, 32<<10)}
}

// Drain passes on the pieces that have come since the last call.
func (r *Reader) Drain(emit func(Piece) error) error {
	starts := segments(r.dir)
	for i, start := range starts {
		if i+1 < len(starts) && starts[i+1] <= r.wanted {
			continue
		}
		if start != r.start {
			r.start, r.position, r.at = start, 0, start
		}
		if err := r.drainSegment(emit); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (r *Reader) drainSegment(emit func(Piece) error) error {
	file, err := os.Open(segmentPath(r.dir, r.start))
	if err != nil {
		return err
	}
	defer file.Close()
	r.buffered.Reset(io.NewSectionReader(file, r.position, 1<<62))
	for {
		var header [headerSize]byte
		if _, err = io.ReadFull(r.buffered, header[:]); err == nil {
			size := int(binary.BigEndian.Uint32(header[:]) & (1<<24 - 1))
			r.data = slices.Grow(r.data[:0], size)[:size]
			_, err = io.ReadFull(r.buffered, r.data)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil // the rest of the piece is still to come, or its writer died
		} else if err != nil {
			return err
		}
		seen := min(max(r.wanted-r.at, 0), int64(len(r.data)))
		piece := Piece{Offset: r.at + seen, Stream: header[0], Data: r.data[seen:]}
		r.position, r.at = r.position+headerSize+int64(len(r.data)), piece.Next()
		if len(piece.Data) > 0 {
			r.wanted = piece.Next()
			if err := emit(piece); err != nil {
				return err
			}
		}
	}
}

// Size returns how many bytes have been written to the spool in dir.
func Size(dir string) (size int64) {
	if starts := segments(dir); len(starts) > 0 {
		size = starts[len(starts)-1]
		_ = NewReader(dir, size).Drain(func(piece Piece) error { size = piece.Next(); return nil }) // what cannot be read is not there
	}
	return size
}
