//go:build linux

package logs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/wake"
)

// A Reader reads a log from a position, and can carry on when there is more.
type Reader struct {
	dir    string
	number int
	offset int64
}

// NewReader returns a reader at the log's last tail lines, or at its start if tail is negative.
func NewReader(dir string, tail int) (*Reader, error) {
	r := &Reader{dir: dir}
	if tail < 0 {
		return r, nil
	}
	// Going back from the end, the wanted lines start after the newline of the one before them.
	newlines, last := 0, true
	for _, number := range slices.Backward(segments(dir)) {
		var ends []int64
		unfinished := false
		r.number, r.offset = number, 0
		err := r.readSegment(func(line api.LogLine) error {
			if unfinished = line.Partial; !unfinished {
				ends = append(ends, r.offset)
			}
			return nil
		})
		if err != nil || tail == 0 {
			return r, err
		}
		if last && r.offset > 0 {
			if last = false; unfinished {
				newlines++ // a last line without a newline counts as one
			}
		}
		if newlines += len(ends); newlines > tail {
			r.offset = ends[newlines-tail-1]
			return r, nil
		}
		r.offset = 0
	}
	return r, nil
}

// Drain calls emit for every line up to the present end of the log.
func (r *Reader) Drain(emit func(api.LogLine) error) error {
	// The list is taken first: a segment is complete only if a later one existed before it was read.
	numbers := segments(r.dir)
	if len(numbers) == 0 {
		return nil
	}
	// A list taken during rotations may have gaps, so only its ends count.
	for number := max(r.number, numbers[0]); number <= numbers[len(numbers)-1]; number++ {
		if number > r.number {
			r.number, r.offset = number, 0
		}
		if err := r.readSegment(emit); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readSegment(emit func(api.LogLine) error) error {
	file, err := os.Open(segmentPath(r.dir, r.number))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // rotated away before this reader got to it
	}
	if err != nil {
		return err
	}
	defer file.Close()
	// Each read starts at a record, because the writer may replace an unfinished one.
	buffer := make([]byte, 4*maxRecord)
	for start := r.offset; ; {
		count, err := file.ReadAt(buffer, start)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		whole := buffer[:bytes.LastIndexByte(buffer[:count], '\n')+1]
		for record := range bytes.Lines(whole) {
			start += int64(len(record))
			r.offset = start
			if line, ok := parse(record); ok {
				if err := emit(line); err != nil {
					return err
				}
			}
		}
		if count < len(buffer) {
			return nil // a record that is still being written is read next time
		}
		if len(whole) == 0 {
			start += int64(count) // no record is this long: a power cut left zeros
		}
	}
}

func parse(record []byte) (api.LogLine, bool) {
	stamp, rest, _ := bytes.Cut(record, []byte(" "))
	nanoseconds, err := strconv.ParseInt(string(stamp), 10, 64)
	if err != nil || len(rest) < len("o F \n") {
		return api.LogLine{}, false
	}
	text := rest[len("o F ") : len(rest)-1]
	line := api.LogLine{Time: time.Unix(0, nanoseconds).UTC(), Stream: "stdout", Partial: rest[2] == 'P', Text: string(text)}
	if Stream(rest[0]) == Stderr {
		line.Stream = "stderr"
	}
	if !utf8.Valid(text) {
		line.Bytes = bytes.Clone(text)
	}
	return line, true
}

// Follow drains the log whenever it grows, and calls caughtUp each time it has.
// It returns when ctx ends, or after a last drain when ended is closed.
func (r *Reader) Follow(ctx context.Context, ended <-chan struct{}, emit func(api.LogLine) error, caughtUp func()) error {
	grown, stop := watch(r.dir)
	defer stop()
	// The kernel limits the number of watchers, so there may be none.
	poll := time.NewTicker(time.Second)
	defer poll.Stop()
	for {
		if err := r.Drain(emit); err != nil {
			return err
		}
		caughtUp()
		select {
		case <-grown:
		case <-poll.C:
		case <-ended:
			return r.Drain(emit)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func watch(dir string) (grown wake.Bell, stop func()) {
	grown = wake.NewBell()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return grown, func() {}
	}
	if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_MODIFY); err != nil {
		_ = unix.Close(fd)
		return grown, func() {}
	}
	events := os.NewFile(uintptr(fd), "inotify")
	go func() {
		for buffer := make([]byte, 1024); ; grown.Ring() {
			if _, err := events.Read(buffer); err != nil {
				return
			}
		}
	}()
	return grown, func() { _ = events.Close() }
}

// Last returns the newest files of the log in dir, by name, as far as they fit in a size.
func Last(dir string, size int) map[string][]byte {
	files := map[string][]byte{}
	for _, number := range slices.Backward(segments(dir)) {
		path := segmentPath(dir, number)
		if info, err := os.Stat(path); err != nil || info.Size() > int64(size) {
			break
		}
		files[filepath.Base(path)], _ = os.ReadFile(path)
		size -= len(files[filepath.Base(path)])
	}
	return files
}

// Between calls emit for the lines in dir that were written from one time until before another, or for only the last tail of them unless that is negative.
func Between(dir string, from, until time.Time, tail int, emit func(api.LogLine) error) error {
	// each numbers the lines, of which one may be in several pieces.
	each := func(visit func(int, api.LogLine) error) error {
		number := 0
		return (&Reader{dir: dir}).Drain(func(line api.LogLine) error {
			if line.Time.Before(from) || !line.Time.Before(until) {
				return nil
			}
			err := visit(number, line)
			if !line.Partial {
				number++
			}
			return err
		})
	}
	first := 0
	if tail >= 0 {
		if err := each(func(number int, _ api.LogLine) error { first = number + 1 - tail; return nil }); err != nil {
			return err
		}
	}
	return each(func(number int, line api.LogLine) error {
		if number < first {
			return nil
		}
		return emit(line)
	})
}
